"""A faster route to the pixels of `read_image` for the most common kind of JPEG file.

OpenCV and Pillow both decode with libjpeg-turbo, but OpenCV writes directly into the array and
holds the GIL for less time. Every file that needs more than decoding goes through `read_image`.
"""

from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags

from forgeloc.imaging.io import read_image
from forgeloc.imaging.jpeg import parse_jpeg
from forgeloc.imaging.metadata import read_exif_tags


def _decode_baseline_jpeg(data: bytes) -> np.ndarray | None:
    """Decode a complete, upright, single-scan colour JPEG; return None for any other JPEG."""
    jpeg = parse_jpeg(data)
    if jpeg.scan_count > 1 or jpeg.is_arithmetic or not jpeg.has_end_marker:
        return None
    header = jpeg.open_header()
    tags = read_exif_tags(header) if jpeg.metadata else {}
    if header.mode != "RGB" or tags.get(ExifTags.Base.Orientation, 1) != 1:
        return None
    pixels = cv2.imdecode(np.frombuffer(jpeg.encode(), np.uint8), cv2.IMREAD_COLOR_RGB)
    # libjpeg fills a truncated scan with mid-grey.
    is_complete = pixels is not None and not set(pixels[-1, -1].tolist()) <= {127, 128}
    return pixels if is_complete else None


def read_image_with_opencv(path: Path) -> np.ndarray:
    """Return the result of `read_image` for `path`, through OpenCV if it is a baseline JPEG."""
    pixels = None
    if path.suffix.lower() in (".jpg", ".jpeg") and path.is_file():
        # The parsers raise many classes for a damaged file; `read_image` then reports the cause.
        with suppress(Exception):
            data = path.read_bytes()
            pixels = _decode_baseline_jpeg(data) if data.startswith(b"\xff\xd8") else None
    return read_image(path) if pixels is None else pixels
