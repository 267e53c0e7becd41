import csv
import zlib

import numpy as np
import SimpleITK as sitk

from fedmed.protocol.study import Study

SPACING = (0.5, 0.8, 2.0)


def make_study(**settings):
    return Study(
        **{"name": "s", "methods": ["fedavg"], "image": {"size": 32, "window": (-1000, 400)}} | settings
    )


def write_volume(path, voxels):
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing(SPACING)
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(image, path)


def write_scan(folder, name, *, hu=100, sides=(4, 8, 6)):
    """A noisy scan with a square lesion of `hu`, `sides` wide on slices 1, 2 and so on. Returns its cells."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    voxels = rng.integers(-900, -700, (len(sides) + 2, 24, 24)).astype(np.int16)
    mask = np.zeros(voxels.shape, np.uint8)
    for z, side in enumerate(sides, 1):
        mask[z, 8 : 8 + side, 6 : 6 + side] = 1
    voxels[mask > 0] = hu
    cells = {"image": f"images/{name}.nii", "mask": f"masks/{name}.nii"}
    write_volume(folder / cells["image"], voxels)
    write_volume(folder / cells["mask"], mask)
    return cells


def write_table(folder, rows, name="table.csv"):
    """A table of these rows. One that names no image gets a scan of its own."""
    rows = [
        row if "image" in row else write_scan(folder, f"scan{number}") | row
        for number, row in enumerate(rows, 2)
    ]
    with (folder / name).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(column for row in rows for column in row)))
        writer.writeheader()
        writer.writerows(rows)
    return folder / name


def patients(count, **columns):
    """Rows for p0, p1 and so on with alternating labels, and each column's values in order."""
    return [
        {"patient_id": f"p{i}", "label": i % 2} | {name: values[i] for name, values in columns.items()}
        for i in range(count)
    ]
