"""The stratified split into training and test patients, kept so that nobody changes sides."""

from pathlib import Path
from typing import Literal

import numpy as np

from fedmed.cohort.study_view import StudyCohort
from fedmed.protocol.arrays import Array
from fedmed.protocol.base import Record, Split
from fedmed.protocol.errors import ErrorCode, FedmedError
from fedmed.protocol.fingerprint import fingerprint
from fedmed.protocol.stored import DamagedFile, read_record, write_record
from fedmed.protocol.study import Study


class _Sides(Record):
    format: Literal[1] = 1
    # Patients who have left the cohort stay here, in case they come back.
    sides: dict[str, Split] = {}


def choose_test_patients(cohort: StudyCohort, study: Study, repeat: int, center: str, store: Path) -> Array:
    """A (P,) mask of the test patients. `repeat` counts from 1, and `store` is a folder at the hospital."""
    ids, labels = cohort.samples.ids, cohort.samples.labels
    if center in study.external:
        return np.ones(len(ids), bool)
    draw = fingerprint(center, study.split_seed, study.test_fraction, repeat)
    path = store / f"repeat-{repeat}-{draw}.json"
    kept = _read_sides(path)
    sides = dict(kept)
    if repeat == 1:
        given = zip(ids, cohort.given_split, strict=True)
        sides |= {name: "test" if side == "test" else "train" for name, side in given if side}
    for label in np.unique(labels):
        members = [ids[i] for i in np.flatnonzero(labels == label)]
        new = sorted((name for name in members if name not in sides), key=lambda n: fingerprint(draw, n))
        # Each class keeps a training patient.
        wanted = min(int(study.test_fraction * len(members) + 0.5), len(members) - 1)
        lacking = wanted - sum(sides.get(name) == "test" for name in members)
        sides |= {name: "test" if rank < lacking else "train" for rank, name in enumerate(new)}

    test = np.array([sides[name] == "test" for name in ids])
    if test.all():
        raise FedmedError(
            f"Every patient of centre {center} is a test patient. Mark some as train in the table's split "
            "column, or have the study list the centre as external.",
            ErrorCode.COHORT,
        )
    if sides != kept:
        write_record(path, _Sides(sides=sides))
    return test


def _read_sides(path: Path) -> dict[str, Split]:
    try:
        return read_record(_Sides, path).sides if path.exists() else {}
    except DamagedFile as error:
        raise FedmedError(
            f"{error} It records who is a test patient. Restore it from a backup, or delete it to draw anew.",
            ErrorCode.COHORT,
        ) from error
