"""A CSV or xlsx file as rows of text under the header, wherever the header stands."""

import csv
import io
import unicodedata
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import openpyxl

from fedmed.cohort.cells import column_key, decimal_mark
from fedmed.cohort.xlsx_cells import as_shown, fill_merged
from fedmed.protocol.errors import ErrorCode, FedmedError

MAX_MEGABYTES = 50
MAX_UNZIPPED_MEGABYTES = 200
MAX_ROWS = 100_000
HEADER_WITHIN_ROWS = 50

_SEPARATORS = ",;\t|"
# Zero-width marks come along when text is pasted from a web page or a chat.
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u202a\u202c\u2060\ufeff"))

Line = tuple[int, list[str]]  # a row's number as a spreadsheet shows it, and its cells


@dataclass(frozen=True)
class Sheet:
    columns: list[str]  # as `column_key` spells them; "" for a column without a heading
    rows: list[Line]
    comma_separated: bool = False

    def decimal_commas(self) -> dict[str, bool]:
        """By column, whether a comma is its decimal mark. One that shows none follows most of the table.

        A column is left out where nothing tells.
        """
        marks = Counter(
            (column, mark)
            for _, cells in self.rows
            for column, cell in zip(self.columns, cells, strict=False)
            if (mark := decimal_mark(cell))
        )
        lead = sum(count if mark == "," else -count for (_, mark), count in marks.items())
        # Where the comma is the decimal mark, spreadsheets separate cells by something else.
        usual = dict.fromkeys(self.columns, lead > 0) if lead or self.comma_separated else {}
        return usual | {name: bool(marks[name, ","]) for name, _ in marks}


def read_sheet(path: Path) -> Sheet:
    try:
        if path.stat().st_size > MAX_MEGABYTES << 20:
            raise _refusal(
                path, f"is over the limit of {MAX_MEGABYTES} MB for a table. Is it the right file?"
            )
        if path.suffix.lower() in (".xls", ".ods", ".numbers", ".xlsb"):
            raise _refusal(path, "is in a format that fedmed does not read. Save it as xlsx or CSV.")
        sheet = _read_xlsx(path) if path.suffix.lower() in (".xlsx", ".xlsm") else _read_csv(path)
    except OSError as error:
        raise _refusal(path, f"cannot be read: {error.strerror}. Check the path.") from error
    if sheet is None:
        raise _refusal(
            path,
            f"has no header. One of its first {HEADER_WITHIN_ROWS} rows must name the columns, "
            "among them patient_id and image.",
        )
    if not sheet.rows:
        raise _refusal(path, "has no rows under its header. Add one for each patient.")
    return sheet


def _read_csv(path: Path) -> Sheet | None:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise _refusal(path, "is not UTF-8 text. Save it again as 'CSV UTF-8' or as xlsx.") from error
    separator = next((mark for mark in _SEPARATORS if _has_header(text, mark)), None)
    if separator is None:
        return None
    sheet = _under_header(path, _csv_lines(path, text, separator))
    if sheet is None:
        return None
    # A separator may end every row. If it ends only some, their cells have slipped to the right.
    shortest = min((len(cells) for _, cells in sheet.rows), default=0)
    rows = [(number, _trimmed(cells) if len(cells) == shortest else cells) for number, cells in sheet.rows]
    return Sheet(sheet.columns, rows, comma_separated=separator == ",")


def _has_header(text: str, separator: str) -> bool:
    lines = islice(io.StringIO(text), HEADER_WITHIN_ROWS)
    return any(
        "patient_id" in [column_key(cell.strip(' "\n')) for cell in line.split(separator)] for line in lines
    )


def _csv_lines(path: Path, text: str, separator: str) -> Iterator[Line]:
    # Strict, because an unclosed quotation mark would otherwise swallow the rows below it.
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    number = 0
    try:
        for number, cells in enumerate(reader, 1):
            yield number, cells
    except csv.Error as error:
        raise _refusal(
            path, f"cannot be read from row {number + 1} on ({error}). Check that row's quotation marks."
        ) from error


def _read_xlsx(path: Path) -> Sheet | None:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNZIPPED_MEGABYTES << 20:
                raise _refusal(
                    path,
                    f"unzips to over {MAX_UNZIPPED_MEGABYTES} MB. Save the patients' sheet alone as CSV.",
                )
        with (
            # openpyxl warns of each style and extension that it leaves out.
            warnings.catch_warnings(action="ignore"),
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as values,
            closing(openpyxl.load_workbook(path, read_only=True)) as formulas,
        ):
            sheets = {
                page.title: sheet
                for page in values.worksheets
                if page.sheet_state == "visible" and (sheet := _xlsx_sheet(path, page, formulas[page.title]))
            }
    except (zipfile.BadZipFile, KeyError, ValueError, ParseError) as error:
        raise _refusal(path, "is damaged, has a password, or is no xlsx workbook. Save it again.") from error
    filled = [title for title, sheet in sheets.items() if sheet.rows]
    if len(filled) > 1:
        raise _refusal(path, f"has patients on the sheets {filled}. Join them, or hide all but one.")
    return sheets[filled[0]] if filled else next(iter(sheets.values()), None)


def _xlsx_lines(path: Path, values: Any, formulas: Any) -> Iterator[Line]:
    # Some programs record a sheet's extent wrongly, which would cut off rows in silence.
    values.reset_dimensions()
    formulas.reset_dimensions()
    for number, (cells, written) in enumerate(zip(values.iter_rows(), formulas.iter_rows(), strict=True), 1):
        for cell, source in zip(cells, written, strict=True):
            if source.data_type == "f" and cell.value is None and cell.data_type == "n":
                raise _refusal(
                    path,
                    f"has a formula with no stored result in cell {source.coordinate}. "
                    "Open the file in a spreadsheet program and save it.",
                )
        yield number, _trimmed([as_shown(cell).strip() for cell in cells])


def _xlsx_sheet(path: Path, values: Any, formulas: Any) -> Sheet | None:
    sheet = _under_header(path, _xlsx_lines(path, values, formulas))
    if sheet:
        fill_merged(values, sheet.columns, sheet.rows)
    return sheet


def _under_header(path: Path, lines: Iterable[Line]) -> Sheet | None:
    tidy = ((number, [_tidy(cell) for cell in cells]) for number, cells in lines)
    for _, header in islice(tidy, HEADER_WITHIN_ROWS):
        columns = [column_key(cell) for cell in header]
        if "patient_id" in columns:
            break
    else:
        return None
    rows = list(islice((line for line in tidy if any(line[1]) and line[1] != header), MAX_ROWS + 1))
    if len(rows) > MAX_ROWS:
        raise _refusal(path, f"is over the limit of {MAX_ROWS:,} rows. Give one row per scan, not per slice.")
    return Sheet(columns, rows)


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max((end for end, cell in enumerate(cells, 1) if cell), default=0)]


def _tidy(cell: str) -> str:
    return unicodedata.normalize("NFC", cell).translate(_INVISIBLE).strip()


def _refusal(path: Path, rest: str) -> FedmedError:
    return FedmedError(f"{path} {rest}", ErrorCode.COHORT)
