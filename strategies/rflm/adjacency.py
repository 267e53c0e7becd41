"""From the centres' logits on the synthetic images to the weight that each centre gives each other."""

import numpy as np
import torch

from fedmed.models.gcn import LinkNetwork
from fedmed.protocol.arrays import Array
from fedmed.strategies.run import seeded

GCN_LEARNING_RATE = 3e-3


def standardise(logits: Array) -> Array:
    """Each row with mean 0 and variance 1. One that is constant or has overflowed becomes zeros."""
    rows = np.where(np.isfinite(logits).all(1, keepdims=True), logits, 0).astype(np.float64)
    varies = np.ptp(rows, axis=1, keepdims=True) > 0
    centred = rows - rows.mean(1, keepdims=True)
    return np.divide(centred, centred.std(1, keepdims=True), out=np.zeros_like(rows), where=varies)


def normalise_rows(weights: Array) -> Array:
    return weights / weights.sum(1, keepdims=True)


def correlation_target(logits: Array) -> Array:
    """Pearson correlations between the rows of (centres, K) logits: none negative, rows summing to 1."""
    rows = standardise(logits)
    correlations = rows @ rows.T / rows.shape[1]
    np.fill_diagonal(correlations, 1)
    return normalise_rows(correlations.clip(min=0))


def learn_adjacency(logits: Array, graph: Array, steps: int, seed: int) -> Array:
    """Train a new GCN over `graph` towards the correlation target, and return its adjacency."""
    features, edges, target = map(torch.from_numpy, (standardise(logits), graph, correlation_target(logits)))
    with seeded(seed):
        network = LinkNetwork(features.shape[1]).double()
    optimizer = torch.optim.Adam(network.parameters(), GCN_LEARNING_RATE, fused=True)
    for _ in range(steps):
        cosines = network(features, edges)
        shares = cosines / cosines.relu().sum(1, keepdim=True)
        # A wanted link is judged before negatives are cut off, or one that fell below zero would stay there.
        errors = torch.where(target > 0, shares, shares.relu()) - target
        optimizer.zero_grad()
        errors.square().sum().backward()
        optimizer.step()
    with torch.no_grad():
        return normalise_rows(network(features, edges).relu().numpy())
