"""NIfTI, NRRD and MHA images, label maps and boxes."""

from itertools import permutations, product

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from support.dicom import LESION, ORIGIN, SPACING, ct_values, lesion, volume, write_volume
from support.rois import assert_is_lesion, noticed, read, refused

ORIENTATIONS = ["".join(code) for axes in permutations(["LR", "PA", "SI"]) for code in product(*axes)]
ENDINGS = [".nii", ".nii.gz", ".nrrd", ".mha"]


@pytest.fixture
def image(tmp_path):
    return write_volume(tmp_path / "ct.nii.gz", ct_values())


@pytest.fixture
def path(tmp_path):
    return tmp_path / "mask.nrrd"


@given(*[st.sampled_from(ORIENTATIONS), st.sampled_from(ENDINGS)] * 2)
def test_storage_order_and_format_change_nothing(tmp_path_factory, order, ending, mask_order, mask_ending):
    folder = tmp_path_factory.mktemp("volumes")
    image = write_volume(folder / f"ct{ending}", ct_values(), orientation=order)
    assert_is_lesion(read(image, write_volume(folder / f"m{mask_ending}", lesion(), orientation=mask_order)))


@given(st.integers(0, 10_000))
def test_any_mask_grid_agrees_with_simpleitks_resampling(tmp_path_factory, seed):
    folder, random = tmp_path_factory.mktemp("grids"), np.random.default_rng(seed)
    drawn = volume(
        (random.random((6, 7, 8)) < 0.6).astype(np.uint8),
        origin=ORIGIN + random.uniform(2, 5, 3),
        spacing=random.uniform(0.6, 2.5, 3),
    )
    drawn.SetDirection(sitk.Euler3DTransform((0, 0, 0), *random.uniform(-0.5, 0.5, 3)).GetMatrix())
    sitk.WriteImage(drawn, folder / "m.nrrd")
    resampled = sitk.Resample(drawn, volume(ct_values()), interpolator=sitk.sitkNearestNeighbor)
    numbered = np.arange(ct_values().size, dtype=np.int16).reshape(ct_values().shape)
    roi = read(write_volume(folder / "ct.mha", numbered), folder / "m.nrrd")
    disputed = np.setxor1d(roi.voxels[roi.mask], numbered[sitk.GetArrayFromImage(resampled) > 0])
    # A centre may fall on a face of the mask's voxels, where either answer is right.
    assert len(disputed) <= 1 < roi.roi_voxels


def test_a_cropped_mask(image, path):
    corner = ORIGIN + np.multiply((9, 6, 2), SPACING)
    assert_is_lesion(read(image, write_volume(path, lesion()[LESION], origin=corner, orientation="RAI")))


def test_a_mask_on_a_finer_grid(image, path):
    fine, spacing = np.kron(lesion(), np.ones((2, 2, 2), np.uint8)), np.divide(SPACING, 2)
    roi = read(image, write_volume(path, fine, origin=ORIGIN - spacing / 2, spacing=spacing))
    assert_is_lesion(roi)
    assert roi.notices == ()


def test_the_border_is_32_pixels_and_one_slice(tmp_path):
    values = ct_values((6, 100, 110))
    roi = read(write_volume(tmp_path / "ct.mha", values), box=(40, 10, 44, 12, 2, 3))
    assert np.array_equal(roi.voxels, values[1:5, :45, 8:77])
    assert roi.mask[1:3, 10:13, 32:37].all() and roi.roi_voxels == 2 * 3 * 5


def test_one_of_several_labels(image, path):
    labels = lesion() * 5
    labels[0] = 2
    write_volume(path, labels.astype(np.float32))
    assert_is_lesion(read(image, path, roi="5"))
    assert "holds 2 structures or labels: 2, 5. Name one in `roi`" in refused(image, path)
    assert "Set `roi` to one of: 2, 5" in refused(image, path, roi="1")


@pytest.mark.parametrize("layered", [False, True])
def test_a_slicer_segment_by_name(image, tmp_path, layered):
    organ = np.ones_like(lesion())
    drawn = volume(np.stack([organ, lesion()], axis=-1) if layered else organ + lesion())
    segments = [("Lung", 0, 1), ("Nodule", 1, 1) if layered else ("Nodule", 0, 2)]
    for index, segment in enumerate(segments):
        for field, value in zip(("Name", "Layer", "LabelValue"), segment, strict=True):
            drawn.SetMetaData(f"Segment{index}_{field}", str(value))
    sitk.WriteImage(drawn, path := tmp_path / "Segmentation.seg.nrrd")
    assert_is_lesion(read(image, path, roi="nodule"))
    assert "1 (Lung), 2 (Nodule)" in refused(image, path)


def test_masks_that_cannot_be_used(image, path):
    assert "the mask is empty" in refused(image, write_volume(path, 0 * lesion()))
    assert "not whole numbers" in refused(image, write_volume(path, 0.7 * lesion()))
    for origin in ((300, -20, 100), (-30, -20, 300)):
        assert "lies outside the image" in refused(image, write_volume(path, lesion(), origin=origin))


def test_a_mask_saved_without_its_geometry_is_refused(tmp_path, path):
    image = write_volume(tmp_path / "ct.nii", ct_values(), origin=(0, 0, 0))
    sitk.WriteImage(sitk.GetImageFromArray(lesion()), path)
    assert "saved without its position" in refused(image, path)


