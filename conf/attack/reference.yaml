# For detectors that take a reference: recompression of the input, then changes to the reference.
jpeg: 50
reference_jpeg: 50
reference_shift: 3
reference_resize: 0.7
reference_gamma: 0.8
reference_online: 80  # 5% cropped from each edge, scaled by 0.8, saved at this quality
