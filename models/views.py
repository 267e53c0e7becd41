"""The eight flips and rotations of a square slice."""

import torch
from torch import Tensor

VIEWS = 8


def apply_views(images: Tensor, views: Tensor) -> Tensor:
    """Give each of (B, C, S, S) images its view, 0 to 7. Bit 0 mirrors x, bit 1 y, and bit 2 transposes."""
    bits = views.view(-1, 1, 1, 1)
    images = torch.where(bits & 1 > 0, images.flip(3), images)
    images = torch.where(bits & 2 > 0, images.flip(2), images)
    return torch.where(bits & 4 > 0, images.transpose(2, 3), images)
