"""PNG and JPEG slices, and PNG masks."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from fedmed.cohort.imaging.roi import RoiSource, read_rois
from support.dicom import Series, ct_values, lesion, write_volume
from support.rois import read, refused


def grey(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def write(path, values, **options):
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(values).save(path, **options)
    return path


def test_a_folder_is_stacked_in_the_order_of_its_numbers(tmp_path):
    values = grey(3, 10, 12)
    for name, plane in zip(("Slice2.PNG", "slice10.png", "slice011.png"), values, strict=True):
        write(tmp_path / name, plane)
    (tmp_path / "Thumbs.db").write_bytes(b"x")
    (tmp_path / "._slice2.png").write_bytes(b"x")
    roi = read(tmp_path)
    assert roi.voxels.dtype == np.uint8 and np.array_equal(roi.voxels, values)
    assert (roi.windowed, roi.kind, roi.notices, roi.roi_voxels) == (True, "whole", (), 360)
    assert np.isnan(roi.spacing_mm).all() and roi.roi_mean == pytest.approx(values.mean())


def test_crops_of_differing_sizes_give_one_roi_each(tmp_path):
    crops = [grey(10, 12), grey(7, 9, seed=1)]
    for index, values in enumerate(crops):
        write(tmp_path / f"{index}.png", values)
    for roi, values in zip(read_rois(RoiSource(tmp_path)), crops, strict=True):
        assert np.array_equal(roi.voxels, values[None])
    assert "one box cannot fit" in refused(tmp_path, box=(0, 0, 1, 1, None, None))


def test_colour_stays_colour_and_grey_joins_it(tmp_path):
    colour, plain = grey(6, 6, 3), grey(6, 6)
    write(tmp_path / "1.png", colour)
    write(tmp_path / "2.png", plain)
    assert np.array_equal(read(tmp_path).voxels, [colour, np.dstack([plain] * 3)])


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA", "P"])
def test_grey_saved_in_another_mode_is_grey(tmp_path, mode):
    Image.fromarray(grey(6, 8)).convert(mode).save(path := tmp_path / "1.png")
    assert np.array_equal(read(path).voxels, grey(6, 8)[None])


def test_a_jpeg_is_turned_as_a_viewer_shows_it(tmp_path):
    ramp = np.tile(np.arange(0, 160, 10, dtype=np.uint8), (8, 1))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    roi = read(write(tmp_path / "1.jpg", ramp, quality=100, exif=exif))
    assert np.abs(roi.voxels[0].astype(int) - np.rot90(ramp, -1)).max() <= 1


def test_a_box_on_a_picture(tmp_path):
    roi = read(write(tmp_path / "1.png", grey(10, 12)), box=(2, 3, 5, 4, None, None))
    assert np.array_equal(roi.voxels[roi.mask], grey(10, 12)[3:5, 2:6].ravel())


@pytest.mark.parametrize("mask_name", ["masks/{}.png", "slices/{}_mask.png"])
def test_masks_pair_with_slices_by_name(tmp_path, mask_name):
    values = grey(8, 20, 24)
    for index in range(8):
        write(tmp_path / f"slices/{index}.png", values[index])
        last = write(tmp_path / mask_name.format(index), lesion()[index] * 255)
    roi = read(tmp_path / "slices", last.parent)
    assert np.array_equal(roi.voxels, values[1:6]) and np.array_equal(roi.mask, lesion()[1:6])
    last.unlink()
    assert "has no mask for 7.png" in refused(tmp_path / "slices", last.parent)


def test_masks_in_colour_or_with_several_labels(tmp_path):
    image, drawn = write(tmp_path / "1.png", grey(20, 24)), lesion()[2]
    red_on_clear = np.dstack([255 + 0 * drawn, 0 * drawn, 0 * drawn, 255 * drawn])
    assert np.array_equal(read(image, write(tmp_path / "m.png", red_on_clear)).mask[0], drawn)
    assert np.array_equal(read(image, write(tmp_path / "m.png", 1 + drawn), roi="2").mask[0], drawn)


def test_a_png_mask_fits_one_ct_slice_only(tmp_path):
    folder, mask = Series().write(tmp_path / "ct"), write(tmp_path / "m.png", lesion()[2])
    [single] = Series(ct_values()[:1]).write(tmp_path / "one").iterdir()
    roi = read(single, mask)
    assert not roi.windowed and roi.roi_mean == pytest.approx(ct_values()[0][lesion()[2] > 0].mean())
    assert "fits only an image of one slice" in refused(folder, mask)


def test_masks_that_cannot_be_used(tmp_path):
    image = write(tmp_path / "1.png", grey(20, 24))
    assert "is empty" in refused(image, write(tmp_path / "m.png", lesion()[0]))
    assert "is 20 x 24 pixels, but its slice is 24 x 20" in refused(
        image, write(tmp_path / "m.png", grey(24, 20))
    )
    assert "Save the mask as PNG" in refused(image, write(tmp_path / "m.jpg", lesion()[2]))
    assert "must be PNG files too" in refused(image, write_volume(tmp_path / "m.nii", lesion()))


def test_pictures_that_cannot_be_used(tmp_path):
    path = tmp_path / "1.png"
    assert "has 16 bits" in refused(write(path, np.full((4, 4), 1024, np.uint16)))
    assert "past the limit" in refused(write(path, np.zeros((1, 5000), np.uint8)))
    path.write_bytes(write(path, grey(40, 40)).read_bytes()[:500])
    assert "cannot be read as PNG or JPEG" in refused(path)
