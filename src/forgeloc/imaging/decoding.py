"""From the bytes of a file to its complete first frame in display orientation."""

import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from forgeloc.errors import FileError
from forgeloc.imaging import tiff
from forgeloc.imaging.depth import infer_white_level, reduce_to_8_bits
from forgeloc.imaging.formats import describe_unsupported_content, detect_format
from forgeloc.imaging.heif import check_heif_complete, remove_exif_item
from forgeloc.imaging.jpeg import parse_jpeg
from forgeloc.imaging.metadata import Provenance, build_provenance, read_exif_tags
from forgeloc.imaging.pillow_settings import (
    MAX_PIXELS,
    check_pixel_count,
    override_pillow_settings,
    read_header,
)
from forgeloc.imaging.png import remove_oversized_metadata
from forgeloc.imaging.raw import develop_raw

_TAGS = ExifTags.Base
_TRANSPOSITIONS_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# What parsers and decoders raise for malformed data.
_DECODER_ERRORS = (
    *(OSError, ValueError, SyntaxError, EOFError, RuntimeError),
    *(LookupError, TypeError, ArithmeticError, struct.error, cv2.error),
)
# Pillow keeps the high byte of 16-bit colour samples, which is below this for up to 14 bits.
_MIN_HIGH_BYTE_OF_16_BITS = 64
_PNG_BIT_DEPTH_OFFSET = 24


class Frame(NamedTuple):
    """A decoded frame.

    Attributes:
        image: The pixels in display orientation and, unless `is_rescaled`, their stored mode.
        provenance: The metadata of the file.
        orientation: The EXIF orientation that was applied, if any.
        is_rescaled: Whether the samples were reduced to 8 bits from an inferred range.
    """

    image: Image.Image
    provenance: Provenance
    orientation: int | None
    is_rescaled: bool = False


def is_high_depth_grey(image: Image.Image) -> bool:
    """Return whether `image` has one channel of more than 8 bits, integer or floating-point."""
    return image.mode.startswith(("I", "F"))


@contextmanager
def _convert_decoder_errors(name: str | Path) -> Iterator[None]:
    """Raise a `FileError` for `name` in place of a decoder's exception."""
    try:
        yield
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise FileError(name, f"larger than the limit of {MAX_PIXELS // 10**6} MP") from error
    except UnidentifiedImageError as error:
        raise FileError(name, "damaged or truncated (its header is not readable)") from error
    except NotImplementedError as error:
        raise FileError(name, str(error)) from error
    except _DECODER_ERRORS as error:
        raise FileError(name, f"damaged or truncated ({str(error).strip()})") from error


def _apply_orientation(image: Image.Image, orientation: Any) -> Image.Image:
    """Transpose `image`. `ImageOps.exif_transpose` fails if it cannot rewrite every other tag."""
    if orientation not in _TRANSPOSITIONS_BY_ORIENTATION:
        return image
    transposed_image = image.transpose(_TRANSPOSITIONS_BY_ORIENTATION[orientation])
    transposed_image.format = image.format
    return transposed_image


def _load_frame(image: Image.Image, file_size: int | None) -> Frame:
    """Decode and orient an image that Pillow has opened."""
    with override_pillow_settings(image.width * image.height):
        # The further frames of a phone's MPO file are depth or gain maps.
        has_several_frames = image.format != "MPO" and getattr(image, "is_animated", False)
        is_tiff = image.format == "TIFF"  # loading a TIFF applies and removes its orientation
        if not is_tiff:
            image.load()
        tags = read_exif_tags(image)
        image.load()
    provenance = build_provenance(image, tags, file_size, has_several_frames=has_several_frames)
    orientation = tags.get(_TAGS.Orientation)
    oriented_image = image if is_tiff else _apply_orientation(image, orientation)
    # The HEIF decoder applies the orientation itself and resets the tag.
    return Frame(oriented_image, provenance, image.info.get("original_orientation") or orientation)


def _build_frame(pixels: np.ndarray, tags: Mapping[int, Any], orientation: Any) -> Frame:
    """Orient uint8 `pixels` that another decoder than Pillow produced."""
    image = Image.fromarray(pixels)
    provenance = build_provenance(image, tags, None, has_several_frames=False)
    return Frame(_apply_orientation(image, orientation), provenance, orientation, is_rescaled=True)


def _decode_jpeg(data: bytes) -> Frame:
    """Decode a JPEG file, and detect the missing scan data that libjpeg silently fills in."""
    jpeg = parse_jpeg(data)
    image = jpeg.open_header()
    frame = _load_frame(image, len(data))
    # A truncated single scan ends in mid-grey, so most files need no second decoding.
    last_pixel = np.asarray(image.getpixel((image.width - 1, image.height - 1)))
    ends_in_grey = np.isin(last_pixel, (127, 128)).all()
    may_be_truncated = ends_in_grey or jpeg.scan_count > 1 or not jpeg.has_end_marker
    if jpeg.is_arithmetic:  # Its decoder reads past the end of a complete scan too.
        is_truncated = not jpeg.has_end_marker
    else:
        is_truncated = may_be_truncated and (
            read_header(jpeg.encode(with_padding=True)).tobytes() != image.tobytes()
        )
    if is_truncated:
        raise EOFError("the scan data ends before the last pixel")
    return frame


