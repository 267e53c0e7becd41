"""Faults that show only between patients or centres, and going on without their patients."""

import shutil

import pytest

from fedmed.cli.preparing import prepare_centers
from fedmed.cohort.prepare import prepare_cohort, survey_centers
from fedmed.cohort.study_view import SKIPPED, load_samples
from fedmed.protocol.errors import FedmedError
from support.dicom import Series, ct_values
from support.tables import make_study, patients, write_table

STUDY = make_study()


def boxed(patient_id, image, corner, **cells):
    box = {"x0": corner, "x1": corner + 5, "y0": corner, "y1": corner + 5, "z0": 1, "z1": 1}
    return {"patient_id": patient_id, "image": image, "label": 1} | box | cells


@pytest.fixture
def series(tmp_path):
    written = Series(ct_values((3, 90, 90)))
    shutil.copytree(written.write(tmp_path / "scan"), tmp_path / "copy")
    return written


def simulate(folder, rows, skip_bad_rows=True):
    """By centre, its patients and its exclusions."""
    table = write_table(folder, rows)
    survey = survey_centers(table, STUDY, skip_bad_rows=skip_bad_rows)
    cohorts = {center: folder / "centers" / center for center in survey.centers}
    prepare_centers(table, cohorts, STUDY, survey, skip_bad_rows=skip_bad_rows)
    loaded = {center: load_samples(cohort, STUDY) for center, cohort in cohorts.items()}
    return {center: (cohort.samples.ids, cohort.excluded) for center, cohort in loaded.items()}


@pytest.mark.parametrize("second", [{"image": "copy"}, {"series": "2"}])
def test_one_series_under_two_patients(tmp_path, series, second):
    table = write_table(tmp_path, [boxed("a", "scan", 40), boxed("b", "scan", 41) | second])
    with pytest.raises(FedmedError, match="'b': image is the same DICOM series as that of patient 'a'"):
        prepare_cohort(table, tmp_path / "out")


def test_one_patients_rows_may_share_a_series_whose_uid_is_not_kept(tmp_path, series):
    Series(ct_values(seed=1), number=3).write(tmp_path / "other")
    rows = [boxed("a", "scan", 40), boxed("a", "copy", 41), boxed("b", "other", 4), *patients(2)]
    assert prepare_cohort(write_table(tmp_path, rows), tmp_path / "out").patients == 4
    assert not any(series.uid.encode() in path.read_bytes() for path in (tmp_path / "out").rglob("*.*"))


def test_one_series_under_two_centres(tmp_path, series):
    rows = [*patients(2, center="AB"), boxed("a", "scan", 40, center="A"), boxed("b", "copy", 41, center="B")]
    with pytest.raises(FedmedError, match="the same DICOM series"):
        simulate(tmp_path, rows, skip_bad_rows=False)
    assert simulate(tmp_path, rows) == {"A": (("p0",), {SKIPPED: 1}), "B": (("p1",), {SKIPPED: 1})}


def test_a_simulation_skips_every_kind_of_fault_and_counts_each_patient_once(tmp_path, capsys):
    rows = patients(10, center=["A", "B", "A", "B", "A", "A", "B", "", "../C", "D"])
    rows[2] |= {"image": "nowhere.nii", "label": "7"}
    rows[3] |= {"image": "images/scan6.nii"}  # that of p4, at the other centre
    rows[9] |= {"split": "both"}
    rows += [{"patient_id": "p5", "center": "B"}, {"patient_id": "", "center": "A"}]
    assert simulate(tmp_path, rows) == {"A": (("p0",), {SKIPPED: 3}), "B": (("p1", "p6"), {SKIPPED: 1})}
    said = capsys.readouterr()
    assert all(f"no centre: row {row}" in said.out + said.err for row in (9, 10, 11, 13))


def test_a_centre_may_stand_on_one_of_a_patients_rows(tmp_path):
    rows = [*patients(2, center="AB"), {"patient_id": "p0"}]
    assert simulate(tmp_path, rows, skip_bad_rows=False) == {"A": (("p0",), {}), "B": (("p1",), {})}
