"""The few metadata fields that decoding and the reliability checks need."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

# Transforms from stored to display orientation, for EXIF orientations 2 to 8 in order.
EXIF_TRANSFORMS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mirror": np.fliplr,
    "rotate_180": lambda pixels: np.rot90(pixels, 2),
    "flip": np.flipud,
    "transpose": lambda pixels: pixels.swapaxes(0, 1),
    "rotate_right": lambda pixels: np.rot90(pixels, -1),
    "transverse": lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    "rotate_left": np.rot90,
}
_EXIF_TAGS = [ExifTags.Base[name] for name in ("Orientation", "Make", "Model", "Software")]
_MAX_EXIF_TEXT_LENGTH = 200
# The mean step of the standard luminance table (ITU T.81, Annex K), which is libjpeg's quality 50.
_MEAN_QUANTIZATION_STEP_AT_QUALITY_50 = 57.625


class Provenance(NamedTuple):
    """Metadata on the origin of an image file. All of it can be falsified or stripped.

    Attributes:
        camera: EXIF make and model.
        software: The program that wrote the file.
        jpeg_quality: Estimated libjpeg quality, 1 to 100.
        bits_per_pixel: File size per pixel; only for lossy formats that store no quality.
        several_frames: Whether the file has frames after the first, which are not read.
    """

    camera: str | None = None
    software: str | None = None
    jpeg_quality: int | None = None
    bits_per_pixel: float | None = None
    several_frames: bool = False

    def to_dict(self) -> dict[str, Any]:
        """Return the fields under the keys that `results.jsonl` stores."""
        return {
            "camera": self.camera,
            "software": self.software,
            "jpeg_quality": self.jpeg_quality,
            "bits_per_pixel": self.bits_per_pixel,
            "several_frames": self.several_frames,
        }


def convert_scale_to_quality(scale: float) -> int:
    """Return the libjpeg quality that multiplies the standard quantization table by `scale`."""
    return max(1, round(100 - 50 * scale if scale <= 1 else 50 / scale))


def estimate_jpeg_quality(image: Image.Image) -> int | None:
    """Return the libjpeg quality with an equally coarse luminance table; None if not a JPEG."""
    tables = getattr(image, "quantization", None)
    if not tables:
        return None
    steps = np.array(tables[min(tables)])
    if (steps == 1).all():
        return 100
    if steps.max() == 255:
        # Coarse tables are clipped at 255, but their smallest step (10 at quality 50) is not.
        scale = steps.min() / 10
    else:
        scale = steps.mean() / _MEAN_QUANTIZATION_STEP_AT_QUALITY_50
    return convert_scale_to_quality(scale)


def decode_text(value: object) -> str:
    """Decode an EXIF text value up to its first NUL: as UTF-8 if it is valid, else as Latin-1.

    `value` is bytes, or the string that Pillow decoded as Latin-1. Any other type gives "".
    """
    text = value.decode("latin-1") if isinstance(value, bytes) else value
    if not isinstance(text, str):
        return ""
    text = text.lstrip("\0").partition("\0")[0]
    with suppress(UnicodeError):
        text = text.encode("latin-1").decode()
    return text.strip()


def read_exif_tags(image: Image.Image) -> dict[int, Any]:
    """Return the orientation, make, model and software tags. A corrupt tag counts as absent."""
    tags: dict[int, Any] = {}
    for tag in _EXIF_TAGS:
        # Pillow parses lazily, and malformed data raises exceptions of many unrelated types.
        with suppress(Exception):
            tags[tag] = image.getexif()[tag]
    return tags


def build_provenance(
    image: Image.Image, tags: Mapping[int, Any], file_size: int | None, *, has_several_frames: bool
) -> Provenance:
    """Describe `image`, given its EXIF `tags` and the size of its file in bytes, if known."""
    bits_per_pixel = None
    if file_size and image.format in ("WEBP", "HEIF", "AVIF"):
        bits_per_pixel = 8 * file_size / (image.width * image.height)
    make, model, software = (
        decode_text(value)[:_MAX_EXIF_TEXT_LENGTH]
        for value in (
            tags.get(ExifTags.Base.Make),
            tags.get(ExifTags.Base.Model),
            tags.get(ExifTags.Base.Software) or image.info.get("Software"),
        )
    )
    camera = model if model.casefold().startswith(make.casefold()) else f"{make} {model}".strip()
    return Provenance(
        camera=camera or None,
        software=software or None,
        jpeg_quality=estimate_jpeg_quality(image),
        bits_per_pixel=bits_per_pixel,
        several_frames=has_several_frames,
    )
