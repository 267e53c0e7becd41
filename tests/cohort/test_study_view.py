import numpy as np
import pytest
from PIL import Image

from fedmed.cohort.prepare import prepare_cohort
from fedmed.cohort.samples import UNKNOWN_LABEL
from fedmed.cohort.study_view import load_samples, read_new_patients
from fedmed.protocol.errors import ErrorCode, FedmedError
from support.tables import make_study, patients, write_scan, write_table, write_volume

WINDOW = {"size": 32, "window": (-1000, 400)}


def load(folder, rows, **settings):
    prepare_cohort(write_table(folder, rows), folder / "cohort")
    return load_samples(folder / "cohort", make_study(**settings))


def test_pixels_are_the_windowed_box_with_its_margin(tmp_path):
    voxels = np.random.default_rng(0).integers(-1200, 600, (5, 50, 50)).astype(np.int16)
    write_volume(tmp_path / "a.nii", voxels)
    box = {"x0": 10, "x1": 37, "y0": 5, "y1": 32, "z0": 2, "z1": 2}
    rows = [{"patient_id": "a", "label": 1, "image": "a.nii"} | box]
    samples = load(tmp_path, rows, image=WINDOW | {"margin": 2, "neighbours": True}).samples
    expected = np.interp(voxels[1:4, 3:35, 8:40], (-1000, 400), (0, 255))
    assert samples.images.shape == (1, 3, 32, 32)
    np.testing.assert_allclose(samples.images[0], expected, atol=0.501)
    np.testing.assert_allclose(samples.roi_size_mm, [[28 * 0.8, 28 * 0.5]], rtol=1e-6)
    np.testing.assert_allclose(samples.spacing_mm, [[0.5, 0.8, 2]], rtol=1e-6)
    assert samples.roi_kinds == ("box",)


def test_the_largest_slices_are_kept_across_a_patients_lesions(tmp_path):
    rows = [
        {"patient_id": "b", "label": 1} | write_scan(tmp_path, "b1", sides=(4, 8, 6)),
        {"patient_id": "a", "label": 0} | write_scan(tmp_path, "a", sides=(3,)),
        {"patient_id": "b"} | write_scan(tmp_path, "b2", sides=(10, 2)),
    ]
    samples = load(tmp_path, rows, image=WINDOW | {"max_slices": 3, "margin": 0}).samples
    assert samples.ids == ("a", "b")
    assert samples.patient_of_slice.tolist() == [0, 1, 1, 1]
    assert (samples.roi_size_mm[:, 1] / 0.5).tolist() == [3, 8, 6, 10]
    assert (samples.images == round(1100 / 1400 * 255)).all()


def test_of_a_boxs_equal_slices_the_middle_ones_are_kept(tmp_path):
    write_volume(tmp_path / "a.nii", np.arange(9, dtype=np.int16)[:, None, None].repeat(9, 1).repeat(9, 2))
    row = {
        "patient_id": "a",
        "label": 1,
        "image": "a.nii",
        "x0": 2,
        "x1": 6,
        "y0": 2,
        "y1": 6,
        "z0": 1,
        "z1": 7,
    }
    samples = load(tmp_path, [row], image={"size": 32, "window": (0, 255), "max_slices": 3}).samples
    assert samples.images[:, 0, 0, 0].tolist() == [3, 4, 5]


def test_pictures_need_no_window_and_grey_joins_colour(tmp_path):
    Image.new("L", (9, 7), 80).save(tmp_path / "grey.png")
    Image.new("RGB", (40, 50), (10, 20, 30)).save(tmp_path / "colour.png")
    samples = load(tmp_path, patients(2, image=["grey.png", "colour.png"]), image={"size": 32}).samples
    assert samples.images.mean(axis=(2, 3)).tolist() == [[80, 80, 80], [10, 20, 30]]
    assert np.isnan(samples.roi_size_mm).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"image": {"size": 32}}, "no window"),
        ({"image": WINDOW | {"margin": 33}}, "margin of 33"),
        ({"outcome": {"negative": "1", "positive": "2"}}, "row 2, patient 'p0': label '0'"),
        ({"outcome": {"horizon": 12}}, "no time or event column"),
    ],
)
def test_a_study_that_does_not_fit_the_cohort(tmp_path, settings, message):
    with pytest.raises(FedmedError, match=message) as refusal:
        load(tmp_path, patients(2), **settings)
    assert refusal.value.code == ErrorCode.COHORT


