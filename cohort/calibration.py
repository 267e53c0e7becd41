"""Keeping some training patients from the network, so that they can judge it without optimism."""

import numpy as np

from fedmed.protocol.arrays import Array


def calibration_patients(labels: Array, share: float, seed: int) -> Array:
    """A (P,) mask of `share` of each class, rounded down."""
    rng, chosen = np.random.default_rng(seed), np.zeros(len(labels), bool)
    for label in (0, 1):
        members = np.flatnonzero(labels == label)
        chosen[rng.permutation(members)[: int(len(members) * share)]] = True
    return chosen
