"""HarmoFL's harmonisation: every image keeps its Fourier phase and takes one common amplitude."""

import torch
from pydantic import Field
from torch import Tensor, nn

from fedmed.protocol.base import Record


class AmplitudeSpec(Record):
    size: int = Field(ge=1, le=1024)
    # The share of each axis's frequencies that is replaced: 0 is the zero frequency alone, 1 is all.
    band: float = Field(ge=0, le=1)


class AmplitudeNormalisation(nn.Module):
    """(B, 1 or 3, S, S) to (B, 3, S, S). `amplitude` is zero until `track` or stored weights fill it."""

    amplitude: Tensor
    in_band: Tensor

    def __init__(self, spec: AmplitudeSpec) -> None:
        super().__init__()
        index = torch.arange(spec.size)
        low = torch.minimum(index, spec.size - index) <= spec.band * (spec.size // 2)
        self.register_buffer("in_band", low[:, None] & low[: spec.size // 2 + 1], persistent=False)
        self.register_buffer("amplitude", torch.zeros(3, *self.in_band.shape))

    def track(self, images: Tensor, decay: float) -> None:
        """Move the amplitude towards this batch's mean. Nothing is kept of the frequencies out of band."""
        mean = torch.fft.rfft2(images, norm="ortho").abs().mean(0) * self.in_band
        self.amplitude.copy_(torch.where(self.amplitude.any(), self.amplitude.lerp(mean, decay), mean))

    def forward(self, images: Tensor) -> Tensor:
        spectrum = torch.fft.rfft2(images, norm="ortho")
        spectrum = torch.where(self.in_band, torch.polar(self.amplitude, spectrum.angle()), spectrum)
        return torch.fft.irfft2(spectrum, images.shape[-2:], norm="ortho")
