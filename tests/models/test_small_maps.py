import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torchvision.models import resnet18

from fedmed.models.small_maps import SmallMapConvolution, quicken_small_maps
from fedmed.strategies.run import seeded

sides = st.integers(1, 8)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("stride", [1, 2])
@given(height=sides, width=sides)
def test_values_and_gradients_are_those_of_torchs_convolution(layout, stride, height, width):
    with seeded(0):
        plain = nn.Conv2d(4, 5, 3, stride, 1, bias=False).double().to(memory_format=layout)
        maps = torch.randn(2, 4, height, width).double().to(memory_format=layout).requires_grad_()

    def outcome(layer):
        output = layer(maps)
        return output, *torch.autograd.grad(output.sin().sum(), (maps, layer.weight))

    torch.testing.assert_close(outcome(SmallMapConvolution(plain)), outcome(plain))


def test_a_resnet_keeps_its_weights_and_its_answers():
    with seeded(0), torch.no_grad():
        resnet, images = resnet18().eval(), torch.rand(2, 3, 48, 48)
        weights, answers = resnet.state_dict(), resnet(images)
        quicken_small_maps(resnet)
        assert isinstance(resnet.layer4[1].conv2, SmallMapConvolution)
        assert list(resnet.state_dict()) == list(weights)
        torch.testing.assert_close(resnet(images), answers, atol=1e-4, rtol=1e-4)
