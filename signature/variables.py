"""Clinical variables as columns of numbers. A missing value or an unknown level counts as average."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field, PositiveFloat, StringConstraints

from fedmed.protocol.arrays import Array
from fedmed.protocol.base import Record
from fedmed.signature.scaling import FEWEST_PATIENTS, standardise

MOST_LEVELS = 50
# Beyond this many standard deviations a value is flagged as unlike the training patients'.
USUAL_DEVIATIONS = 4

Text = Annotated[str, StringConstraints(max_length=1000)]


class Number(Record):
    name: Text
    mean: float
    deviation: PositiveFloat

    @property
    def width(self) -> int:
        return 1

    def encode(self, column: pd.Series) -> Array:
        return standardise(_numbers(column)[:, None], np.array(self.mean), np.array(self.deviation))

    def misfits(self, column: pd.Series) -> dict[int, str]:
        """By row, what the training patients did not prepare the model for."""
        values = _numbers(column)
        far = np.abs(values - self.mean) > USUAL_DEVIATIONS * self.deviation
        usual = f"mean {self.mean:.3g}, SD {self.deviation:.2g}"
        return {
            int(row): f"{self.name} {values[row]:g} is far from the training patients' ({usual})."
            for row in np.flatnonzero(far)
        } | {
            int(row): f"{self.name} '{column.iloc[row]}' is not a number, and counts as missing."
            for row in np.flatnonzero(column.notna() & np.isnan(values))
        }


class Category(Record):
    name: Text
    # Only levels of enough patients, with their share of those who have such a level.
    shares: dict[Text, Annotated[float, Field(gt=0, le=1)]] = Field(max_length=MOST_LEVELS)

    @property
    def width(self) -> int:
        return len(self.shares)

    def encode(self, column: pd.Series) -> Array:
        matches = self._matches(column)
        return (matches - np.array(list(self.shares.values()))) * matches.any(1, keepdims=True)

    def misfits(self, column: pd.Series) -> dict[int, str]:
        return {
            int(
                row
            ): f"{self.name} '{column.iloc[row]}' was rare or absent in training, and counts as missing."
            for row in np.flatnonzero(column.notna() & ~self._matches(column).any(1))
        }

    def _matches(self, column: pd.Series) -> Array:
        levels = np.array([_level_key(level) for level in self.shares], object)
        values = np.array([None if pd.isna(value) else _level_key(value) for value in column], object)
        return values[:, None] == levels


Variable = Number | Category


def learn_variables(
    clinical: pd.DataFrame, names: Sequence[str], fewest: int = FEWEST_PATIENTS
) -> tuple[Variable, ...]:
    """The named variables that vary and are known for enough patients."""
    learned = (_learn(name, clinical[name].dropna(), fewest) for name in names)
    return tuple(variable for variable in learned if variable)


def encode(variables: Sequence[Variable], clinical: pd.DataFrame) -> Array:
    """(P, columns), centred on the training patients. A variable that the table lacks is missing for all."""
    return np.hstack([variable.encode(column_of(clinical, variable.name)) for variable in variables])


def column_of(clinical: pd.DataFrame, name: str) -> pd.Series:
    return clinical.reindex(columns=[name])[name]


def _learn(name: str, known: pd.Series, fewest: int) -> Variable | None:
    if isinstance(known.dtype, pd.CategoricalDtype):
        counts = known.value_counts(sort=False).nlargest(MOST_LEVELS)
        common = counts[counts >= fewest]
        shares = {str(level): count / common.sum() for level, count in common.items()}
        return Category(name=name, shares=shares) if len(shares) > 1 else None
    if len(known) < fewest or known.nunique() < 2:
        return None
    return Number(name=name, mean=known.mean(), deviation=known.std(ddof=0))


def _numbers(column: pd.Series) -> Array:
    return pd.to_numeric(column.astype(object), errors="coerce").to_numpy(float)


def _level_key(value: object) -> str:
    """Another table may hold only the levels 1 and 2 of 1, 2 and 3a, and so have been read as numbers."""
    return f"{value:.15g}" if isinstance(value, float) else str(value).strip().casefold()
