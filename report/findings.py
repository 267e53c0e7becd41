"""The stored results, looked up by centre and model and pooled across the training centres."""

from collections.abc import Iterable, Sequence
from typing import Literal

from fedmed.evaluation.pooling import Pooled, pool_aucs, pool_differences
from fedmed.protocol.base import NO_METHOD, Split
from fedmed.protocol.results import StudyResults
from fedmed.protocol.statistics import EXTERNAL_THRESHOLD, Comparison, Performance
from fedmed.report.wording import MODEL_TITLES, Model

Pair = tuple[Model, Model]
Measure = Literal["auc_difference", "idi", "nri_continuous", "nri_categorical"]


class Findings:
    """Of the first split alone: further splits hold the same patients, and cannot be pooled with it."""

    def __init__(self, results: StudyResults) -> None:
        self.results = results
        self.study = results.study
        self.training = [center.name for center in results.centers if not center.external]
        self.external = [center.name for center in results.centers if center.external]
        self.centers = [*self.training, *self.external]
        first = min((own.repeat for own in results.results), default=0)
        answered = {own.center: own for own in results.results if own.repeat == first}
        self.own = {center: answered[center] for center in self.centers if center in answered}
        self._performance = {
            (center, (found.method, found.model), found.split): found
            for center, own in self.own.items()
            for found in own.statistics.performance
        }
        self._comparisons = {
            (center, ((found.method, found.model), (found.against_method, found.against_model))): found
            for center, own in self.own.items()
            for found in own.statistics.comparisons
        }
        self.models: list[Model] = sorted({key[1] for key in self._performance}, key=self.order)
        self.primary_pair: Pair = (self.study.primary, self.study.comparator)
        self.pairs: list[Pair] = sorted(
            {key[1] for key in self._comparisons},
            key=lambda pair: (pair[0] != self.study.primary, *map(self.order, pair)),
        )

    def order(self, model: Model) -> tuple[int, int]:
        """Methods as the study lists them, after the clinical model."""
        method, kind = model
        return (NO_METHOD, *self.study.methods, method).index(method), list(MODEL_TITLES).index(kind)

    def label(self, center: str) -> str:
        return f"{center} (external)" if center in self.external else center

    def threshold_at(self, centers: Iterable[str]) -> str:
        """In words, the threshold behind these centres' own results."""
        trained = "the threshold fixed on the training patients"
        fixed = f"a fixed threshold of {EXTERNAL_THRESHOLD:g}"
        external = [center in self.external for center in centers]
        if not any(external):
            return trained
        return fixed if all(external) else f"{trained} (at an external centre, {fixed})"

    @property
    def across_methods(self) -> list[Model]:
        """Every method's model of the primary kind, with the comparator."""
        return [m for m in self.models if m[1] == self.study.primary[1] or m == self.study.comparator]

    @property
    def within_method(self) -> list[Model]:
        """Every model of the primary method, with the clinical model."""
        return [model for model in self.models if model[0] in (self.study.primary[0], NO_METHOD)]

    def performance(self, center: str, model: Model, split: Split = "test") -> Performance | None:
        return self._performance.get((center, model, split))

    def comparison(self, center: str, pair: Pair) -> Comparison | None:
        return self._comparisons.get((center, pair))

    def compared_at(self, pair: Pair) -> dict[str, Comparison]:
        """The training centres that could estimate this pair's difference in AUC, with its error."""
        found = {center: self.comparison(center, pair) for center in self.training}
        return {center: c for center, c in found.items() if c and c.auc_difference.standard_error is not None}

    def pooled_auc(self, model: Model, centers: Sequence[str]) -> Pooled | None:
        found = [self.performance(center, model) for center in centers]
        known = [row for row in found if row and row.auc is not None]
        if len(known) == 1:
            # Nothing to pool: the logit scale would only give one AUC a second interval.
            (row,) = known
            return Pooled(1, row.auc or 0.0, row.auc_low, row.auc_high, note=row.note)
        return pool_aucs(known)

    def pooled_difference(self, pair: Pair, measure: Measure = "auc_difference") -> Pooled | None:
        found = [self.comparison(center, pair) for center in self.training]
        estimates = [getattr(comparison, measure) for comparison in found if comparison]
        # An IDI or NRI is the sum of two differences, one in each class.
        return pool_differences(estimates, limit=1 if measure == "auc_difference" else 2)
