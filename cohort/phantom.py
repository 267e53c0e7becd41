"""A synthetic lung nodule in its surroundings, as a given scanner would show it."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import expit

from fedmed.protocol.arrays import Array

_SLICES, _PIXELS = 5, 72
_SUBSLICES = 2  # averaged into each slice, which gives thick slices their partial volume
_LUNG_HU, _VESSEL_HU, _WALL_HU = -850, 20, 40


@dataclass(frozen=True)
class Scanner:
    pixel_mm: float
    slice_mm: float
    kernel_mm: float  # the blur of the reconstruction: small for a sharp kernel
    noise_hu: float


def scan_nodule(
    diameter_mm: float, suspicion: float, scanner: Scanner, rng: np.random.Generator
) -> tuple[Array, Array]:
    """(Z, Y, X) int16 HU and the nodule's mask.

    At a `suspicion` of 0 the nodule is round, sharp, dense and even; at 1 it is lobulated, spiculated,
    hazy and mottled.
    """
    across = (np.arange(_PIXELS, dtype=np.float32) - _PIXELS / 2) * scanner.pixel_mm
    along = (
        (np.arange(_SLICES * _SUBSLICES, dtype=np.float32) + 0.5) / _SUBSLICES - _SLICES / 2
    ) * scanner.slice_mm
    z, y, x = along[:, None, None], across[None, :, None], across[None, None, :]
    hu = _lung(z, y, x, diameter_mm, rng)

    lobulation, spiculation, haze, mottle = np.clip(suspicion + rng.normal(0, 0.1, 4), 0, 1)
    radius, angle = diameter_mm / 2, np.arctan2(y, x)
    depth = radius * _outline(angle, lobulation, rng) - np.sqrt(x**2 + y**2 + z**2)  # mm inside the surface
    body = expit(depth / (0.1 + 0.09 * radius * haze))
    share = np.maximum(body, _spicules(angle, np.hypot(x, y), depth, radius, spiculation, rng))
    pattern = _smooth_noise(hu.shape, 0.13 * radius / scanner.pixel_mm, rng)
    tissue = np.minimum(110 - 260 * haze + (15 + 190 * mottle) * pattern, 160)
    if rng.random() < 0.3 * (1 - suspicion) ** 2:
        tissue += 600 * expit((0.3 * radius - np.sqrt(x**2 + y**2 + z**2)) / 0.2)  # a calcified core
    hu += share * (tissue - hu)

    blur = scanner.kernel_mm / scanner.pixel_mm
    hu = gaussian_filter(hu.reshape(_SLICES, _SUBSLICES, _PIXELS, _PIXELS).mean(axis=1), (0, blur, blur))
    noise = gaussian_filter(rng.standard_normal(hu.shape), (0, blur, blur))
    hu += scanner.noise_hu * noise / noise.std()
    mask = (depth > 0).reshape(_SLICES, _SUBSLICES, _PIXELS, _PIXELS).all(axis=1)
    return np.maximum(hu, -1024).round().astype(np.int16), mask


def _lung(z: Array, y: Array, x: Array, diameter_mm: float, rng: np.random.Generator) -> Array:
    """Parenchyma with vessels through it, and at times the chest wall."""
    hu = _LUNG_HU + rng.normal(0, 25) + 18 * _smooth_noise((z.size, y.size, x.size), 1.5, rng)
    for _ in range(rng.integers(8, 16)):
        direction = rng.normal(size=3) * (0.6, 1, 1)
        dz, dy, dx = (direction / np.linalg.norm(direction)).tolist()
        oy, ox = y - rng.uniform(y.min(), y.max()), x - rng.uniform(x.min(), x.max())
        squared = z**2 + oy**2 + ox**2 - (z * dz + oy * dy + ox * dx) ** 2
        hu += np.exp(-np.minimum(squared / rng.uniform(0.3, 1.3) ** 2, 20)) * (_VESSEL_HU - hu)
    if rng.random() < 0.3:
        towards, curve_mm = rng.uniform(0, 2 * np.pi), 70
        offset = curve_mm - diameter_mm / 2 - rng.uniform(2, 10)
        beyond = np.hypot(x + offset * np.cos(towards), y + offset * np.sin(towards)) - curve_mm
        hu += expit(beyond / 0.3) * (_WALL_HU - hu)
    return hu


def _outline(angle: Array, lobulation: float, rng: np.random.Generator) -> Array:
    """The radius at each angle, relative to the mean: an ellipse with lobes."""
    heights = {2: rng.uniform(0, 0.1)} | {
        lobes: lobulation * rng.uniform(0.03, 0.1) for lobes in (3, 4, 5, 7)
    }
    waves = [h * np.cos(lobes * angle + rng.uniform(0, 2 * np.pi)) for lobes, h in heights.items()]
    return 1 + np.sum(waves, axis=0)


def _spicules(
    angle: Array, distance: Array, depth: Array, radius: float, spiculation: float, rng: np.random.Generator
) -> Array:
    """The share of tissue in thin strands that fade away from the surface."""
    strands = np.zeros(angle.shape)
    for direction in rng.uniform(0, 2 * np.pi, round(16 * spiculation**1.5)):
        aside = 2 * np.sin((angle - direction) / 2) * distance
        strands = np.maximum(strands, rng.uniform(0.6, 1) * np.exp(-((aside / rng.uniform(0.4, 0.7)) ** 2)))
    return strands * np.exp(np.minimum(depth, 0) / (0.6 * radius))


def _smooth_noise(shape: tuple[int, ...], sigma: float, rng: np.random.Generator) -> Array:
    noise = gaussian_filter(rng.standard_normal(shape, np.float32), sigma, mode="wrap")
    return noise / noise.std()
