"""What and where to transfer from a teacher (Jang et al., ICML 2019).

Tensors over pairs are (B, student map, teacher map, teacher channel).
"""

from collections.abc import Iterable, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from fedmed.models.dinov2 import TEACHER_MAPS
from fedmed.models.encoders import TAP_NAMES
from fedmed.models.encoders.resnet18 import ResNet18
from fedmed.models.network import Network


def shrink(maps: Tensor, grid: int) -> Tensor:
    """Average (B, C, H, H) maps down to `grid`, if they are finer than that."""
    return nn.functional.adaptive_avg_pool2d(maps, grid) if maps.shape[-1] > grid else maps


class Projections(nn.ModuleList):
    """The 1x1 convolutions r. Each serves one student map and all of the teacher's, side by side."""

    def __init__(self, width: int, tap_channels: Sequence[int] = ResNet18.tap_channels) -> None:
        super().__init__(nn.Conv2d(channels, TEACHER_MAPS * width, 1) for channels in tap_channels)

    def forward(self, taps: list[Tensor], teacher_maps: Tensor) -> Tensor:
        """Each pair's squared error per channel, averaged over the coarser of its two grids."""
        errors = []
        for project, tap in zip(cast(Iterable[nn.Conv2d], self), taps, strict=True):
            # Averaging commutes with a 1x1 convolution, and is cheaper first.
            pixels = shrink(tap, teacher_maps.shape[-1]).permute(0, 2, 3, 1)
            # On a CPU the matrix product is quicker than the convolution that it equals.
            projected = nn.functional.linear(pixels, project.weight.flatten(1), project.bias)
            target = shrink(teacher_maps, tap.shape[-1]).permute(0, 2, 3, 1)
            # A bfloat16 projection is rounded already, and so is the gradient that reaches it.
            difference = projected - target.to(projected.dtype)
            errors.append((difference * difference).sum((1, 2)).to(target.dtype) / target.shape[1] ** 2)
        return torch.stack(errors, dim=1).unflatten(2, (TEACHER_MAPS, -1))


class TransferWeights(nn.Module):
    """The networks f (`channels`) and g (`layers`). At first all channels and all pairs count the same."""

    def __init__(self, width: int) -> None:
        super().__init__()
        taps = len(TAP_NAMES)
        self.channels = nn.ModuleList(_constant(width, taps * width, 0.0) for _ in range(TEACHER_MAPS))
        self.layers = nn.ModuleList(_constant(width, taps, 1.0) for _ in range(TEACHER_MAPS))

    def forward(self, teacher_maps: Tensor) -> Tensor:
        """Each error's weight, l * w. Since w sums to 1, the sum over channels is l."""
        means = teacher_maps.mean((2, 3)).chunk(TEACHER_MAPS, dim=1)
        layers = torch.stack([g(mean) for g, mean in zip(self.layers, means, strict=True)], dim=2)
        channels = torch.stack(
            [
                f(mean).view(len(mean), len(TAP_NAMES), -1)
                for f, mean in zip(self.channels, means, strict=True)
            ],
            dim=2,
        )
        return nn.functional.relu6(layers).unsqueeze(3) * channels.softmax(3)


class Student(nn.Module):
    """A network with its projections: all that learns from the matching loss."""

    def __init__(self, network: Network, width: int) -> None:
        super().__init__()
        self.network = network
        self.projections = Projections(width, network.backbone.tap_channels)

    def forward(
        self, images: Tensor, teacher_maps: Tensor, sizes_mm: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The logits, and the errors of `Projections`."""
        taps = self.network.taps(images)
        return self.network.logits(self.network.pool(taps[-1]), sizes_mm), self.projections(
            taps, teacher_maps
        )


def _constant(inputs: int, outputs: int, value: float) -> nn.Linear:
    linear = nn.Linear(inputs, outputs)
    nn.init.zeros_(linear.weight)
    nn.init.constant_(linear.bias, value)
    return linear
