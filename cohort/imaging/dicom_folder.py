"""Finding the wanted CT series among all that a PACS export holds."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset

from fedmed.cohort.imaging.dicom_frames import Frame, frame_count, frames_of, read_dicom
from fedmed.cohort.imaging.files import check_size, reading, refusal
from fedmed.cohort.imaging.grid import upward_normal

SCOUT = "scout"
# A scout has a frontal and a lateral view at most.
MOST_SCOUT_VIEWS = 2


@dataclass
class Series:
    uid: str
    number: str
    description: str
    scanner: str
    frame_of_reference: str
    frames: list[Frame] = field(default_factory=list)

    def __str__(self) -> str:
        return f"number {self.number or '?'}, '{self.description}', {len(self.frames)} slices, UID {self.uid}"


def find_series(
    folder: Path, files: list[Path], wanted: str | None, drawn_on: frozenset[str]
) -> tuple[Series, list[str]]:
    """The series that `wanted` names, else the mask's, else the only one; and notices on the rest."""
    found, dropped = _sort_files(files)
    summary = ", ".join(f"{kind} ({count})" for kind, count in sorted(dropped.items()))
    if not found:
        only = f", only: {summary}" if summary else ""
        raise refusal(folder, f"holds no CT slices{only}. Name the folder of the axial CT series.")
    notices = [f"Files that are not CT slices were left out: {summary}."] if dropped else []

    if wanted is not None:
        matches = [series for series in found if _is_named(series, wanted)]
        if not matches:
            raise refusal(folder, f"has no CT series '{wanted}'. Set `series` to one of: {_listed(found)}.")
    else:
        matches = found
    matches = [series for series in matches if series.uid in drawn_on] or matches
    if len(matches) > 1:
        raise refusal(
            folder,
            f"holds {len(matches)} CT series. Put the number, description or UID of one in `series`: "
            f"{_listed(matches)}.",
        )
    if len(found) > 1 and wanted is None:
        notices.append(f"Of {len(found)} CT series, the one that the mask was drawn on was taken.")
    return matches[0], notices


def _sort_files(files: list[Path]) -> tuple[list[Series], Counter[str]]:
    found: dict[str, Series] = {}
    dropped: Counter[str] = Counter()
    for path in files:
        with reading(path, "DICOM"):
            header = read_dicom(path, pixels=False)
            if "DirectoryRecordSequence" in header:
                continue
            if kind := _other_than_ct(header):
                dropped[kind] += 1
                continue
            check_size(path, frame_count(header), header.Rows, header.Columns)
            frames = frames_of(path, header)
            if not frames:
                dropped["image with no position"] += 1
                continue
            uid = str(header.get("SeriesInstanceUID", ""))
            if uid not in found:
                found[uid] = _series_of(uid, header)
            found[uid].frames += frames
    _drop_unmarked_scouts(list(found.values()), dropped)
    return [series for series in found.values() if series.frames], dropped


def _other_than_ct(header: Dataset) -> str | None:
    modality, image_type = header.get("Modality"), header.get("ImageType") or ()
    if modality == "SR" or "SCREEN SAVE" in image_type or "DOSE_INFO" in image_type:
        return "dose report or other document"
    if modality != "CT":
        return f"modality {modality}" if modality else "damaged or unknown file"
    if "LOCALIZER" in image_type:
        return SCOUT
    if not header.get("Rows"):
        return "file with no image"
    return "colour image" if header.get("SamplesPerPixel", 1) != 1 else None


def _drop_unmarked_scouts(found: list[Series], dropped: Counter[str]) -> None:
    """Anonymisers may blank the image type. One or two upright images beside axial slices are scouts."""
    axial = [[frame for frame in series.frames if _is_axial(frame)] for series in found]
    if not any(axial):
        return
    for series, kept in zip(found, axial, strict=True):
        if 0 < (upright := len(series.frames) - len(kept)) <= MOST_SCOUT_VIEWS:
            dropped[SCOUT] += upright
            series.frames = kept


def _is_axial(frame: Frame) -> bool:
    return bool(np.abs(upward_normal(*frame.plane.steps)).argmax() == 2)


def _series_of(uid: str, header: Dataset) -> Series:
    number = header.get("SeriesNumber")
    maker_and_model = (header.get(keyword) for keyword in ("Manufacturer", "ManufacturerModelName"))
    return Series(
        uid=uid,
        number="" if number is None else str(int(number)),
        description=str(header.get("SeriesDescription") or "").strip(),
        scanner=" ".join(str(part).strip() for part in maker_and_model if part),
        frame_of_reference=str(header.get("FrameOfReferenceUID") or ""),
    )


def _is_named(series: Series, wanted: str) -> bool:
    names = series.uid, series.number, f"{series.number}.0", series.description.casefold()
    return wanted.strip().casefold() in names


def _listed(found: list[Series]) -> str:
    return "; ".join(map(str, sorted(found, key=lambda series: (int(series.number or 0), series.uid))))
