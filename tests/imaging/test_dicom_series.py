"""The right slices are found in an export, and put in the right order and orientation."""

import shutil

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image
from pydicom import uid
from pydicom.fileset import FileSet

from fedmed.cohort.imaging import files
from fedmed.cohort.imaging.roi import RoiSource, source_files
from support.dicom import (
    KEPT,
    SPACING,
    Series,
    ct_values,
    instance,
    lesion,
    save,
    write_rtstruct,
    write_seg,
    write_volume,
)
from support.rois import assert_is_lesion, noticed, read, refused

CORONAL = (1, 0, 0, 0, 0, -1)
TILTED = (1, 0, 0, 0, np.cos(np.radians(20)), -np.sin(np.radians(20)))


@pytest.fixture
def mask(tmp_path):
    return write_volume(tmp_path / "mask.nii.gz", lesion())


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "ct"


def test_order_comes_from_position_alone(folder, mask):
    roi = read(Series().write(folder), mask)
    assert_is_lesion(roi)
    assert (roi.kind, roi.windowed, roi.notices) == ("mask", False, ())


def test_a_disc_with_a_dicomdir_and_stray_files(folder, mask):
    disc = FileSet()
    for dataset in Series().slices:
        disc.add(dataset)
    disc.write(folder)
    (folder / "README.TXT").write_text("Viewer")
    (folder / "empty").touch()
    (folder / "._IM000000").write_bytes(b"\0\5\26\7")
    Image.new("L", (8, 8)).save(folder / "preview.jpg")
    roi = read(folder, mask)
    assert_is_lesion(roi)
    assert roi.notices == ()


@pytest.mark.parametrize(("flip_rows", "flip_columns"), [(True, True), (True, False), (False, True)])
def test_prone_and_feet_first_scans_are_turned(folder, mask, flip_rows, flip_columns):
    down, across = (-1 if flip else 1 for flip in (flip_rows, flip_columns))
    origin = Series().point(0, 19 * flip_rows, 23 * flip_columns)
    series = Series(ct_values()[:, ::down, ::across], orientation=(across, 0, 0, 0, down, 0), origin=origin)
    assert_is_lesion(read(series.write(folder), mask))


def test_a_coronal_series_is_cut_into_axial_slices(folder):
    series = Series(orientation=CORONAL, travel=(0, 2, 0))
    roi = read(series.write(folder))
    assert np.array_equal(roi.voxels, series.values.transpose(1, 0, 2)[::-1])
    assert roi.spacing_mm == (0.5, 2, 0.75)
    assert noticed(roi, "coronal")


def test_scouts_dose_reports_and_pet_are_dropped_with_a_notice(folder, mask):
    marked = Series(ct_values((1, 30, 30)), number=1)
    marked.slices[0].ImageType = ["ORIGINAL", "PRIMARY", "LOCALIZER"]
    unmarked = Series(ct_values((1, 30, 30)), number=3, orientation=CORONAL)
    screen = Series(ct_values((1, 30, 30)), number=999)
    del screen.slices[0].ImagePositionPatient
    pet = Series(number=4)
    for dataset in pet.slices:
        dataset.Modality = "PT"
    for series in (Series(), marked, unmarked, screen, pet):
        series.write(folder)
    save(instance(uid.XRayRadiationDoseSRStorage, "dose", Modality="SR"), folder / "dose")
    roi = read(folder, mask)
    assert_is_lesion(roi)
    assert roi.notices == (
        "Files that are not CT slices were left out: dose report or other document (1), "
        "image with no position (1), modality PT (8), scout (2).",
    )


def test_a_folder_with_no_ct_says_what_it_holds(folder):
    save(instance(uid.MRImageStorage, "mr", Modality="MR"), folder / "1")
    assert "holds no CT slices, only: modality MR (1)" in refused(folder)


@pytest.fixture
def two_series(folder):
    Series(ct_values(seed=1), number=1, description="Plain").write(folder)
    wanted = Series(number=7, description="Portal Venous")
    wanted.write(folder)
    return wanted


def test_several_series_are_listed(folder, mask, two_series):
    message = refused(folder, mask)
    assert "number 1, 'Plain', 8 slices" in message and two_series.uid in message and "`series`" in message
    assert "has no CT series 'Arterial'" in refused(folder, mask, series="Arterial")


