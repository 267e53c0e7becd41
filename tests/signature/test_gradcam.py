import re

import numpy as np
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from fedmed.signature.gradcam import activation_map, picture_names
from support.samples import make_samples
from support.signature import make_network


def test_on_the_last_stage_it_is_the_class_activation_map():
    network, image = make_network(), make_samples(1, size=128).images[0]
    with torch.no_grad():
        last = network.taps(torch.from_numpy(image[None]) / 255)[-1][0]
        margin = torch.einsum("c,chw->hw", network.head.weight[1] - network.head.weight[0], last).numpy()
    for positive, signed in ((True, margin), (False, -margin)):
        evidence, stage = activation_map(network, image, positive)
        assert stage == "stage4"
        np.testing.assert_allclose(evidence * max(signed.max(), 0), signed.clip(0), atol=1e-5)


def test_a_small_image_takes_an_earlier_stage():
    evidence, stage = activation_map(make_network(), make_samples(1, size=64).images[0], True)
    assert (evidence.shape, stage) == ((4, 4), "stage3")


@given(st.lists(st.text(min_size=1, max_size=300), unique=True))
@example(["a", "A", "a/b", "a_b", "../x", "CON", "患者" * 100, "患者" * 101])
def test_file_names_are_safe_and_distinct(ids):
    names = picture_names(ids)
    assert len({name.casefold() for name in names}) == len(ids)
    assert all(re.fullmatch(r"gradcam-[\w.-]+", name) and len(name.encode()) < 235 for name in names)
