"""Tables, images and masks in; ROI slices out."""