def test_a_series_is_named_by_number_description_or_uid(folder, mask, two_series):
    for name in ("7", "portal venous ", two_series.uid):
        assert_is_lesion(read(folder, mask, series=name))


def test_the_mask_picks_its_series_unless_another_is_named(folder, two_series):
    seg = write_seg(folder / "seg", two_series, {"Lesion": lesion()})
    assert_is_lesion(read(folder, seg))
    contours = write_rtstruct(folder / "rs", two_series, {"GTV": [two_series.rectangle(3, (6, 11), (9, 16))]})
    assert np.array_equal(read(folder, contours).voxels, ct_values()[2:5])
    other = read(folder, seg, series="Plain")
    assert np.array_equal(other.voxels, ct_values(seed=1)[KEPT])
    assert noticed(other, "drawn on another series")


def test_a_slice_of_another_size_in_the_series_is_refused(folder):
    series = Series()
    series.slices[3].PixelSpacing = [0.6, 0.6]
    assert "differ in size, pixel spacing or orientation" in refused(series.write(folder))


@pytest.mark.parametrize("lost", [1, 2, 3, 5])
def test_a_missing_slice_at_the_roi_is_refused(folder, mask, lost):
    series = Series()
    del series.slices[lost]
    assert f"none between {98 + 2 * lost}.0 and {102 + 2 * lost}.0 mm" in refused(series.write(folder), mask)


def test_a_missing_slice_elsewhere_is_noticed(folder, mask):
    series = Series()
    del series.slices[6]
    roi = read(series.write(folder), mask)
    assert_is_lesion(roi)
    assert noticed(roi, "missing or unevenly spaced")


def test_a_mask_that_evened_out_a_gap_is_refused(folder, tmp_path):
    series = Series(ct_values((12, 20, 24)))
    del series.slices[9:11]
    evened = write_volume(tmp_path / "m.nrrd", lesion((10, 20, 24)), spacing=(*SPACING[:2], 22 / 9))
    assert "treats as even" in refused(series.write(folder), evened)


def test_a_second_copy_of_the_export_is_dropped(folder, mask):
    shutil.copytree(Series().write(folder / "first"), folder / "second")
    roi = read(folder, mask)
    assert_is_lesion(roi)
    assert noticed(roi, "copies of slices were left out (8)")


def test_two_phases_in_one_series_are_refused(folder, mask):
    Series().write(folder / "early")
    Series(ct_values(seed=1)).write(folder / "late")
    assert "a slice is repeated" in refused(folder, mask)


def test_masks_follow_a_tilted_gantry(folder, tmp_path):
    series = Series(orientation=TILTED)
    series.write(folder)
    block = np.zeros_like(lesion())
    block[2:5, 6:11, 9:16] = 1
    outlines = [series.rectangle(index, (6, 11), (9, 16)) for index in (2, 3, 4)]
    for drawn in (
        write_rtstruct(tmp_path / "rs", series, {"GTV": outlines}),
        write_seg(tmp_path / "seg", series, {"GTV": block}),
    ):
        roi = read(folder, drawn)
        assert np.array_equal(roi.mask, block[KEPT]) and np.array_equal(roi.voxels, series.values[KEPT])
        assert roi.spacing_mm[2] == pytest.approx(2 * np.cos(np.radians(20)), abs=1e-4)
        assert roi.notices == ("The gantry was tilted by 20 degrees; slices stay as acquired.",)


def test_a_mask_that_ignored_the_tilt_is_refused(folder, tmp_path):
    Series(orientation=TILTED).write(folder)
    # SimpleITK stacks tilted slices squarely.
    square = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    drawn = sitk.GetImageFromArray(lesion())
    drawn.CopyInformation(square)
    sitk.WriteImage(drawn, tmp_path / "m.nrrd")
    assert "gantry tilt of 20 degrees" in refused(folder, tmp_path / "m.nrrd")


def test_source_files_are_the_slices_and_the_mask(folder, mask):
    Series().write(folder / "deep")
    (folder / ".DS_Store").touch()
    assert source_files(RoiSource(folder, mask)) == sorted([*(folder / "deep").iterdir(), mask])


def test_a_folder_of_too_many_files_is_refused(folder, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILES", 5)
    assert "more than 5 files" in refused(Series().write(folder))
