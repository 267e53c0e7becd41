"""3x3 convolutions that stay quick on a CPU when small images leave them only a few pixels."""

import torch
from torch import Tensor, nn

# Up to this side of the output, torch's CPU kernel takes longer to rearrange the weights than to use them.
MAX_SIDE = 3


class SmallMapConvolution(nn.Conv2d):
    """Stands in for a padded 3x3 convolution with no bias, and shares its weight."""

    def __init__(self, plain: nn.Conv2d) -> None:
        super().__init__(
            plain.in_channels, plain.out_channels, 3, plain.stride[0], 1, bias=False, device="meta"
        )
        self.weight = plain.weight

    def forward(self, maps: Tensor) -> Tensor:
        height, width = maps.shape[2:]
        rows, columns = ((side - 1) // self.stride[0] + 1 for side in (height, width))
        if not maps.is_cpu or max(rows, columns) > MAX_SIDE:
            return super().forward(maps)
        # Pixels are numbered from 1, so that the padding's 0 picks the row of zeros put before them.
        numbers = torch.arange(1.0, height * width + 1).view(1, height, width)
        chosen = nn.functional.unfold(numbers, 3, padding=1, stride=self.stride[0]).T.flatten().long()
        pixels = nn.functional.pad(maps.permute(0, 2, 3, 1).flatten(1, 2), (0, 0, 1, 0))
        windows = pixels.index_select(1, chosen).view(len(maps), rows, columns, -1)
        # A channels-last weight already is this matrix, so nothing is copied.
        return nn.functional.linear(windows, self.weight.permute(0, 2, 3, 1).flatten(1)).permute(0, 3, 1, 2)


def quicken_small_maps(resnet: nn.Module) -> None:
    for name, layer in list(resnet.named_modules()):
        if isinstance(layer, nn.Conv2d) and layer.kernel_size == (3, 3):
            resnet.set_submodule(name, SmallMapConvolution(layer))
