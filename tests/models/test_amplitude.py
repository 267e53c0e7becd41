import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedmed.models.amplitude import AmplitudeNormalisation, AmplitudeSpec


@given(st.integers(4, 13), st.sampled_from([0, 0.3, 0.5, 1]), st.sampled_from([1, 3]), st.integers(0, 1000))
def test_the_band_takes_the_moving_average_and_the_phase_stays(size, band, channels, seed):
    first, second, images = np.random.default_rng(seed).random((3, 2, channels, size, size), np.float32)
    module = AmplitudeNormalisation(AmplitudeSpec(size=size, band=band))
    for batch in (first, second):
        module.track(torch.from_numpy(batch), 0.1)

    amplitude = 0.9 * np.abs(np.fft.fft2(first)).mean(0) + 0.1 * np.abs(np.fft.fft2(second)).mean(0)
    low = np.abs(np.fft.fftfreq(size) * size).round() <= band * (size // 2)
    spectrum = np.fft.fft2(images)
    spectrum = np.where(np.outer(low, low), amplitude * spectrum / np.abs(spectrum), spectrum)
    expected = np.broadcast_to(np.fft.ifft2(spectrum).real, (2, 3, size, size))
    np.testing.assert_allclose(module(torch.from_numpy(images)), expected, atol=1e-4)


def test_band_zero_sets_the_brightness_and_keeps_nothing_else():
    module = AmplitudeNormalisation(AmplitudeSpec(size=8, band=0))
    images = torch.rand(4, 1, 8, 8, generator=torch.Generator().manual_seed(0))
    module.track(images, 0.1)
    assert module.amplitude.count_nonzero() == 3
    expected = images - images.mean((2, 3), keepdim=True) + images.mean()
    torch.testing.assert_close(module(images), expected.expand(4, 3, 8, 8))
    torch.testing.assert_close(module(0 * images), images.mean().expand(4, 3, 8, 8))