@pytest.mark.parametrize("lost", [{"origin": (0, 0, 0)}, {"spacing": (1, 1, 1)}])
def test_a_mask_saved_with_half_its_geometry_is_refused(tmp_path, path, lost):
    near = {"origin": (-2, -3, -4)}
    image = write_volume(tmp_path / "ct.nii", ct_values(), **near)
    assert "saved without its position" in refused(image, write_volume(path, lesion(), **near | lost))


@pytest.mark.parametrize("order", ["LPS", "RAI", "SRP"])
def test_a_true_origin_of_zero_is_accepted(tmp_path, path, order):
    image = write_volume(tmp_path / "ct.nii", ct_values(), origin=(0, 0, 0), orientation=order)
    assert_is_lesion(read(image, write_volume(path, lesion(), origin=(0, 0, 0))))


@pytest.mark.parametrize(("stray", "expected"), [((3, 19, 0), True), ((3, 12, 17), False)])
def test_a_voxel_far_from_the_lesion_is_kept_and_noticed(image, path, stray, expected):
    drawn = lesion()
    drawn[stray] = 1
    roi = read(image, write_volume(path, drawn))
    assert (roi.roi_voxels, noticed(roi, "Erase stray voxels")) == (100, expected)


def test_a_mask_partly_outside_is_noticed(image, path):
    roi = read(image, write_volume(path, np.ones((4, 2, 2), np.uint8), origin=(-30, -20, 98)))
    assert roi.roi_voxels == 12 and noticed(roi, "About 25% of the mask lies outside")


def test_a_box_counts_the_files_columns_and_rows_and_ascending_slices(tmp_path):
    image = write_volume(tmp_path / "ct.nii", ct_values(), orientation="RPI")
    roi = read(image, box=(0, 1, 2, 4, 5, 6))
    assert np.array_equal(roi.voxels[roi.mask], ct_values()[5:7, 1:5, 21:].ravel())
    assert (roi.kind, roi.notices) == ("box", ())


def test_a_box_without_z_runs_through_all_slices(image):
    roi = read(image, box=(0, 0, 1, 1, None, None))
    assert roi.roi_voxels == 4 * 8 and noticed(roi, "all 8 slices")


@pytest.mark.parametrize(
    ("box", "words"),
    [
        ((0, 0, 24, 5, 0, 0), "x1 <= 23"),
        ((0, 6, 4, 5, 0, 0), "y0 = 6 and y1 = 5"),
        ((0, 0, 4, 5, -1, 0), "z0 = -1"),
        ((0, 0, 4, 5, 1, None), "only one of z0 and z1"),
    ],
)
def test_a_box_that_does_not_fit(image, box, words):
    assert words in refused(image, box=box)


def test_with_neither_the_whole_volume_is_the_roi(image):
    roi = read(image)
    assert np.array_equal(roi.voxels, ct_values()) and roi.mask.all()
    assert roi.kind == "whole" and noticed(roi, "the whole volume")


def test_two_and_four_dimensions(tmp_path, path):
    sitk.WriteImage(sitk.GetImageFromArray(ct_values()[0]), flat := tmp_path / "flat.nii")
    assert np.array_equal(read(flat).voxels, ct_values()[:1])
    sitk.WriteImage(sitk.JoinSeries([volume(ct_values())]), timed := tmp_path / "timed.nrrd")
    assert_is_lesion(read(timed, write_volume(path, lesion())))
    sitk.WriteImage(sitk.JoinSeries([volume(ct_values())] * 3), timed)
    assert "holds 3 volumes" in refused(timed)


@pytest.mark.parametrize("name", ["肺 結節.nii.gz", "CT.NII.GZ", "CT.NRRD", "CT.MHA"])
def test_names_in_any_script_or_case(tmp_path, name):
    image = write_volume(tmp_path / f"plain{name.lower()[-7:]}", ct_values()).rename(tmp_path / name)
    assert np.array_equal(read(image).voxels, ct_values())


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("share", [0, 0.02, 0.6])
def test_a_file_cut_short_is_refused(tmp_path, ending, share):
    image = write_volume(tmp_path / f"ct{ending}", ct_values())
    content = image.read_bytes()
    image.write_bytes(content[: int(share * len(content))])
    assert "Export it again" in refused(image)


def test_images_that_are_not_hu(tmp_path):
    image = tmp_path / "ct.nrrd"
    assert noticed(read(write_volume(image, lesion())), "8 bits")
    assert "not numbers" in refused(write_volume(image, np.where(lesion(), np.nan, 0)))
    assert "3 values in each voxel" in refused(write_volume(image, np.zeros((2, 4, 4, 3), np.uint8)))


def test_oversize_is_refused_from_the_header(tmp_path):
    image = tmp_path / "ct.nrrd"
    image.write_text(
        "NRRD0004\ntype: short\ndimension: 3\nsizes: 2048 2048 900\nendian: little\nencoding: raw\n\n"
    )
    assert "2048 x 2048 x 900 voxels is past the limit" in refused(image)


def test_paths_that_hold_no_image(image, tmp_path):
    (archive := tmp_path / "scan.zip").write_bytes(b"PK")
    assert "no such file" in refused(tmp_path / "gone.nii")
    assert "no such file" in refused(image, tmp_path / "gone.nii")
    assert "Unpack or export it" in refused(archive)
    assert "is not a mask" in refused(image, archive)
    assert "NIfTI, NRRD or MHA file itself" in refused(tmp_path)
    assert "both a mask and a box" in refused(image, image, box=(0, 0, 1, 1, 0, 0))
