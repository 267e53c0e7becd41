"""Masks whose parts lie far apart on one slice, so that the crop holds little of the lesion."""

import numpy as np
from scipy import ndimage

from fedmed.protocol.arrays import Array

BOX_RATIO = 3
# The tip of a lesion often falls into a few specks, whose box is large only in proportion.
FEWEST_EXTRA_PIXELS = 8


def scatter_notices(mask: Array) -> tuple[str, ...]:
    """Of a (Z, Y, X) mask."""
    if not any(_is_scattered(plane) for plane in mask):
        return ()
    return (
        f"On a slice, the mask's box is at least {BOX_RATIO} times that of its largest part, and the crop "
        "takes in all of it. Erase stray voxels, and give each lesion its own label and row.",
    )


def _is_scattered(plane: Array) -> bool:
    parts, count = ndimage.label(plane, np.ones((3, 3)))
    if count < 2:
        return False
    largest = np.bincount(parts[parts > 0]).argmax()
    whole, part = (np.ptp(np.argwhere(chosen), axis=0) + 1 for chosen in (plane, parts == largest))
    return bool(whole.prod() >= BOX_RATIO * part.prod() and (whole - part).max() >= FEWEST_EXTRA_PIXELS)