def test_the_horizon_gives_the_label_and_excludes_the_censored(tmp_path):
    rows = patients(
        7,
        label=[""] * 7,
        time=[10, 24, 25, 24, 23.9, "", 60],
        event=[1, "yes", 1, 0, 0, "", "No"],
        age=range(7),
        split=["Test", *[""] * 5, "train"],
    )
    cohort = load(tmp_path, rows, outcome={"horizon": 24}, clinical={"variables": ["age"]})
    assert cohort.samples.labels.tolist() == [1, 1, 0, 0, 0]
    assert cohort.samples.clinical["age"].tolist() == [0, 1, 2, 3, 6]
    assert cohort.samples.time.tolist() == [10, 24, 25, 24, 60]
    assert cohort.given_split.tolist() == ["test", "", "", "", "train"]
    assert cohort.excluded == {"censored before the horizon": 1, "no follow-up": 1}


def test_variables_are_named_and_typed_as_the_study_says(tmp_path):
    cohort = load(
        tmp_path,
        patients(3, AGE=[50, "n/a", 70], stage=["2.0", "3A", ""], site=["Left", "LEFT", "right"]),
        clinical={"variables": ["Age", "stage", "cea"], "details": {"stage": {"levels": ["3a", "2", "1"]}}},
        analysis={"subgroups": [{"variable": "site"}]},
    )
    clinical = cohort.samples.clinical
    np.testing.assert_array_equal(clinical["Age"], [50, np.nan, 70])
    assert list(clinical["stage"].cat.categories) == ["3a", "2", "1"]
    assert clinical["stage"].cat.codes.tolist() == [1, 0, -1]
    assert clinical["site"].tolist() == ["left", "left", "right"]
    assert clinical["cea"].isna().all()
    assert cohort.missing_variables == ("cea",)


def test_new_patients_match_the_cohort_and_are_warned_of(tmp_path):
    rows = patients(3, age=[50, 500, ""], sex=["f", "M", "other"])
    settings = {"image": WINDOW | {"size": 48, "max_slices": 2, "neighbours": True}}
    through_cohort = load(tmp_path, rows, **settings).samples
    details = {"age": {"range": (18, 110)}, "sex": {"levels": ["F", "M"]}}
    study = make_study(clinical={"variables": ["age", "sex"], "details": details}, **settings)
    table = write_table(tmp_path, [{name: row[name] for name in row if name != "label"} for row in rows])
    before = set(tmp_path.rglob("*"))

    samples, warnings = read_new_patients(table, study.image, study.clinical)
    assert set(tmp_path.rglob("*")) == before
    np.testing.assert_array_equal(samples.images, through_cohort.images)
    np.testing.assert_array_equal(samples.roi_size_mm, through_cohort.roi_size_mm)
    assert (samples.labels == UNKNOWN_LABEL).all()
    assert warnings["p0"] == []
    assert "outside the study's range" in warnings["p1"][0]
    assert "unknown level" in warnings["p2"][0]
    assert "age is missing." in warnings["p2"]


def test_a_new_patient_with_no_readable_image_is_refused(tmp_path):
    study = make_study()
    table = write_table(tmp_path, [*patients(1), {"patient_id": "bad", "image": "table.csv"}])
    with pytest.raises(FedmedError, match="row 3, patient 'bad'"):
        read_new_patients(table, study.image, study.clinical)


def test_new_patients_get_the_tables_notices_and_no_check_of_unused_columns(tmp_path):
    study = make_study()
    unused = {"split": ["train", "test"], "center": "AB", "time": [1, 2], "event": [0, 1], "mask_2": "ab"}
    rows = patients(2, patient_id="aa", **unused)
    table = write_table(tmp_path, [*rows, {"patient_id": "b"}])
    assert read_new_patients(table, study.image, study.clinical)[1] == {"a": [], "b": []}

    lines = table.read_text().replace(",mask,", ",mask_path,").replace("label", "label_1").splitlines()
    table.write_text("\n".join([*lines, lines[-1]]))
    warnings = read_new_patients(table, study.image, study.clinical)[1]
    unread = "The column 'mask_path' is not read as mask. Rename it if it should be."
    assert warnings["a"][0] == unread
    assert warnings["b"][:2] == [unread, "rows 4, 5: the same ROI, counted once."]