def _has_unused_high_bits(image: Image.Image) -> bool:
    """Return whether a 16-bit colour file, which Pillow decoded to `image`, uses up to 14 bits."""
    is_colour = image.mode in ("RGB", "RGBA")
    return is_colour and np.asarray(image)[..., :3].max() < _MIN_HIGH_BYTE_OF_16_BITS


def _decode_png(data: bytes) -> Frame:
    data = remove_oversized_metadata(data)
    frame = _load_frame(read_header(data), len(data))
    if data[_PNG_BIT_DEPTH_OFFSET] == 16 and _has_unused_high_bits(frame.image):
        image = Image.fromarray(reduce_to_8_bits(tiff.decode_with_opencv(data)))
        return frame._replace(image=_apply_orientation(image, frame.orientation), is_rescaled=True)
    return frame


def _decode_heif(data: bytes) -> Frame:
    check_heif_complete(data)
    try:
        image = read_header(data)
    except _DECODER_ERRORS:
        # Pillow rewrites the EXIF data of a rotated AVIF file, which fails for a mistyped tag.
        image = read_header(remove_exif_item(data))
    return _load_frame(image, len(data))


def _decode_raw(data: bytes, tags: Mapping[int, Any]) -> Frame:
    pixels, orientation = develop_raw(data)
    return _build_frame(pixels.squeeze(2) if pixels.shape[2] == 1 else pixels, tags, orientation)


def _decode_tiff_samples(data: bytes, tags: Any) -> Frame:
    """Decode a TIFF file with samples that Pillow cannot represent; `tags` is its directory."""
    check_pixel_count(tags[_TAGS.ImageWidth], tags[_TAGS.ImageLength])
    samples, is_oriented = tiff.decode_tiff_samples(data)
    pixels = reduce_to_8_bits(samples)
    if tags.get(_TAGS.PhotometricInterpretation) == tiff.WHITE_IS_ZERO:
        pixels = 255 - pixels
    orientation = tags.get(_TAGS.Orientation)
    frame = _build_frame(pixels, tags, None if is_oriented else orientation)
    provenance = frame.provenance._replace(several_frames=bool(tags.next))
    return frame._replace(provenance=provenance, orientation=orientation)


def _decode_tiff(data: bytes) -> Frame:
    directories = tiff.read_directories(data)
    tags = directories[0]
    is_raw = tiff.is_raw_tiff(directories)
    for directory in directories if is_raw else [tags]:
        tiff.check_tiff_complete(directory, len(data))
    if is_raw:
        return _decode_raw(data, tags)
    try:
        image = read_header(data)
    except UnidentifiedImageError:
        return _decode_tiff_samples(data, tags)
    has_16_bits = 16 in tags.get(_TAGS.BitsPerSample, ())
    # Pillow decodes 16-bit planes as if they had 8 bits.
    if has_16_bits and image.mode in ("RGB", "RGBA") and tags.get(_TAGS.PlanarConfiguration) == 2:
        return _decode_tiff_samples(data, tags)
    frame = _load_frame(image, len(data))
    if has_16_bits and _has_unused_high_bits(frame.image):
        return _decode_tiff_samples(data, tags)
    is_inverted = tags.get(_TAGS.PhotometricInterpretation) == tiff.WHITE_IS_ZERO
    if is_inverted and is_high_depth_grey(frame.image):  # Pillow inverts only up to 8 bits.
        samples = np.asarray(frame.image)
        return frame._replace(image=Image.fromarray(infer_white_level(samples) - samples))
    return frame


_DECODERS_BY_FORMAT = {
    "JPEG": _decode_jpeg,
    "PNG": _decode_png,
    "HEIF": _decode_heif,
    "TIFF": _decode_tiff,
    "RAW": lambda data: _decode_raw(data, tags={}),
}


def decode_frame(data: bytes, name: str | Path) -> Frame:
    """Decode the first frame of the file `data`.

    Raises:
        FileError: The file is unsupported, truncated or too large. The error names `name`.
    """
    format_name = detect_format(data)
    if format_name is None:
        raise FileError(name, describe_unsupported_content(data))
    with _convert_decoder_errors(name):
        if format_name in _DECODERS_BY_FORMAT:
            return _DECODERS_BY_FORMAT[format_name](data)
        return _load_frame(read_header(data), len(data))


def load_pillow_image(image: Image.Image) -> Frame:
    """Load and orient a caller's `image`, or raise `FileError`."""
    with _convert_decoder_errors(getattr(image, "filename", None) or "image"):
        check_pixel_count(*image.size)
        return _load_frame(image, file_size=None)
