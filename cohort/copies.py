"""One scan under two patients, where only the images themselves show it."""

from collections.abc import Mapping, Sequence

from fedmed.cohort.problems import Problem
from fedmed.cohort.store import StoredRoi
from fedmed.cohort.table import shared_between_patients

Rois = Mapping[str, Sequence[StoredRoi]]  # by patient


def copied_scans(rois: Rois) -> list[Problem]:
    uses = ((roi.summary.digest, name, roi.row) for name, own in rois.items() for roi in own)
    same_voxels = list(shared_between_patients(uses, "image has the same voxels as that"))
    named = {problem.rows for problem in same_voxels}
    return [*same_voxels, *(problem for problem in shared_series(rois) if problem.rows not in named)]


def shared_series(rois: Rois) -> list[Problem]:
    uses = (
        (roi.summary.series, name, roi.row) for name, own in rois.items() for roi in own if roi.summary.series
    )
    return list(shared_between_patients(uses, "image is the same DICOM series as that"))
