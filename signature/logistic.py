"""Small logistic models with a Gaussian prior on each weight."""

from typing import Self

import numpy as np
from pydantic import Field
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from fedmed.protocol.arrays import Array
from fedmed.protocol.base import Record

MOST_COLUMNS = 20_000
_NEWTON_STEPS = 50
_LEAST_SLOPE = 0.05


class Linear(Record):
    """Logistic regression with a standard normal prior on each weight, for standardised columns."""

    weights: tuple[float, ...] = Field(max_length=MOST_COLUMNS)
    bias: float

    @classmethod
    def fit(cls, design: Array, labels: Array) -> Self:
        fitted = LogisticRegression(C=1.0, solver="newton-cholesky", tol=1e-8).fit(design, labels)
        return cls(weights=fitted.coef_[0].tolist(), bias=fitted.intercept_[0])

    def score(self, design: Array) -> Array:
        return expit(design @ self.weights + self.bias)

    def reads(self, columns: int) -> bool:
        return len(self.weights) == columns


def posterior_mode(
    design: Array, targets: Array, precision: Array, start: Array, offset: Array | float = 0.0
) -> tuple[Array, Array]:
    """The most probable weights under priors N(0, 1 / precision), and the Hessian there (Laplace)."""

    def cost(weights: Array) -> float:
        logits = design @ weights + offset
        return float(np.logaddexp(0, logits).sum() - targets @ logits + precision @ weights**2 / 2)

    weights, current = start, cost(start)
    for _ in range(_NEWTON_STEPS):
        fitted = expit(design @ weights + offset)
        gradient = (fitted - targets) @ design + precision * weights
        hessian = (design.T * (fitted * (1 - fitted))) @ design + np.diag(precision)
        step = np.linalg.solve(hessian, gradient)
        if gradient @ step < 1e-4:
            return weights - step, hessian
        while (trial := cost(weights - step)) > current:
            step /= 2
        weights, current = weights - step, trial
    return weights, hessian


def calibrate(logits: Array, labels: Array) -> tuple[float, float]:
    """Platt's slope and intercept for out-of-fold logits. They never reverse the patients' order.

    A prior draws them towards 1 and 0, so that a few patients change a model only a little.
    """
    positives, negatives = np.count_nonzero(labels), np.count_nonzero(labels == 0)
    targets = np.where(labels, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    design = np.column_stack([logits, np.ones(len(logits))])
    (extra_slope, intercept), _ = posterior_mode(design, targets, np.ones(2), np.zeros(2), logits)
    return max(1 + float(extra_slope), _LEAST_SLOPE), float(intercept)
