"""The URLs of a photo's images: relative links, or data URLs for a self-contained report."""

import logging
import os
from base64 import b64encode
from pathlib import Path
from urllib.parse import quote

from forgeloc.errors import FileError
from forgeloc.imaging.io import encode_image, read_image
from forgeloc.imaging.masks import read_map
from forgeloc.imaging.transforms import limit_size
from forgeloc.prediction.report.layers import DISPLAY_NAME_TEMPLATES
from forgeloc.prediction.results import Row

log = logging.getLogger(__name__)

MAX_EMBEDDED_FLAGGED_SIZE_PX = 1600
MAX_EMBEDDED_AUTHENTIC_SIZE_PX = 640
_EMBEDDED_JPEG_QUALITY = 85
_IMAGE_KEYS = (*DISPLAY_NAME_TEMPLATES, "map", "source", "exif_thumbnail")
# Noise compresses badly, and is unreadable at the size of an authentic photo.
_FLAGGED_ONLY_KEYS = ("error_level", "noise", "confidence")
_LOSSLESS_KEYS = ("map", "mask", "source", "uncovered")


def encode_data_url(media_type: str, content: bytes) -> str:
    """Return a URL that holds `content`."""
    return f"data:{media_type};base64,{b64encode(content).decode()}"


def _get_image_paths(row: Row) -> dict[str, str]:
    """Return the relative path of each image that the page displays for `row`."""
    paths = {key: row[key] for key in _IMAGE_KEYS if row.get(key)}
    # Rows of format version 1 have no outline, so the page derives one from the mask.
    if row["forged_fraction"] and "outline" not in paths:
        paths["mask"] = row["mask"]
    return paths


def link_images(row: Row) -> dict[str, str]:
    """Return the URL of each image of `row`, relative to the output directory."""
    return {key: "./" + quote(os.fsencode(path)) for key, path in _get_image_paths(row).items()}


def _embed_image(key: str, path: Path, max_size: int) -> str:
    """Return the image as a data URL, downscaled to `max_size` pixels."""
    if key == "outline":
        content = path.read_bytes()
        if not content.startswith(b"<svg "):
            raise FileError(path, "not an outline in SVG format")
        return encode_data_url("image/svg+xml", content)
    if key in _LOSSLESS_KEYS:
        levels = limit_size(read_map(path), max_size)
        return encode_data_url("image/png", encode_image(levels, ".png"))
    pixels = read_image(path)
    if max(pixels.shape[:2]) <= max_size and path.suffix == ".jpg":
        return encode_data_url("image/jpeg", path.read_bytes())  # avoids a second compression
    pixels = limit_size(pixels, max_size)
    return encode_data_url("image/jpeg", encode_image(pixels, ".jpg", _EMBEDDED_JPEG_QUALITY))


def embed_images(row: Row, directory: Path) -> dict[str, str]:
    """Return a data URL for each image of `row`; an unreadable one is logged and omitted.

    Args:
        row: A row of the results in `directory`.
        directory: The output directory. No file outside it is embedded.
    """
    paths, max_size = _get_image_paths(row), MAX_EMBEDDED_FLAGGED_SIZE_PX
    if row["verdict"] == "authentic":
        paths = {key: path for key, path in paths.items() if key not in _FLAGGED_ONLY_KEYS}
        max_size = MAX_EMBEDDED_AUTHENTIC_SIZE_PX
    urls = {}
    for key, relative_path in paths.items():
        path = directory / relative_path
        try:
            # Someone else may have written the directory, and the report is passed on.
            if not path.resolve().is_relative_to(directory.resolve()):
                raise FileError(path, f"outside the output directory {directory}")
            urls[key] = _embed_image(key, path, max_size)
        except (FileError, OSError) as error:
            log.warning("warning: the report omits an image of %s: %s", row["name"], error)
    return urls
