"""RTSTRUCT contours, filled on the image's slices."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset

from fedmed.cohort.imaging.files import refusal
from fedmed.cohort.imaging.grid import Region, Scan, region_of
from fedmed.cohort.imaging.structures import choose_structure, missed_image, outside_notices
from fedmed.protocol.arrays import Array

CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
# How far a contour may lie from its slice, as a share of the distance between slices.
OFF_SLICE = 0.25


@dataclass(frozen=True)
class Contours:
    path: Path
    outlines: list[Array]  # each (N, 3) LPS millimetres
    series_uids: frozenset[str]
    frame_of_reference: str

    def place(self, scan: Scan) -> Region:
        """A pixel is chosen when its centre lies in an odd number of outlines, so inner ones are holes."""
        grid = scan.grid
        placed = self._on_slices(scan)
        if not placed:
            raise missed_image(self.path, scan)
        slices = [index for index, _ in placed]
        chosen = np.zeros((max(slices) - min(slices) + 1, grid.rows, grid.columns), bool)
        for index, outline in placed:
            chosen[index - min(slices)] ^= _filled(outline, grid.rows, grid.columns)

        notices = outside_notices(1 - len(placed) / len(self.outlines))
        if any(((outline < -1) | (outline > grid.shape[1:])).any() for _, outline in placed):
            notices += ("A contour runs past the edge of the image and was cut there.",)
        if skipped := len(chosen) - len(set(slices)):
            notices += (f"Slices inside the structure that have no contour stay empty ({skipped}).",)
        region = region_of(chosen, (min(slices), 0, 0), notices)
        if region is None:
            raise missed_image(self.path, scan)
        return region

    def _on_slices(self, scan: Scan) -> list[tuple[int, Array]]:
        """The slice of each outline that the scan reaches, and its (N, 2) rows and columns."""
        grid, placed = scan.grid, []
        tolerance = OFF_SLICE * grid.thickness
        for outline in self.outlines:
            heights = outline @ grid.normal
            if (
                heights.max() < grid.positions[0] - tolerance
                or heights.min() > grid.positions[-1] + tolerance
            ):
                continue
            index = int(np.abs(grid.positions - heights.mean()).argmin())
            if np.abs(heights - grid.positions[index]).max() > tolerance:
                raise refusal(
                    self.path,
                    f"the contour at {heights.mean():.1f} mm lies on no slice of {scan.path}: that slice is "
                    "missing, or it was drawn on another series. Use the whole series that it was drawn on.",
                )
            placed.append((index, grid.in_plane(outline, index)))
        return placed


def _filled(outline: Array, rows: int, columns: int) -> Array:
    """The pixels that have an odd number of the outline's edges to their left."""
    edges = np.stack([outline, np.roll(outline, -1, axis=0)])
    # With every edge pointing down, the two sides of a keyhole's cut cancel exactly.
    upper, lower = np.where((edges[0, :, 0] <= edges[1, :, 0])[:, None], edges, edges[::-1])
    all_rows = np.arange(rows)[:, None]
    row, edge = np.nonzero((upper[:, 0] <= all_rows) & (all_rows < lower[:, 0]))
    (top, start), (bottom, end) = upper[edge].T, lower[edge].T
    crossings = np.ceil(start + (row - top) / (bottom - top) * (end - start))
    switches = np.zeros((rows, columns + 1), bool)
    np.logical_xor.at(switches, (row, np.clip(crossings, 0, columns).astype(int)), True)
    return np.logical_xor.accumulate(switches, axis=1)[:, :columns]


def read_contours(path: Path, dataset: Dataset, wanted: str | None) -> Contours:
    structures = {int(item.ROINumber): item for item in dataset.get("StructureSetROISequence", [])}
    names = {number: str(item.get("ROIName") or "") for number, item in structures.items()}
    number = choose_structure(path, names, wanted)
    outlines = [
        np.array(contour.ContourData, float).reshape(-1, 3)
        for item in dataset.get("ROIContourSequence", [])
        if int(item.ReferencedROINumber) == number
        for contour in item.get("ContourSequence", [])
        if contour.ContourGeometricType in CLOSED
    ]
    if not outlines:
        raise refusal(path, f"the structure '{names[number]}' is empty: it has no closed contour. Draw it.")
    if not all(np.isfinite(outline).all() for outline in outlines):
        raise ValueError("a contour has a point that is not a number")
    series_uids = frozenset(
        str(series.SeriesInstanceUID)
        for frame in dataset.get("ReferencedFrameOfReferenceSequence", [])
        for study in frame.get("RTReferencedStudySequence", [])
        for series in study.get("RTReferencedSeriesSequence", [])
    )
    frame_of_reference = str(structures[number].get("ReferencedFrameOfReferenceUID") or "")
    return Contours(path, outlines, series_uids, frame_of_reference)
