import numpy as np

from forgeloc.imaging.transforms import compute_histogram


def test_compute_histogram_is_exact_beyond_float32_precision():
    assert compute_histogram(np.zeros((4097, 4097), np.uint8))[0] == 4097**2
