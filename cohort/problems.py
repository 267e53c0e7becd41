"""Faults of a table, gathered so that the user sees them all at once."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fedmed.protocol.errors import ErrorCode, FedmedError

_ROWS_NAMED = 12
_LINES_PER_FAULT = 5


@dataclass(frozen=True)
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


def describe(problems: Iterable[Problem]) -> list[str]:
    """Lines in order of row. A fault that many patients share takes one line, with all its rows."""
    by_text = defaultdict(list)
    for problem in set(problems):
        by_text[problem.text].append(problem)
    lines = []
    for text, alike in by_text.items():
        if len(alike) <= _LINES_PER_FAULT:
            lines += [(problem.rows[0], str(problem)) for problem in alike]
        else:
            rows = sorted(row for problem in alike for row in problem.rows)
            lines.append((rows[0], f"rows {', '.join(map(str, rows))}: {text}"))
    return [line for _, line in sorted(lines)]


def refuse(table: object, problems: Iterable[Problem], mend: str = "") -> None:
    """Raise one error that lists the problems by row, if there are any."""
    if distinct := set(problems):
        count = "1 problem" if len(distinct) == 1 else f"{len(distinct)} problems"
        lines = [f"{table} has {count}:", *(f"  {line}" for line in describe(distinct)), mend]
        raise FedmedError("\n".join(lines).rstrip(), ErrorCode.COHORT)
