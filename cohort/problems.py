"""Faults of a table, gathered so that the user sees them all at once."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fedmed.protocol.errors import ErrorCode, FedmedError

_ROWS_NAMED = 12


@dataclass(frozen=True, order=True)
class Problem:
    rows: tuple[int, ...]
    patient_id: str  # "" where the row names none
    text: str

    def __str__(self) -> str:
        patient = f", patient {self.patient_id!r}" if self.patient_id else ""
        return f"{name_rows(self.rows)}{patient}: {self.text}"


def name_rows(rows: Sequence[int]) -> str:
    more = f" and {len(rows) - _ROWS_NAMED} more" if len(rows) > _ROWS_NAMED else ""
    return f"{'row' if len(rows) == 1 else 'rows'} {', '.join(map(str, rows[:_ROWS_NAMED]))}{more}"


def refuse(table: object, problems: Iterable[Problem], mend: str = "") -> None:
    """Raise one error that lists the problems by row, if there are any."""
    if listed := sorted(set(problems)):
        count = "1 problem" if len(listed) == 1 else f"{len(listed)} problems"
        lines = [f"{table} has {count}:", *(f"  {problem}" for problem in listed), mend]
        raise FedmedError("\n".join(lines).rstrip(), ErrorCode.COHORT)
