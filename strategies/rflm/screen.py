"""The screen for copies: a synthetic image must not lie nearer to a patient than other patients do."""

import torch
from torch import Tensor

from fedmed.models.views import VIEWS, apply_views

# How near patients lie is this quantile of each slice's distance to the nearest slice of another patient.
# The very least distance would let one pair of look-alikes open the screen for everyone.
QUANTILE = 0.05
MAX_PROBES = 512
CHUNK = 512


def find_copies(candidates: Tensor, training: Tensor, patient_of_slice: Tensor) -> Tensor:
    """Which candidates to drop. Both sets are (N, C, S, S) uint8. With nobody to compare with, all."""
    probes = torch.linspace(0, len(training) - 1, min(len(training), MAX_PROBES)).round().long()
    between = _distances(training[probes], training)
    # The same image under two patients says nothing of how far apart patients lie.
    between[(patient_of_slice[probes, None] == patient_of_slice) | (between == 0)] = torch.inf
    limit = between.amin(1).quantile(QUANTILE, interpolation="lower")
    return _distances(candidates, training).amin(1) < limit


def _distances(images: Tensor, others: Tensor) -> Tensor:
    """Euclidean, at the closest flip or rotation. In float64, equal images are exactly zero apart."""
    distances = torch.full((len(images), len(others)), torch.inf, dtype=torch.float64)
    for view in range(VIEWS):
        turned = apply_views(images, torch.tensor([view])).flatten(1).double()
        for nearest, chunk in zip(distances.split(CHUNK, dim=1), others.split(CHUNK), strict=True):
            nearest.clamp_(max=torch.cdist(turned, chunk.flatten(1).double()))
    return distances
