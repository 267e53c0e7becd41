"""Who was studied: the table of patients by split and class."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from fedmed.cohort.samples import Samples
from fedmed.evaluation.disclosure import released_levels, too_small
from fedmed.evaluation.roc import has_both_classes
from fedmed.protocol.arrays import Array
from fedmed.protocol.base import Split
from fedmed.protocol.statistics import (
    MAX_TEXT,
    Exclusion,
    Level,
    Moments,
    Note,
    PatientTable,
    SplitSummary,
    VariableSummary,
)
from fedmed.protocol.study import Study

_WITHHELD: dict[str, Any] = {"patients": None, "note": Note.WITHHELD}


def splits_of(is_test: Array) -> dict[Split, Array]:
    """The mask of each split. A centre that trains on nobody has no training rows at all."""
    return {"test": is_test} if is_test.all() else {"train": ~is_test, "test": is_test}


def describe_patients(
    samples: Samples, is_test: Array, excluded: Mapping[str, int], study: Study, minimum_group: int
) -> PatientTable:
    named = (*study.clinical.variables, *(subgroup.variable for subgroup in study.analysis.subgroups))
    return PatientTable(
        splits=tuple(
            _describe_split(split, samples, members, list(dict.fromkeys(named)), minimum_group)
            for split, members in splits_of(is_test).items()
        ),
        exclusions=tuple(
            Exclusion(reason=reason, **_WITHHELD)
            if too_small(count, minimum_group)
            else Exclusion(reason=reason, patients=count)
            for reason, count in excluded.items()
            if count
        ),
    )


def _describe_split(
    split: Split, samples: Samples, members: Array, variables: list[str], minimum_group: int
) -> SplitSummary:
    labels = samples.labels[members]
    if too_small(len(labels), minimum_group):
        return SplitSummary(split=split, **_WITHHELD)
    spacing = samples.spacing_mm[members]
    return SplitSummary(
        split=split,
        patients=len(labels),
        positives=labels.sum(),
        variables=tuple(
            _describe_variable(name, _as_shown(samples.clinical[name])[members], labels, minimum_group)
            for name in variables
        ),
        scanners=_levels(pd.Series(samples.scanners)[members], labels, minimum_group),
        pixel_mm=_moments(spacing[:, :2].mean(axis=1), minimum_group),
        slice_mm=_moments(spacing[:, 2], minimum_group),
    )


def _as_shown(column: pd.Series) -> pd.Series:
    """A 0/1 number is shown as a category, since its mean would give the size of a rare level."""
    return column.astype("category") if column.dropna().isin([0, 1]).all() else column


def _describe_variable(name: str, values: pd.Series, labels: Array, minimum_group: int) -> VariableSummary:
    known = values.notna().to_numpy()
    if too_small(known.sum(), minimum_group):
        return VariableSummary(variable=name[:MAX_TEXT], **_WITHHELD)
    if not known.any():
        details: dict[str, Any] = {"note": Note.NO_PATIENTS}
    elif pd.api.types.is_numeric_dtype(values):
        details = _number(values[known].to_numpy(), labels[known], minimum_group)
    else:
        details = _category(values[known], labels[known], minimum_group)
    return VariableSummary(variable=name[:MAX_TEXT], patients=len(labels), missing=(~known).sum(), **details)


def _number(values: Array, labels: Array, minimum_group: int) -> dict[str, Any]:
    negatives, positives = values[labels == 0], values[labels == 1]
    details: dict[str, Any] = {"overall": _moments(values, minimum_group)}
    # Either class's mean follows from the other's and the overall mean, so both go or neither.
    if too_small(min(len(negatives), len(positives)), minimum_group):
        withheld = Moments(**_WITHHELD)
        return details | {"negative": withheld, "positive": withheld, "note": Note.WITHHELD}
    details |= {
        "negative": _moments(negatives, minimum_group),
        "positive": _moments(positives, minimum_group),
    }
    if not has_both_classes(labels):
        return details | {"note": Note.ONE_CLASS}
    if np.ptp(values) == 0:
        return details | {"note": Note.NO_VARIATION}
    return details | {"test": "Mann-Whitney", "p": stats.mannwhitneyu(positives, negatives).pvalue}


def _category(values: pd.Series, labels: Array, minimum_group: int) -> dict[str, Any]:
    levels = _levels(values, labels, minimum_group)
    if not has_both_classes(labels):
        return {"levels": levels, "note": Note.ONE_CLASS}
    if len(levels) == 1:
        return {"levels": levels, "note": Note.WITHHELD if levels[0].level is None else Note.NO_VARIATION}
    patients, positives = np.array([(level.patients, level.positives) for level in levels]).T
    table = [positives, patients - positives]
    if len(levels) == 2:
        return {"levels": levels, "test": "Fisher", "p": stats.fisher_exact(table).pvalue}
    return {"levels": levels, "test": "chi-square", "p": stats.chi2_contingency(table).pvalue}


def _levels(values: pd.Series, labels: Array, minimum_group: int) -> tuple[Level, ...]:
    named, others = released_levels(values, minimum_group)
    return tuple(
        Level(level=name, patients=members.sum(), positives=labels[members].sum())
        for name, members in [*named, (None, others)]
        if members.any()
    )


def _moments(values: Array, minimum_group: int) -> Moments:
    """Mean and standard deviation: a median or a range would be some patient's own value."""
    values = values[~np.isnan(values)]
    if too_small(len(values), minimum_group):
        return Moments(**_WITHHELD)
    if len(values) < 2:
        return Moments(patients=len(values), note=Note.TOO_FEW if len(values) else Note.NO_PATIENTS)
    return Moments(patients=len(values), mean=values.mean(), sd=values.std(ddof=1))
