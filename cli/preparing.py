"""Preparing a cohort, with a bar on a terminal and plain lines in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from fedmed.cli.running import say
from fedmed.cohort.prepare import prepare_cohort
from fedmed.protocol.study import Study

LINE_SECONDS = 10


def prepare(
    table: Path, out: Path, study: Study | None, *, center: str | None = None, skip_bad_rows: bool = False
) -> None:
    label = f"Centre {center}" if center else "Cohort"
    with _progress(label) as progress:
        done = prepare_cohort(
            table, out, study, center=center, skip_bad_rows=skip_bad_rows, progress=progress
        )
    for line in (*done.notices, *(f"Skipped: {problem}" for problem in done.skipped)):
        say(line)
    say(f"{label}: {done.patients} patients are ready in {out} ({done.reused} unchanged).")


@contextmanager
def _progress(label: str) -> Iterator[Callable[[int, int], None]]:
    console, last_line = Console(), time.monotonic()

    def write_line(done: int, total: int) -> None:
        nonlocal last_line
        if time.monotonic() - last_line >= LINE_SECONDS:
            last_line = time.monotonic()
            say(f"{label}: read {done} of {total}.")

    if not console.is_terminal:
        yield write_line
        return
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
    )
    with Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
