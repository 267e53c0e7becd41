"""Images and masks in, ROIs out. `roi.read_rois` is the way in."""
