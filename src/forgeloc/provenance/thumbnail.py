"""Compares the embedded EXIF thumbnail with the image."""

import io

import cv2
import numpy as np
from PIL import ExifTags, Image

from forgeloc.imaging.io import encode_image
from forgeloc.provenance.findings import ProvenanceReport
from forgeloc.provenance.image_file import ImageFile, apply_orientation

_MAX_THUMBNAIL_PIXELS = 1_000_000
_COMPARISON_SIZE = 48
_SAMPLING_SIZE = 512
# In grey levels, after equalizing brightness and contrast.
_MAX_DIFFERENCE = 24


def _decode_thumbnail(file: ImageFile) -> np.ndarray | None:
    block = file.header.info.get("exif") if file.header.format else None
    tags = file.exif.get_ifd(ExifTags.IFD.IFD1) if block else {}
    offset, length = tags.get(ExifTags.Base.JpegIFOffset), tags.get(ExifTags.Base.JpegIFByteCount)
    if not (block and offset and length):
        return None
    content = block.removeprefix(b"Exif\0\0")[offset : offset + length]
    thumbnail = Image.open(io.BytesIO(content), formats=["JPEG"])
    if thumbnail.width * thumbnail.height > _MAX_THUMBNAIL_PIXELS:
        raise ValueError(f"the thumbnail exceeds {_MAX_THUMBNAIL_PIXELS} pixels")
    return np.asarray(thumbnail.convert("RGB"))


def _compute_blurred_grey(pixels: np.ndarray) -> np.ndarray:
    """Return a small grey square, blurred to tolerate differences in resampling."""
    stride = max(1, min(pixels.shape[:2]) // _SAMPLING_SIZE)
    grey = cv2.cvtColor(np.ascontiguousarray(pixels[::stride, ::stride]), cv2.COLOR_RGB2GRAY)
    square = cv2.resize(grey, (_COMPARISON_SIZE,) * 2, interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(square.astype(np.float32), (0, 0), 1)


def _remove_padding(thumbnail: np.ndarray, aspect_ratio: float) -> np.ndarray:
    """Remove the uniform bars that fit an image of `aspect_ratio` (W / H) into `thumbnail`."""
    height, width = thumbnail.shape[:2]
    top = max(0, round((height - width / aspect_ratio) / 2))
    left = max(0, round((width - height * aspect_ratio) / 2))
    bar = thumbnail[:top] if top else thumbnail[:, :left]
    content = thumbnail[top : height - top, left : width - left]
    is_padded = bar.size and content.size and np.median(np.abs(bar - np.median(bar))) < 4
    return content if is_padded else thumbnail


def _compute_difference(thumbnail: np.ndarray, image_grey: np.ndarray) -> float:
    """Return the largest local difference, after matching brightness and moderate contrast."""
    grey = _compute_blurred_grey(thumbnail)
    gain = np.clip((image_grey.std() + 1) / (grey.std() + 1), 0.8, 1.25)
    difference = gain * (grey - grey.mean()) - (image_grey - image_grey.mean())
    return float(np.abs(difference)[2:-2, 2:-2].max())  # Padding leaks into the border.


def read_thumbnail(file: ImageFile, report: ProvenanceReport) -> None:
    """Report whether the thumbnail matches, and store it in `report` if it does not."""
    stored_thumbnail = _decode_thumbnail(file)
    if stored_thumbnail is None:
        return
    thumbnail = apply_orientation(stored_thumbnail, file.orientation)
    image_grey = _compute_blurred_grey(file.pixels)
    aspect_ratio = file.pixels.shape[1] / file.pixels.shape[0]
    # Programs rotate an image without its thumbnail, and pad or stretch thumbnails.
    rotations = [np.rot90(thumbnail, turn_count) for turn_count in range(4)]
    candidates = [*rotations, *(_remove_padding(rotation, aspect_ratio) for rotation in rotations)]
    is_different = all(
        _compute_difference(candidate, image_grey) > _MAX_DIFFERENCE for candidate in candidates
    )
    text = f"The embedded thumbnail {'differs from' if is_different else 'matches'} the image."
    report.add_finding("thumbnail", text, "EXIF thumbnail", is_warning=is_different)
    if is_different:
        report.exif_thumbnail = encode_image(np.ascontiguousarray(thumbnail), ".jpg", 90)
