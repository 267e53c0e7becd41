"""NIfTI, NRRD and MHA files."""

import gzip
import os
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from fedmed.cohort.imaging.files import check_size, reading, refusal, volume_reader
from fedmed.cohort.imaging.grid import Grid, Scan, Window, upward_normal
from fedmed.protocol.arrays import Array

KIND = "NIfTI, NRRD or MHA"


class VolumeFile:
    """A file's header, with its slices put in ascending order."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.reader = sitk.ImageFileReader()
        self.reader.SetImageIO(volume_reader(path))
        self.reader.SetFileName(str(path))
        with reading(path, KIND):
            self.reader.ReadImageInformation()
        size = self.reader.GetSize()
        if np.prod(size[3:]) > 1:
            raise refusal(path, f"holds {np.prod(size[3:])} volumes. Save the one to be used on its own.")
        columns, rows, slices = (*size, 1)[:3]
        self.layers: int = self.reader.GetNumberOfComponents()
        check_size(path, slices * self.layers, rows, columns)

        used = min(len(size), 3)
        steps, origin = np.eye(3), np.zeros(3)
        direction = np.reshape(self.reader.GetDirection(), (len(size), len(size)))
        steps[:used, :used] = (direction * self.reader.GetSpacing()).T[:used, :used]
        origin[:used] = self.reader.GetOrigin()[:used]
        rise = float(steps[2] @ upward_normal(steps[0], steps[1]))
        self.order = 1 if rise > 0 else -1
        origins = origin + np.arange(slices)[:: self.order, None] * steps[2]
        self.grid = Grid(origins, steps[1], steps[0], rows, columns, abs(rise))
        self.has_origin = bool(origin.any())

    def fields(self) -> dict[str, str]:
        return {key: self.reader.GetMetaData(key) for key in self.reader.GetMetaDataKeys()}

    def read(self, slices: slice = slice(None)) -> Array:
        """(Z, Y, X, layers) values of a run of slices."""
        stored = range(self.grid.shape[0])[:: self.order][slices]
        dimensions = self.reader.GetDimension()
        self.reader.SetExtractIndex([0, 0, min(stored), 0, 0][:dimensions])
        self.reader.SetExtractSize([self.grid.columns, self.grid.rows, len(stored), 1, 1][:dimensions])
        with reading(self.path, KIND):
            if self.reader.GetImageIO() == "NiftiImageIO":
                self._check_complete()
            values = sitk.GetArrayFromImage(self.reader.Execute())
        return values.reshape(len(stored), self.grid.rows, self.grid.columns, self.layers)[:: self.order]

    def _check_complete(self) -> None:
        """ITK fills what is missing from a NIfTI file with zeros, which would pass for water."""
        header = self.fields()
        voxel_bytes = np.prod(self.grid.shape) * int(header["bitpix"]) // 8
        with gzip.open(self.path) if self.path.suffix.lower() == ".gz" else self.path.open("rb") as file:
            if file.seek(0, os.SEEK_END) < float(header["vox_offset"]) + voxel_bytes:
                raise refusal(self.path, "is cut short. Export it again.")


def open_volume(path: Path) -> Scan:
    volume = VolumeFile(path)
    if volume.layers > 1:
        raise refusal(path, f"has {volume.layers} values in each voxel, where CT has one. Export it in HU.")
    notices: tuple[str, ...] = ()
    if volume.reader.GetPixelID() == sitk.sitkUInt8:
        notices = ("The image has 8 bits, too few for HU: check that it is neither windowed nor a mask.",)

    def read(window: Window) -> Array:
        return volume.read(window[0])[:, window[1], window[2], 0]

    return Scan(path, volume.grid, read, notices=notices)
