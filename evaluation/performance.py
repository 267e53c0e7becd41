"""One model's scores, and how well they do on one set of patients."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fedmed.evaluation.calibration import calibration, decision_curve
from fedmed.evaluation.delong import auc_variance, variance_obstacle
from fedmed.evaluation.disclosure import too_small
from fedmed.evaluation.estimates import Z_95, ZERO_ERROR, rate
from fedmed.evaluation.roc import auc, roc_on_grid
from fedmed.protocol.arrays import Array
from fedmed.protocol.base import ModelName, Split
from fedmed.protocol.errors import FedmedError
from fedmed.protocol.statistics import Note, Performance, Rate, RateName


@dataclass(frozen=True)
class Scored:
    method: str
    model: ModelName
    scores: Array  # (P,) probabilities
    threshold: float  # fixed without the test patients; positive when score >= threshold

    def __post_init__(self) -> None:
        object.__setattr__(self, "scores", np.asarray(self.scores, dtype=float))
        if not ((self.scores >= 0) & (self.scores <= 1)).all():
            raise FedmedError(
                f"The {self.model} model of {self.method} gave scores that are not probabilities. "
                "Its training has probably diverged: lower learning_rate in the study file."
            )

    @property
    def key(self) -> tuple[str, ModelName]:
        return self.method, self.model

    def subset(self, chosen: Array) -> "Scored":
        return Scored(self.method, self.model, self.scores[chosen], self.threshold)


def performance(
    labels: Array, scored: Scored, split: Split, minimum_group: int, *, curves: bool = True
) -> Performance:
    row: dict[str, Any] = {"method": scored.method, "model": scored.model, "split": split}
    if too_small(len(labels), minimum_group):
        return Performance(**row, patients=None, note=Note.WITHHELD)
    row |= discrimination(labels, scored.scores, curve=curves)
    if curves and split == "test" and len(labels):
        row["calibration"] = calibration(labels, scored.scores, minimum_group)
        row["decision"] = decision_curve(labels, scored.scores)
    return Performance(**row, rates=rates(labels, scored.scores >= scored.threshold))


def discrimination(labels: Array, scores: Array, *, curve: bool = True) -> dict[str, Any]:
    """The fields of a `Discrimination`."""
    area, note = auc(labels, scores), variance_obstacle(labels)
    fields: dict[str, Any] = {"patients": len(labels), "positives": labels.sum(), "auc": area, "note": note}
    if area is not None and curve:
        fields["roc"] = roc_on_grid(labels, scores)
    if area is not None and note is None:
        fields["auc_variance"] = variance = auc_variance(labels, scores)
        if (error := np.sqrt(variance)) < ZERO_ERROR:
            # An interval of no width would claim certainty. The variance stays, for pooling to handle.
            fields["note"] = Note.SEPARATION if np.ptp(scores) else Note.NO_VARIATION
        else:
            fields |= {"auc_low": max(area - Z_95 * error, 0), "auc_high": min(area + Z_95 * error, 1)}
    return fields


def rates(labels: Array, called: Array) -> dict[RateName, Rate]:
    """Each rate is the share of correct calls among some of the patients."""
    correct = called == (labels == 1)
    among: dict[RateName, Array] = {
        "sensitivity": correct[labels == 1],
        "specificity": correct[labels == 0],
        "accuracy": correct,
        "ppv": correct[called],
        "npv": correct[~called],
    }
    return {name: rate(calls.sum(), len(calls)) for name, calls in among.items() if len(calls)}
