import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedmed.models.encoders.resnet18 import ResNet18
from fedmed.models.transfer import Projections, TransferWeights
from fedmed.strategies.run import seeded

WIDTH = 3


def block_means(maps, grid):
    step = maps.shape[-1] // grid
    return maps.reshape(*maps.shape[:2], grid, step, grid, step).mean((3, 5))


@torch.no_grad()
def test_errors_match_a_pair_by_pair_derivation():
    with seeded(0):
        projections = Projections(WIDTH)
        taps = [
            torch.randn(2, c, side, side)
            for c, side in zip(ResNet18.tap_channels, (8, 8, 4, 2, 1), strict=True)
        ]
        teacher = torch.randn(2, 4 * WIDTH, 4, 4)
    errors = projections(taps, teacher).numpy()
    assert errors.shape == (2, 5, 4, WIDTH)
    for n, m in np.ndindex(5, 4):
        channels, grid = slice(m * WIDTH, (m + 1) * WIDTH), min(taps[n].shape[-1], 4)
        matrix, bias = projections[n].weight[channels, :, 0, 0], projections[n].bias[channels, None, None]
        projected = np.einsum("oc,bchw->bohw", matrix.numpy(), taps[n].numpy()) + bias.numpy()
        difference = block_means(projected, grid) - block_means(teacher[:, channels].numpy(), grid)
        np.testing.assert_allclose(errors[:, n, m], (difference**2).mean((2, 3)), rtol=1e-3, atol=1e-6)


def test_bfloat16_keeps_the_errors_and_their_gradient():
    with seeded(0):
        projections = Projections(WIDTH)
        taps = [torch.randn(4, c, 4, 4) for c in ResNet18.tap_channels]
        teacher = torch.randn(4, 4 * WIDTH, 4, 4) + 3
    found = []
    for is_mixed in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=is_mixed):
            errors = projections(taps, teacher)
        assert errors.dtype == torch.float32
        found.append((errors, *torch.autograd.grad(errors.sum(), list(projections.parameters()))))
    for exact, mixed in zip(*found, strict=True):
        assert (mixed - exact).norm() < 0.01 * exact.norm()


def test_at_first_all_channels_and_pairs_count_the_same():
    weights = TransferWeights(WIDTH)(torch.linspace(-9, 9, 96).view(2, 4 * WIDTH, 2, 2))
    torch.testing.assert_close(weights, torch.full((2, 5, 4, WIDTH), 1 / WIDTH))


@given(seed=st.integers(0, 2**16), n=st.integers(0, 4), m=st.integers(0, 3))
@torch.no_grad()
def test_a_pair_is_weighted_by_relu6_times_softmax(seed, n, m):
    with seeded(seed):
        networks, teacher = TransferWeights(WIDTH), torch.randn(1, 4 * WIDTH, 2, 2)
        for parameter in networks.parameters():
            parameter.normal_(0, 4)
    mean = teacher[0, m * WIDTH : (m + 1) * WIDTH].mean((1, 2))
    scores = np.exp(networks.channels[m](mean).numpy()[n * WIDTH : (n + 1) * WIDTH].astype(float))
    expected = np.clip(networks.layers[m](mean)[n].item(), 0, 6) * scores / scores.sum()
    np.testing.assert_allclose(networks(teacher)[0, n, m], expected, rtol=1e-4, atol=1e-5)
