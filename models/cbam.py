"""The convolutional block attention module (Woo et al., ECCV 2018)."""

import torch
from torch import Tensor, nn


class CBAM(nn.Module):
    """Channel attention, then spatial attention. Its three convolutions add 32 + 512 + 1 features."""

    def __init__(self, channels: int, reduction: int = 16, kernel: int = 7) -> None:
        super().__init__()
        self.squeeze = nn.Conv2d(channels, channels // reduction, 1, bias=False)
        self.excite = nn.Conv2d(channels // reduction, channels, 1, bias=False)
        self.spatial = nn.Conv2d(2, 1, kernel, padding=kernel // 2, bias=False)

    def forward(self, maps: Tensor) -> Tensor:
        # The mean and the maximum go side by side, so that each convolution runs once per pass.
        pooled = torch.cat([maps.mean((2, 3), keepdim=True), maps.amax((2, 3), keepdim=True)], dim=3)
        maps = maps * self.excite(self.squeeze(pooled).relu()).sum(3, keepdim=True).sigmoid()
        summary = torch.cat([maps.mean(1, keepdim=True), maps.amax(1, keepdim=True)], dim=1)
        return maps * self.spatial(summary).sigmoid()
