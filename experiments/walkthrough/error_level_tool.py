"""Error level analysis, as an example of a tool that does not use forgeloc.

Usage: error_level_tool.py IMAGE_DIR MAP_DIR
"""

import sys
from pathlib import Path

import cv2
import numpy as np

JPEG_QUALITY = 75
BLUR_SIGMA_PX = 3


def compute_error_map(image: np.ndarray) -> np.ndarray:
    """Return the smoothed change that JPEG compression makes to `image`, scaled to 0-255."""
    _, encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
    compressed = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR), np.float32)
    error = np.abs(image - compressed).mean(2)
    smoothed = cv2.GaussianBlur(error, (0, 0), BLUR_SIGMA_PX)
    return (255 * smoothed / max(smoothed.max(), 1)).astype(np.uint8)


def main() -> None:
    """Write one map for each image, named like the image."""
    image_directory, map_directory = map(Path, sys.argv[1:])
    for image_path in sorted(image_directory.rglob("*.*")):
        map_path = (map_directory / image_path.relative_to(image_directory)).with_suffix(".png")
        map_path.parent.mkdir(parents=True, exist_ok=True)
        image = cv2.imread(str(image_path))
        if image is None:
            sys.exit(f"{image_path}: not a readable image")
        cv2.imwrite(str(map_path), compute_error_map(image))


if __name__ == "__main__":
    main()
