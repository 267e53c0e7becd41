"""Feature selection: a Mann-Whitney screen, then minimum redundancy and maximum relevance (mRMR)."""

import numpy as np
from scipy.stats import mannwhitneyu

from fedmed.protocol.arrays import Array
from fedmed.signature.scaling import usable_deviation

SIGNIFICANCE = 0.05
# At a small centre few features or none reach significance; the best of them go on all the same.
FEWEST_CANDIDATES = 20
_FLOOR = 1e-6


def select_features(features: Array, labels: Array, count: int) -> Array:
    """At most `count` columns of (P, F) features, best first. Constant columns are never chosen."""
    varying = np.flatnonzero(usable_deviation(features.mean(0, float), features.var(0, float)))
    if not len(varying):
        return varying
    candidates = varying[screen(features[:, varying], labels)]
    return candidates[mrmr(features[:, candidates], labels, count)]


def screen(features: Array, labels: Array) -> Array:
    """The columns that differ between the classes, by ascending p-value."""
    p_values = mannwhitneyu(features[labels == 1], features[labels == 0], method="asymptotic").pvalue
    kept = max(np.count_nonzero(p_values < SIGNIFICANCE), FEWEST_CANDIDATES)
    return np.argsort(p_values, kind="stable")[:kept]


def mrmr(features: Array, labels: Array, count: int) -> Array:
    """Greedily, the column with the largest F statistic over its mean |correlation| with those chosen."""
    columns = _unit_rows(features.T)
    explained = (columns @ _unit_rows(labels[None])[0]) ** 2
    relevance = explained / np.maximum(1 - explained, _FLOOR)
    redundancy = np.full(len(columns), _FLOOR)
    chosen = np.empty(min(count, len(columns)), np.int64)
    for rank in range(len(chosen)):
        chosen[rank] = best = np.argmax(relevance / redundancy)
        relevance[best] = -np.inf
        redundancy += np.abs(columns @ columns[best])
    return chosen


def _unit_rows(rows: Array) -> Array:
    """Rows whose dot products are their correlations."""
    centred = rows - rows.mean(1, float, keepdims=True)
    return np.ascontiguousarray(centred / np.linalg.norm(centred, axis=1, keepdims=True), np.float32)
