"""The parts of an image file that the metadata readers share."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import ExifTags, Image

from forgeloc.imaging.formats import detect_format
from forgeloc.imaging.io import EXIF_TRANSFORMS
from forgeloc.imaging.jpeg import parse_jpeg
from forgeloc.imaging.pillow_settings import read_header
from forgeloc.imaging.png import remove_oversized_metadata


@dataclass
class ImageFile:
    """A file's bytes and its decoded pixels (uint8 RGB, in display orientation)."""

    data: bytes
    pixels: np.ndarray

    @cached_property
    def header(self) -> Image.Image:
        """The file as Pillow opens it, without decoded pixels; empty if it cannot, as for RAW."""
        format_name = detect_format(self.data)
        with suppress(Exception):  # Pillow raises many types on malformed metadata.
            is_png = format_name == "PNG"
            return read_header(remove_oversized_metadata(self.data) if is_png else self.data)
        if format_name == "JPEG":
            return parse_jpeg(self.data).open_header()
        header = Image.Image()
        if format_name == "TIFF":  # An EXIF block has the structure of a TIFF file.
            header.info["exif"] = self.data
        return header

    @cached_property
    def exif(self) -> Image.Exif:
        """The EXIF tags."""
        # The PNG plugin's override would decode every pixel first.
        return Image.Image.getexif(self.header)

    @property
    def orientation(self) -> int:
        """The EXIF orientation, 1 to 8; 1 if it is absent or invalid."""
        value = self.header.info.get("original_orientation")  # set by the HEIF decoder
        value = value or self.exif.get(ExifTags.Base.Orientation)
        return value if isinstance(value, int) and 1 <= value <= 8 else 1

    @property
    def stored_pixels(self) -> np.ndarray:
        """A view of `pixels` in the orientation in which the file stores them."""
        # Only the two quarter turns are not their own inverse.
        return apply_orientation(self.pixels, {6: 8, 8: 6}.get(self.orientation, self.orientation))


def apply_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF `orientation` of 1 to 8 to `pixels`."""
    return pixels if orientation == 1 else list(EXIF_TRANSFORMS.values())[orientation - 2](pixels)
