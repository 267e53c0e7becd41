"""Carrying a mask from its own grid to the image's."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedmed.cohort.imaging.grid import Grid, Region, Scan, region_of
from fedmed.cohort.imaging.structures import missed_image, outside_notices
from fedmed.protocol.arrays import Array

# Enough voxels to tell what share of a mask lies outside the image.
SAMPLED_VOXELS = 50_000


@dataclass(frozen=True)
class VoxelMask:
    path: Path
    grid: Grid
    chosen: Array  # (Z, Y, X) bool

    def place(self, scan: Scan) -> Region:
        """An image voxel is chosen when its centre lies in a chosen voxel of the mask."""
        image, corners = scan.grid, self.grid.corners()
        heights = corners @ image.normal
        first, last = np.searchsorted(image.positions, [heights.min() - 1e-3, heights.max() + 1e-3])
        if first == last:
            raise missed_image(self.path, scan)
        reached = np.concatenate([image.in_plane(corners, first), image.in_plane(corners, last - 1)])
        low = np.clip(np.floor(reached.min(axis=0)), 0, image.shape[1:]).astype(int)
        high = np.clip(np.ceil(reached.max(axis=0)) + 1, 0, image.shape[1:]).astype(int)
        offsets = (np.indices(high - low).reshape(2, -1).T + low) @ image.steps[1:]

        chosen = np.zeros((last - first, len(offsets)), bool)
        for plane, origin in zip(chosen, image.origins[first:last], strict=True):
            indices, inside = self.grid.locate(origin + offsets)
            plane[inside] = self.chosen[tuple(indices[inside].T)]
        start = int(first), int(low[0]), int(low[1])
        notices = outside_notices(self._share_outside(image))
        region = region_of(chosen.reshape(last - first, *(high - low)), start, notices)
        if region is None:
            raise missed_image(self.path, scan)
        return region

    def _share_outside(self, image: Grid) -> float:
        flat = np.flatnonzero(self.chosen)
        sample = flat[:: 1 + len(flat) // SAMPLED_VOXELS]
        points = self.grid.points(np.column_stack(np.unravel_index(sample, self.chosen.shape)))
        slices, _ = image.nearest_slices(points)
        located = np.column_stack([points @ image.normal, image.in_plane(points, slices)])
        low = image.positions[0] - image.thickness / 2, -0.5, -0.5
        high = image.positions[-1] + image.thickness / 2, image.rows - 0.5, image.columns - 0.5
        return float(((located + 1e-3 < low) | (located - 1e-3 > high)).any(axis=1).mean())
