"""Real scans, against the counts and means that their SOURCE.md gives."""

import numpy as np
import pytest
import SimpleITK as sitk

from fedmed.cohort.imaging.roi import RoiSource, read_rois


@pytest.mark.parametrize("image", ["dicom", "nifti/CT_image.nii.gz"])
@pytest.mark.parametrize("mask", ["rtstruct/RS.dcm", "rtstruct", "nifti/CT_mask.nii.gz"])
def test_sarcoma_by_every_route(reference_data, image, mask):
    folder = reference_data / "formats/sts019"
    [roi] = read_rois(RoiSource(folder / image, folder / mask))
    assert (roi.roi_voxels, round(roi.roi_mean, 3)) == (5564, 12.782)
    assert roi.spacing_mm == pytest.approx((0.976562, 0.976562, 3.27), abs=1e-4)
    window = np.s_[15:32, 20:114, 20:116]
    for ours, name in ((roi.voxels, "CT_image"), (roi.mask, "CT_mask")):
        theirs = sitk.GetArrayFromImage(sitk.ReadImage(folder / f"nifti/{name}.nii.gz"))
        assert np.array_equal(ours, theirs[window])
    assert roi.notices == ()


@pytest.mark.parametrize("image", ["dicom", "."])
@pytest.mark.parametrize("mask", ["liver_seg.dcm", "liver_seg.nrrd"])
def test_liver_by_every_route(reference_data, image, mask):
    folder = reference_data / "formats/liver3"
    [roi] = read_rois(RoiSource(folder / image, folder / mask))
    assert (roi.roi_voxels, round(roi.roi_mean, 3)) == (107_098, 37.329)
    assert roi.spacing_mm == pytest.approx((0.810547, 0.810547, 1), abs=1e-4)


def test_lidc_nodules_match_plain_indexing(reference_data):
    for image in sorted((reference_data / "lidc/images").iterdir())[::20]:
        mask = reference_data / "lidc/masks" / image.name
        values, chosen = (sitk.GetArrayFromImage(sitk.ReadImage(path)) for path in (image, mask))
        [roi] = read_rois(RoiSource(image, mask))
        assert np.array_equal(roi.voxels[roi.mask], values[chosen > 0])
        assert roi.notices == ()
