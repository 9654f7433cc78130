"""Fast downscaling for display and search. Network inputs use `transforms.resize_image`."""

import cv2
import numpy as np


def halve_image(pixels: np.ndarray, min_size: float) -> np.ndarray:
    """Halve repeatedly, while the longer dimension stays at or above `min_size` pixels.

    Area interpolation is about ten times as fast at exactly this ratio. An odd last row or column
    is dropped.
    """
    while max(pixels.shape[:2]) // 2 >= min_size and min(pixels.shape[:2]) > 1:
        height, width = pixels.shape[0] // 2, pixels.shape[1] // 2
        even_pixels = pixels[: 2 * height, : 2 * width]
        pixels = cv2.resize(even_pixels, (width, height), interpolation=cv2.INTER_AREA)
    return pixels
