import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.func import functional_call

from fedmed.models.batch_norm import statistics_untouched
from fedmed.models.forward_mode import dual_parameters


@pytest.mark.parametrize("seed", range(3))
def test_the_derivative_matches_finite_differences_and_leaves_no_hook(seed):
    torch.manual_seed(seed)
    network = nn.Sequential(
        nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.Tanh(), nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)
    ).double()
    images = torch.randn(3, 2, 7, 7).double()
    parameters = {name: torch.randn_like(value) for name, value in network.named_parameters()}
    direction = {name: torch.randn_like(value) for name, value in parameters.items()}

    def moved(step):
        return functional_call(network, {k: v + step * direction[k] for k, v in parameters.items()}, images)

    with torch.no_grad(), statistics_untouched(network):
        with dual_parameters(network, parameters, direction) as duals:
            value, tangent = forward_ad.unpack_dual(functional_call(network, duals, images))
        torch.testing.assert_close(value, moved(0))
        torch.testing.assert_close(tangent, (moved(1e-6) - moved(-1e-6)) / 2e-6, rtol=1e-5, atol=1e-6)


def test_stored_statistics_are_refused():
    network = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3)).eval()
    parameters = dict(network.named_parameters())
    with pytest.raises(ValueError, match="training mode"), dual_parameters(network, parameters, parameters):
        pass


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("is_mixed", [False, True])
def test_a_gpu_finds_the_derivative_that_the_cpu_does(is_mixed):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(2, 8, 3), nn.BatchNorm2d(8), nn.Conv2d(8, 8, 3))
    images = torch.randn(4, 2, 9, 9)
    direction = {name: torch.randn_like(value) for name, value in network.named_parameters()}

    @torch.no_grad()
    def derivative(device, is_mixed):
        network.to(device, memory_format=torch.channels_last)
        moved = {name: value.to(device) for name, value in direction.items()}
        with (
            dual_parameters(network, dict(network.named_parameters()), moved) as duals,
            torch.autocast(device, torch.bfloat16, enabled=is_mixed),
            statistics_untouched(network),
        ):
            output = functional_call(network, duals, images.to(device))
            return forward_ad.unpack_dual(output).tangent.float().cpu()

    exact = derivative("cpu", False)
    assert (derivative("cuda", is_mixed) - exact).norm() < 0.05 * exact.norm()
