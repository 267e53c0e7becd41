"""Which files a path stands for, what kind each is, and how large an image may be."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedmed.protocol.errors import ErrorCode, FedmedError

MAX_SIDE = 4096
MAX_SLICES = 5000
MAX_VOXELS = 2**30
MAX_FILES = 50_000

VOLUME_READERS = {
    ".nii": "NiftiImageIO",
    ".nii.gz": "NiftiImageIO",
    ".nrrd": "NrrdImageIO",
    ".mha": "MetaImageIO",
}
PICTURE_ENDINGS = (".png", ".jpg", ".jpeg")


def refusal(path: Path, reason: str) -> FedmedError:
    return FedmedError(f"{path}: {reason}", ErrorCode.COHORT)


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Decoders meet a damaged file with errors of every type; the user needs to hear which file it was."""
    try:
        yield
    except (FedmedError, MemoryError):
        raise
    except PermissionError as error:
        raise refusal(path, "you have no permission to read it.") from error
    except Exception as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[-1].strip().rstrip(".")
        cause = re.sub(r"^ITK ERROR: \w+\(\w+\): ", "", cause)
        raise refusal(path, f"cannot be read as {kind} ({cause}). Export it again.") from error


def check_size(path: Path, slices: int, rows: int, columns: int) -> None:
    if max(rows, columns) > MAX_SIDE or slices > MAX_SLICES or slices * rows * columns > MAX_VOXELS:
        raise refusal(
            path,
            f"{columns} x {rows} x {slices} voxels is past the limit of {MAX_SIDE:,} pixels a side, "
            f"{MAX_SLICES:,} slices and {MAX_VOXELS:,} voxels. Crop it around the lesion.",
        )


def files_under(path: Path) -> list[Path]:
    """The file itself, or all in a folder and its subfolders that are not hidden; none if it is missing."""
    if path.is_file():
        return [path]
    found: list[Path] = []
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        found += [Path(folder, name) for name in names if not name.startswith(".")]
        if len(found) > MAX_FILES:
            raise refusal(path, f"holds more than {MAX_FILES:,} files. Name the folder of one patient.")
    return sorted(file for file in found if file.is_file())


def volume_reader(path: Path) -> str | None:
    """The name of SimpleITK's reader for a NIfTI, NRRD or MHA file."""
    name = path.name.lower()
    return next((reader for ending, reader in VOLUME_READERS.items() if name.endswith(ending)), None)


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in PICTURE_ENDINGS


def is_dicom(path: Path) -> bool:
    """By content, since PACS exports name files freely."""
    with reading(path, "a file"), path.open("rb") as file:
        start = file.read(132)
    # Some planning systems leave out the preamble, and begin with an early element of group 0008.
    return start[128:] == b"DICM" or (start[:2] == b"\x08\x00" and start[3:4] == b"\x00")
