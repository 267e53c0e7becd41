"""Random slices and weights of the real shapes. Speed does not depend on their values."""

from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.torch
import timm
from torchvision.models import resnet18

from fedmed.cohort.samples import Samples
from fedmed.models.pretrained import WEIGHTS_FILE
from fedmed.strategies.run import seeded


def random_samples(slices: int, size: int) -> Samples:
    """One slice per patient. All dark, so that RFLM's screen takes no untrained GAN's grey for a copy."""
    missing = np.full(slices, np.nan)
    return Samples(
        ids=tuple(str(index) for index in range(slices)),
        labels=np.arange(slices) % 2,
        clinical=pd.DataFrame(index=range(slices)),
        time=missing,
        event=missing,
        roi_kinds=("mask",) * slices,
        spacing_mm=np.ones((slices, 3)),
        scanners=("",) * slices,
        images=np.random.default_rng(0).integers(32, size=(slices, 1, size, size), dtype=np.uint8),
        patient_of_slice=np.arange(slices),
        roi_size_mm=np.full((slices, 2), 20.0),
    )


def write_random_weights(folder: Path) -> tuple[Path, Path]:
    """The folders of a ResNet-18 and a DINOv2-S, to name in a study."""
    with seeded(0):
        models = {"backbone": resnet18(), "teacher": timm.create_model("vit_small_patch14_dinov2")}
    for name, model in models.items():
        (folder / name).mkdir()
        safetensors.torch.save_file(model.state_dict(), folder / name / WEIGHTS_FILE)
    return folder / "backbone", folder / "teacher"
