import numpy as np
import pytest
import torch

from fedmed.models.device import place
from fedmed.signature.features import extract
from fedmed.strategies.in_process import Rounds
from fedmed.strategies.registry import METHODS
from fedmed.strategies.study_file import parse_study
from support.samples import make_samples

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.mark.parametrize("method", METHODS)
def test_a_method_trains_on_the_gpu_and_scores_as_on_the_cpu(method, tmp_path):
    study = parse_study(
        {"name": "test", "methods": [method], "image": {"size": 32}, "rflm": {"gan_steps": 2}}
    )
    samples = {center: make_samples(12, seed=seed) for seed, center in enumerate("AB")}
    rounds = Rounds(study, method, samples, torch.device("cuda"), tmp_path)
    for round_number in (1, 2):
        rounds.play(round_number)
    network = rounds.final_network("A")
    assert next(network.parameters()).is_cuda
    on_gpu = extract(network, samples["A"]).network
    place(network, torch.device("cpu"))
    np.testing.assert_allclose(extract(network, samples["A"]).network, on_gpu, atol=1e-4)
