"""Opening files with Pillow, independently of its process-wide settings."""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import pillow_heif
from PIL import Image, ImageFile

MAX_PIXELS = 200_000_000
# Pillow opens many more formats, some through external programs.
_ALLOWED_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "AVIF", "HEIF", "GIF", "PPM")
_SETTINGS_LOCK = threading.Lock()


def configure_pillow() -> None:
    """Set Pillow's process-wide decompression limit to `MAX_PIXELS` and silence its warning.

    For entry points only. Decoding also works without it, but must then raise the limit
    temporarily, which serializes the decoding of very large images across threads.
    """
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@cache
def _register_heif_plugin() -> None:
    """Register the HEIF plugin with Pillow, on first use rather than at import."""
    pillow_heif.register_heif_opener()


@contextmanager
def override_pillow_settings(pixel_count: int) -> Iterator[None]:
    """Make Pillow accept `pixel_count` pixels and reject truncated files within the block."""
    # Pillow has no per-call settings, and its default rejects images above 179 MP.
    with _SETTINGS_LOCK:
        limit, loads_truncated = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
        if loads_truncated or (limit is not None and limit < pixel_count):
            Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = MAX_PIXELS, False
            try:
                yield
            finally:
                Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = limit, loads_truncated
            return
    yield  # without the lock, so that threads decode in parallel


def check_pixel_count(width: int, height: int) -> None:
    """Raise `Image.DecompressionBombError` for more than `MAX_PIXELS` pixels."""
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError(f"{width}×{height} pixels")


def read_header(data: bytes) -> Image.Image:
    """Open the file `data` without decoding its pixels, and reject more than `MAX_PIXELS`."""
    _register_heif_plugin()
    with override_pillow_settings(MAX_PIXELS):
        image = Image.open(io.BytesIO(data), formats=_ALLOWED_FORMATS)
    check_pixel_count(*image.size)  # Up to twice its limit, Pillow only warns.
    return image
