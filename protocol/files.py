"""Atomic writing, and CSV in which text stays text."""

import csv
import io
import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from fedmed.protocol.buffers import Buffer
from fedmed.protocol.direct_writing import write_parts
from fedmed.protocol.errors import ErrorCode, FedmedError

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_atomically(path: Path, content: bytes | str | Sequence[Buffer], *, private: bool = False) -> None:
    """Replace `path` whole or not at all. A private file is readable by its owner alone."""
    whole = content.encode() if isinstance(content, str) else content
    with replacing(path, private=private) as file:
        write_parts(file, [whole] if isinstance(whole, bytes) else whole)


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """Give a new file, which takes the place of `path` once it is whole and on the disk."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        mode = 0o600 if private else 0o666
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            try:
                yield file
                file.flush()
                os.fsync(file.fileno())
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
    except OSError as error:
        raise write_error(path, error) from error


def remove_partial_files(folder: Path) -> None:
    """Remove what a killed program was writing. Nothing else may be writing in `folder`."""
    for path in folder.glob(".*.partial"):
        path.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """Without this, a power cut can bring back the whole file that was there before a write."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise write_error(folder, error) from error


def append_line(path: Path, line: str) -> None:
    """Add a line to a log. One that a crash or a full disk cut short is ended first."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as file:
            file.seek(max(file.tell() - 1, 0))
            start = b"" if file.read(1) in (b"", b"\n") else b"\n"
            file.write(start + line.encode() + b"\n")
    except OSError as error:
        raise write_error(path, error) from error


def write_error(path: Path, error: OSError) -> FedmedError:
    return FedmedError(
        f"Cannot write {path}: {error.strerror}. Free some space or fix the folder's permissions, "
        "then run the same command again; finished work is kept.",
        ErrorCode.DISK,
    )


def spreadsheet_cell(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write UTF-8 CSV atomically. Floats keep full precision, and None is an empty cell."""
    text = io.StringIO()
    writer = csv.writer(text)
    for row in (header, *rows):
        writer.writerow([spreadsheet_cell(value) for value in row])
    write_atomically(path, text.getvalue())
