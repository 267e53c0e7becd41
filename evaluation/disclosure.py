"""Which groups of patients are too small to describe outside the hospital."""

import numpy as np
import pandas as pd

from fedmed.protocol.arrays import Array
from fedmed.protocol.statistics import MAX_LEVELS, MAX_TEXT


def too_small(patients: int, minimum_group: int) -> bool:
    """An empty group gives nothing away."""
    return 0 < patients < minimum_group


def released_levels(values: pd.Series, minimum_group: int) -> tuple[list[tuple[str, Array]], Array]:
    """The name and mask of each level that may be described, and the mask of all the other levels.

    The others can be counted by subtraction, so the smallest released level joins them if they
    would be fewer than the minimum. A missing value is in no level.
    """
    category = pd.Categorical(values)
    counts = np.bincount(category.codes[category.codes >= 0], minlength=len(category.categories))
    largest = np.argsort(-counts, kind="stable")[:MAX_LEVELS]
    kept = [code for code in largest if counts[code] >= max(minimum_group, 1)]
    if too_small(counts.sum() - counts[kept].sum(), minimum_group):
        kept = kept[:-1]
    named = [(_name(category.categories[code]), category.codes == code) for code in sorted(kept)]
    return named, (category.codes >= 0) & ~np.isin(category.codes, kept)


def _name(level: object) -> str:
    return f"{level:g}" if isinstance(level, float) else str(level)[:MAX_TEXT]
