"""A model's AUC in each level of a variable, and the tests between the levels."""

from collections.abc import Sequence
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import pandas as pd

from fedmed.evaluation.delong import unpaired_test
from fedmed.evaluation.disclosure import released_levels
from fedmed.evaluation.performance import Scored, discrimination
from fedmed.protocol.arrays import Array
from fedmed.protocol.statistics import MAX_LEVELS, MAX_TEXT, Note, SubgroupContrast, SubgroupLevel, Subgroups
from fedmed.protocol.study import SubgroupSettings


def subgroups(
    labels: Array, values: pd.Series, scored: Scored, settings: SubgroupSettings, minimum_group: int
) -> Subgroups:
    row: dict[str, Any] = {
        "method": scored.method,
        "model": scored.model,
        "variable": settings.variable[:MAX_TEXT],
    }
    if values.isna().all():
        return Subgroups(**row, note=Note.NO_PATIENTS)
    if pd.api.types.is_numeric_dtype(values):
        if settings.cuts:
            values = _between(values, sorted(set(settings.cuts)))
        elif values.nunique() > MAX_LEVELS:
            return Subgroups(**row, note=Note.NEEDS_CUTS)
    named, others = released_levels(values, minimum_group)
    if not named:
        return Subgroups(**row, note=Note.WITHHELD)
    parts = [(name, (labels[members], scored.scores[members])) for name, members in named]
    levels = [SubgroupLevel(level=name, **discrimination(*part)) for name, part in parts]
    if others.any():
        levels.append(SubgroupLevel(level=None, patients=None, note=Note.WITHHELD))
    contrasts = (
        SubgroupContrast(level=name, against_level=other, auc_difference=unpaired_test(*part, *against))
        for (name, part), (other, against) in combinations(parts, 2)
    )
    return Subgroups(**row, levels=tuple(levels), contrasts=tuple(contrasts))


def _between(values: pd.Series, cuts: Sequence[float]) -> pd.Series:
    edges = [np.format_float_positional(cut, trim="-") for cut in cuts]
    names = [f"< {edges[0]}", *(f"{low} to < {high}" for low, high in pairwise(edges)), f"≥ {edges[-1]}"]
    return pd.cut(values, [-np.inf, *cuts, np.inf], right=False, labels=names)
