"""The patient table: its rows joined into patients, with every fault that needs no study to see."""

import difflib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from fedmed.cohort.cells import fold, is_missing, meaning
from fedmed.cohort.imaging.roi import RoiSource
from fedmed.cohort.paths import PathFinder, originals
from fedmed.cohort.problems import Problem, name_rows
from fedmed.cohort.sheet import Line, Sheet, read_sheet
from fedmed.cohort.values import BOX_COLUMNS, PATIENT_COLUMNS, SOURCE_COLUMNS, Entry, Values
from fedmed.protocol.errors import ErrorCode, FedmedError

_OWN_COLUMNS = ("patient_id", *SOURCE_COLUMNS, *PATIENT_COLUMNS)

Row = tuple[int, dict[str, str]]


@dataclass(frozen=True)
class Table:
    values: Values
    sources: dict[str, dict[RoiSource, int]]  # by patient, each ROI and the row that names it
    problems: list[Problem]
    notices: list[tuple[str, str]]  # the patient, or "" for all of them, and the text


def read_table(path: Path, center: str | None = None, *, for_scoring: bool = False) -> Table:
    """The patients in order of id. With `center`, only that centre's.

    `for_scoring` passes over the columns that only a study reads.
    """
    sheet = read_sheet(path)
    _check_header(path, sheet.columns, ["image", *(["center"] if center else [])])
    expected = ("mask", "series", *(() if for_scoring else ("label", "split", "event")))
    reader = _Reader(PathFinder(path.parent), [("", text) for text in _near_misses(sheet.columns, expected)])
    by_patient: dict[str, list[Row]] = defaultdict(list)
    for line in _lines_of(center, sheet) if center else sheet.rows:
        cells = dict(zip(sheet.columns, line[1], strict=False))
        if reader.fits_header(line, sheet.columns, cells.get("patient_id", "")):
            by_patient[cells["patient_id"]].append((line[0], cells))

    columns = tuple(name for name in sheet.columns if name not in ("", "patient_id", *SOURCE_COLUMNS))
    entries = tuple(_entry(name, rows, columns) for name, rows in sorted(by_patient.items()))
    sources = {name: reader.sources(name, rows) for name, rows in sorted(by_patient.items())}
    problems = [*reader.problems, *_respelled_ids(entries), *_shared_images(sources)]
    if not for_scoring:
        problems += [
            e.conflict(name) for e in entries for name in PATIENT_COLUMNS if len(e.typed.get(name, ())) > 1
        ]
    commas = sheet.decimal_commas()
    values = Values(
        columns=columns,
        decimal_commas=tuple(name for name in columns if commas.get(name)),
        unknown_marks=tuple(name for name in columns if name not in commas),
        entries=entries,
    )
    return Table(values, sources, problems, reader.notices)


def shared_between_patients(uses: Iterable[tuple[Hashable, str, int]], what: str) -> Iterator[Problem]:
    """From (thing, patient, row): a problem for each patient whose thing is another patient's too."""
    users: dict[Hashable, dict[str, int]] = defaultdict(dict)
    for thing, patient_id, row in uses:
        users[thing].setdefault(patient_id, row)
    for rows in (rows for rows in users.values() if len(rows) > 1):
        for patient_id, row in rows.items():
            other = next(name for name in rows if name != patient_id)
            yield Problem(
                (row,),
                patient_id,
                f"{what} of patient {other!r} in row {rows[other]}. "
                "Correct the row, or give both rows one patient_id.",
            )


@dataclass
class _Reader:
    paths: PathFinder
    notices: list[tuple[str, str]]
    problems: list[Problem] = field(default_factory=list)

    def fits_header(self, line: Line, columns: list[str], patient_id: str) -> bool:
        number, cells = line
        if len(cells) > len(columns):
            text = "has more cells than the header. Head each column; quote a cell that holds a separator."
        elif not patient_id:
            text = "patient_id is empty. Fill it in on every row, or delete the row."
        else:
            return True
        self.problems.append(Problem((number,), patient_id, text))
        return False

    def sources(self, patient_id: str, rows: list[Row]) -> dict[RoiSource, int]:
        sources: dict[RoiSource, int] = {}
        for number, cells in rows:
            source, faults = self._source({name: cells.get(name, "") for name in SOURCE_COLUMNS})
            self.problems += [Problem((number,), patient_id, fault) for fault in faults]
            if source in sources:
                text = f"{name_rows([sources[source], number])}: the same ROI, counted once."
                self.notices.append((patient_id, text))
            elif source:
                sources[source] = number
        return sources

    def _source(self, cells: dict[str, str]) -> tuple[RoiSource | None, list[str]]:
        given = {name: text for name, text in cells.items() if not is_missing(text)}
        faults = [] if "image" in given else ["image is empty. Give the scan's file or folder."]
        found = {}
        for name in (name for name in ("image", "mask") if name in given):
            try:
                found[name] = self.paths.find(given[name])
            except ValueError as error:
                faults.append(f"{name} {given[name]!r} {error}.")
        box = None
        try:
            box = _box(given)
        except ValueError as error:
            faults.append(str(error))
        if faults:
            return None, faults
        return RoiSource(found["image"], found.get("mask"), given.get("roi"), given.get("series"), box), []


