"""PNG and JPEG slices, already windowed, and PNG masks. They have no position in the patient."""

import re
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from fedmed.cohort.imaging.files import check_size, is_picture, reading, refusal
from fedmed.cohort.imaging.grid import Grid, Region, Scan, region_of
from fedmed.cohort.imaging.label_map import choose_label
from fedmed.protocol.arrays import Array

FORMATS = ("PNG", "JPEG")
MASK_SUFFIX = "_mask"


def pictures_at(path: Path, files: list[Path]) -> list[Path]:
    """The picture itself, or those directly in the folder, with slice2 before slice10."""
    found = [file for file in files if is_picture(file) and path in (file, file.parent)]
    return sorted(found, key=_natural_order)


def slices_at(path: Path, files: list[Path]) -> list[Path]:
    """The pictures without any masks that share their folder."""
    found = pictures_at(path, files)
    return found if path.is_file() else [file for file in found if _slice_name(file) == file.stem.casefold()]


def open_pictures(path: Path, files: list[Path]) -> list[Scan]:
    """One scan of all the pictures, or one of each if they differ in size."""
    _check_sizes(path, files)
    planes = [_read_slice(file) for file in files]
    # Viewers often save grey slices as RGB.
    if all(plane.ndim == 2 or (plane == plane[..., :1]).all() for plane in planes):
        planes = [np.atleast_3d(plane)[..., 0] for plane in planes]
    else:
        planes = [np.broadcast_to(np.atleast_3d(plane), (*plane.shape[:2], 3)) for plane in planes]
    if len({plane.shape for plane in planes}) == 1:
        return [_scan(path, np.stack(planes))]
    return [_scan(file, np.array(plane[None])) for file, plane in zip(files, planes, strict=True)]


def pair_masks(mask: Path, masks: list[Path], slices: list[Path]) -> list[Path]:
    """Each slice's mask: the one of the same name, with or without `_mask`."""
    if mask.is_file() and len(slices) == 1:
        return [mask]
    by_name = {_slice_name(file): file for file in masks if file not in slices}
    if lacking := [file for file in slices if file.stem.casefold() not in by_name]:
        raise refusal(
            mask,
            f"has no mask for {lacking[0].name}. Name a folder with a PNG for each slice, "
            f"called {lacking[0].stem}.png or {lacking[0].stem}{MASK_SUFFIX}.png.",
        )
    return [by_name[file.stem.casefold()] for file in slices]


def picture_regions(
    mask: Path, files: list[Path], scans: list[Scan], wanted: str | None
) -> list[Region | None]:
    """Each scan's region, from one mask file for each of their slices; None where nothing is drawn."""
    _check_sizes(mask, files)
    maps = [_read_labels(file) for file in files]
    sizes = [scan.grid.shape[1:] for scan in scans for _ in scan.grid.origins]
    for file, labels, (rows, columns) in zip(files, maps, sizes, strict=True):
        if labels.shape != (rows, columns):
            raise refusal(
                file,
                f"the mask is {labels.shape[1]} x {labels.shape[0]} pixels, but its slice is "
                f"{columns} x {rows}. Save it at the slice's size.",
            )
    label = choose_label(mask, maps, wanted)
    remaining = iter(maps)
    return [region_of(np.stack([next(remaining) == label for _ in scan.grid.origins])) for scan in scans]


def _scan(path: Path, voxels: Array) -> Scan:
    slices, rows, columns = voxels.shape[:3]
    column_step, row_step, slice_step = np.eye(3)
    grid = Grid(np.arange(slices)[:, None] * slice_step, row_step, column_step, rows, columns, 1.0)
    return Scan(path, grid, voxels.__getitem__, windowed=True)


def _check_sizes(path: Path, files: list[Path]) -> None:
    for file in files:
        with reading(file, "PNG or JPEG"), Image.open(file, formats=FORMATS) as picture:
            check_size(path, len(files), picture.height, picture.width)


def _read_slice(file: Path) -> Array:
    with reading(file, "PNG or JPEG"), Image.open(file, formats=FORMATS) as picture:
        if picture.mode.startswith("I"):
            raise refusal(
                file, "has 16 bits, so its window is unknown. Save it windowed in 8 bits, or use the DICOM."
            )
        mode = "L" if picture.mode in ("1", "L", "LA") else "RGB"
        return np.asarray(ImageOps.exif_transpose(picture).convert(mode))


def _read_labels(file: Path) -> Array:
    with reading(file, "PNG"), Image.open(file, formats=FORMATS) as picture:
        if picture.format != "PNG":
            raise refusal(file, "JPEG blurs a mask's edges and values. Save the mask as PNG.")
        upright = ImageOps.exif_transpose(picture)
        if upright.mode not in ("RGB", "RGBA", "LA"):
            return np.asarray(upright).astype(np.int32)
        red, green, blue, alpha = np.moveaxis(np.asarray(upright.convert("RGBA")).astype(np.int32), 2, 0)
    grey = (red == green) & (green == blue)
    return np.where(grey, red, red << 16 | green << 8 | blue) * (alpha > 0)


def _slice_name(file: Path) -> str:
    return file.stem.casefold().removesuffix(MASK_SUFFIX)


def _natural_order(file: Path) -> list[str | int]:
    parts = re.split(r"([0-9]+)", file.stem.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]
