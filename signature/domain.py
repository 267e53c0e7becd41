"""The kind of images that a model was trained on, and how a new patient's differ from them."""

from typing import Self

import numpy as np
from pydantic import Field

from fedmed.cohort.samples import RoiKind, Samples
from fedmed.protocol.arrays import Array
from fedmed.protocol.base import Record
from fedmed.signature.scaling import FEWEST_PATIENTS, log_roi_size

_DEVIATIONS = 3
_LEAST_FACTOR = 1.5
_ROI_WORDS = {"mask": "a mask", "box": "a box", "whole": "the whole image"}


class Domain(Record):
    roi_kinds: tuple[RoiKind, ...] = Field(max_length=3)
    scans: bool  # whether some images were in HU, with a spacing
    pictures: bool  # whether some were PNG or JPEG
    # The usual range of each length, from the mean and deviation of its logarithm: never a patient's own.
    millimetres: dict[str, tuple[float, float]] = Field(max_length=3)

    @classmethod
    def of(cls, training: Samples) -> Self:
        known = {name: values[np.isfinite(values)] for name, values in _lengths(training).items()}
        pictures = _is_picture(training)
        return cls(
            roi_kinds=tuple(sorted(set(training.roi_kinds))),
            scans=not pictures.all(),
            pictures=bool(pictures.any()),
            millimetres={name: _usual(mm) for name, mm in known.items() if len(mm) >= FEWEST_PATIENTS},
        )

    def misfits(self, samples: Samples) -> list[list[str]]:
        """Each patient's warnings."""
        warnings: list[list[str]] = [[] for _ in samples.ids]
        trained_on = " or ".join(_ROI_WORDS[kind] for kind in self.roi_kinds)
        for own, kind, picture in zip(warnings, samples.roi_kinds, _is_picture(samples), strict=True):
            if kind not in self.roi_kinds:
                own.append(f"The ROI is {_ROI_WORDS[kind]}, but in training it was {trained_on}.")
            if picture and not self.pictures:
                own.append("The image is a PNG or JPEG, but the model was trained on scans in HU.")
            if not picture and not self.scans:
                own.append("The image is a scan in HU, but the model was trained on PNG or JPEG slices.")
        for name, values in _lengths(samples).items():
            low, high = self.millimetres.get(name, (0, np.inf))
            for row in np.flatnonzero((values < low) | (values > high)):
                warnings[row].append(
                    f"The {name} of {values[row]:.3g} mm is outside the usual {low:g} to {high:g} mm."
                )
        return warnings


def _is_picture(samples: Samples) -> Array:
    return np.isnan(samples.spacing_mm[:, 0])


def _lengths(samples: Samples) -> dict[str, Array]:
    return {
        "pixel spacing": samples.spacing_mm[:, :2].mean(1),
        "slice spacing": samples.spacing_mm[:, 2],
        "ROI size": np.exp(log_roi_size(samples)),
    }


def _usual(lengths: Array) -> tuple[float, float]:
    logs = np.log(lengths)
    middle, factor = np.exp(logs.mean()), max(np.exp(_DEVIATIONS * logs.std()), _LEAST_FACTOR)
    return float(f"{middle / factor:.2g}"), float(f"{middle * factor:.2g}")
