# Crop 3 rows from the top and 5 columns from the left, then save as JPEG at this quality.
crop_jpeg: 90
