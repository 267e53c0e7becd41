"""Masks in NIfTI, NRRD and MHA files, 3D Slicer's named and layered segmentations among them."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedmed.cohort.imaging.files import reading, refusal
from fedmed.cohort.imaging.grid import SAME_DIRECTION, TILT_DEGREES, Grid, Region, Scan, bounds
from fedmed.cohort.imaging.structures import choose_structure, empty_mask
from fedmed.cohort.imaging.volume_file import VolumeFile
from fedmed.cohort.imaging.voxel_mask import VoxelMask
from fedmed.protocol.arrays import Array

EXPORT_TOGETHER = "Export the mask as RTSTRUCT or DICOM SEG, or save image and mask together from the viewer."


@dataclass(frozen=True)
class LabelMap:
    mask: VoxelMask
    whole_grid: Grid
    has_origin: bool
    series_uids: frozenset[str] = frozenset()
    frame_of_reference: str = ""

    def place(self, scan: Scan) -> Region:
        self._refuse_false_positions(scan.grid)
        return self.mask.place(scan)

    def _refuse_false_positions(self, image: Grid) -> None:
        """Some programs write positions that would put the mask on the image, but in the wrong place."""
        own, path = self.whole_grid, self.mask.path
        same_size = own.shape == image.shape
        drift = np.linalg.norm(own.origins - image.origins, axis=1) if same_size else np.zeros(1)
        astray = drift > image.thickness / 2
        # An origin of 0 and a spacing of 1 are what a program writes when it is given none.
        lost = not self.has_origin or (_has_unit_spacing(own) and not _has_unit_spacing(image))
        if lost and sorted(own.shape) == sorted(image.shape) and not image.coincides_with(own):
            raise refusal(
                path,
                "the mask has the image's size but was saved without its position or spacing. "
                "Save it again with the image's origin, spacing and direction.",
            )
        parallel = np.allclose(own.normal, image.normal, atol=SAME_DIRECTION)
        if parallel and image.tilt_degrees - own.tilt_degrees > TILT_DEGREES:
            raise refusal(
                path,
                f"the scan has a gantry tilt of {image.tilt_degrees:.0f} degrees that the mask's grid "
                f"ignores, so its place on each slice is uncertain. {EXPORT_TOGETHER}",
            )
        uneven = np.ptp(np.diff(image.positions)) > image.thickness / 2 if len(image.origins) > 1 else False
        if uneven and astray.any() and not (astray[0] and astray[-1]):
            raise refusal(
                path,
                "the scan has missing or unevenly spaced slices, which the mask's grid treats as even, "
                f"so its place is uncertain. {EXPORT_TOGETHER}",
            )


def _has_unit_spacing(grid: Grid) -> bool:
    return bool(np.allclose(np.linalg.norm(grid.steps, axis=1), 1))


def read_label_map(path: Path, wanted: str | None) -> LabelMap:
    volume = VolumeFile(path)
    layers = volume.read()
    with reading(path, "a 3D Slicer segmentation"):
        segments = _slicer_segments(volume.fields())
    if segments:
        names = {number: name for number, (name, _, _) in segments.items()}
        _, layer, value = segments[choose_structure(path, names, wanted)]
    elif volume.layers > 1:
        raise refusal(path, f"has {volume.layers} values in each voxel. Export it as a label map.")
    else:
        layer, value = 0, None

    window = bounds(layers[..., layer]) if layer < volume.layers else None
    if window is None:
        raise empty_mask(path)
    labels = layers[..., layer][window]
    chosen = labels == (choose_label(path, [labels], wanted) if value is None else value)
    if not chosen.any():
        raise empty_mask(path)
    return LabelMap(VoxelMask(path, volume.grid.cropped(window), chosen), volume.grid, volume.has_origin)


def choose_label(path: Path, maps: list[Array], wanted: str | None) -> int:
    values = np.unique(np.concatenate([np.unique(labels[labels != 0]) for labels in maps]))
    if not np.isfinite(values).all() or (values != np.round(values)).any():
        raise refusal(path, "holds values that are not whole numbers. Threshold it into a mask of 0 and 1.")
    return choose_structure(path, dict.fromkeys(map(int, values), ""), wanted)


def _slicer_segments(fields: dict[str, str]) -> dict[int, tuple[str, int, int]]:
    """Name, layer and value of each segment, by its value, or by its place when layers repeat values."""
    indices = sorted(int(match[1]) for key in fields if (match := re.fullmatch(r"Segment(\d+)_Name", key)))
    # Slicer before 4.11 wrote neither field, and gave each segment a layer of its own.
    segments = [
        (
            fields[f"Segment{index}_Name"],
            int(fields.get(f"Segment{index}_Layer", index)),
            int(fields.get(f"Segment{index}_LabelValue", 1)),
        )
        for index in indices
    ]
    by_value = {segment[2]: segment for segment in segments}
    return by_value if len(by_value) == len(segments) else dict(enumerate(segments, start=1))
