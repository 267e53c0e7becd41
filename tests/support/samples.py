import numpy as np
import pandas as pd

from fedmed.cohort.samples import Samples


def make_samples(patients=12, *, slices=1, size=32, seed=0, labels=None, prefix="patient"):
    """Synthetic patients whose positive class has a larger bright disc, and a telling `diameter`."""
    rng = np.random.default_rng(seed)
    labels = np.arange(patients) % 2 if labels is None else np.asarray(labels)
    owner = np.repeat(np.arange(patients), slices)
    radius = 0.2 + 0.12 * labels + rng.normal(0, 0.03, patients)
    distance = np.hypot(*np.mgrid[-0.5 : 0.5 : size * 1j, -0.5 : 0.5 : size * 1j])
    images = 60 + 120 * (distance < radius[owner, None, None]) + rng.normal(0, 12, (len(owner), size, size))
    return Samples(
        ids=tuple(f"{prefix}-{i:03}" for i in range(patients)),
        labels=labels.astype(np.int64),
        clinical=pd.DataFrame(
            {
                "diameter": 10 + 4 * labels + rng.normal(0, 3, patients),
                "sex": pd.Categorical(rng.choice(["F", "M"], patients), categories=["F", "M"]),
            }
        ),
        time=rng.exponential(40 - 20 * labels),
        event=rng.integers(0, 2, patients).astype(float),
        roi_kinds=("mask",) * patients,
        spacing_mm=np.ones((patients, 3)),
        scanners=("",) * patients,
        images=images.clip(0, 255).astype(np.uint8)[:, None],
        patient_of_slice=owner,
        roi_size_mm=np.full((len(owner), 2), 20.0),
    )