def _lines_of(center: str, sheet: Sheet) -> list[Line]:
    """All rows of the patients whose first named centre this is, since it may stand on only one of them."""
    owners, centers = [], dict[str | int, str]()
    for number, line in sheet.rows:
        cells = dict(zip(sheet.columns, line, strict=False))
        owners.append(owner := cells.get("patient_id") or number)
        if not is_missing(name := cells.get("center", "")):
            centers.setdefault(owner, fold(name))
    return [
        line for line, owner in zip(sheet.rows, owners, strict=True) if centers.get(owner) == fold(center)
    ]


def _entry(patient_id: str, rows: list[Row], columns: tuple[str, ...]) -> Entry:
    typed = {}
    for column in columns:
        texts = [cells[column] for _, cells in rows if cells.get(column)]
        known = [text for text in texts if not is_missing(text)] or texts[:1]
        if known:
            typed[column] = tuple({meaning(text): text for text in known}.values())
    return Entry(id=patient_id, rows=tuple(number for number, _ in rows), typed=typed)


def _box(given: dict[str, str]) -> tuple[int, int, int, int, int | None, int | None] | None:
    corners = {}
    for name in (name for name in BOX_COLUMNS if name in given):
        value = meaning(given[name])
        if isinstance(value, str) or value < 0 or not value.is_integer():
            raise ValueError(f"{name} {given[name]!r} is no voxel index. Give a whole number from 0.")
        corners[name] = int(value)
    if not corners:
        return None
    if "mask" in given:
        raise ValueError("has both a mask and a box. Empty one of them.")
    needed = BOX_COLUMNS if corners.keys() & {"z0", "z1"} else BOX_COLUMNS[:4]
    if lacking := [name for name in needed if name not in corners]:
        raise ValueError(f"the box lacks {', '.join(lacking)}. Fill it in.")
    for axis in "xyz":
        if corners.get(f"{axis}0", 0) > corners.get(f"{axis}1", 0):
            raise ValueError(f"{axis}0 is above {axis}1. Give the box's first and last voxel, not its size.")
    return corners["x0"], corners["y0"], corners["x1"], corners["y1"], corners.get("z0"), corners.get("z1")


def _check_header(path: Path, columns: list[str], required: list[str]) -> None:
    named = [name for name in columns if name]
    if twice := sorted({name for name in named if named.count(name) > 1}):
        raise FedmedError(f"{path} has two columns headed {twice[0]!r}. Rename one.", ErrorCode.COHORT)
    for name in (name for name in required if name not in named):
        raise FedmedError(f"{path} has no {name} column. Add it, or rename one of {named}.", ErrorCode.COHORT)


def _near_misses(columns: list[str], expected: tuple[str, ...]) -> Iterator[str]:
    others = [name for name in columns if name not in _OWN_COLUMNS]
    for name in (name for name in expected if name not in columns):
        starting = [other for other in others if other.startswith(f"{name}_")]
        for near in starting[:1] or difflib.get_close_matches(name, others, n=1, cutoff=0.8):
            yield f"The column {near!r} is not read as {name}. Rename it if it should be."


def _respelled_ids(entries: Iterable[Entry]) -> Iterator[Problem]:
    uses = ((fold(entry.id), entry.id, entry.rows[0]) for entry in entries)
    return shared_between_patients(uses, "patient_id differs only in letter case or spaces from that")


def _shared_images(sources: dict[str, dict[RoiSource, int]]) -> Iterator[Problem]:
    original = originals(source.image for rois in sources.values() for source in rois)
    uses = (
        (
            (original.get(source.image, source.image), source.series if source.image.is_dir() else None),
            name,
            row,
        )
        for name, rois in sources.items()
        for source, row in rois.items()
    )
    return shared_between_patients(uses, "image is the same as that")
