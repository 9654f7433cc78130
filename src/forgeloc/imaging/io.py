"""Image decoding and encoding. Every supported file is read as 8-bit RGB in display orientation."""

from collections.abc import Callable
from pathlib import Path
from typing import IO, NamedTuple

import cv2
import numpy as np
from PIL import Image

from forgeloc.errors import FileError, ForgelocError
from forgeloc.files import walk_files
from forgeloc.imaging.decoding import Frame, decode_frame, is_high_depth_grey, load_pillow_image
from forgeloc.imaging.depth import reduce_to_8_bits
from forgeloc.imaging.formats import (
    HEADER_BYTE_COUNT,
    IMAGE_SUFFIXES,
    describe_unsupported_content,
    detect_format,
)
from forgeloc.imaging.metadata import EXIF_TRANSFORMS, Provenance
from forgeloc.imaging.pillow_settings import MAX_PIXELS as MAX_PIXELS
from forgeloc.imaging.pillow_settings import configure_pillow as configure_pillow
from forgeloc.imaging.pillow_settings import override_pillow_settings
from forgeloc.imaging.png import encode_grey_png

_TRANSFORM_NAMES_BY_ORIENTATION = dict(enumerate(EXIF_TRANSFORMS, 2))
_STRIP_PIXEL_COUNT = 2**19


class DecodedImage(NamedTuple):
    """An image in memory.

    Attributes:
        pixels: uint8 RGB, H×W×3, in display orientation.
        provenance: The metadata of its file, if any.
        data: The bytes that `pixels` was decoded from; None for an array or a Pillow image.
    """

    pixels: np.ndarray
    provenance: Provenance = Provenance()
    data: bytes | None = None


ImageInput = str | Path | bytes | IO[bytes] | Image.Image | np.ndarray | DecodedImage


def _read_file(path: str | Path) -> bytes:
    """Return the content of `path`, or raise `FileError`. An unsupported file is not read whole."""
    try:
        if Path(path).is_fifo():  # opening it would block indefinitely
            raise FileError(path, "a pipe, not a file")
        with Path(path).open("rb", buffering=0) as file:
            if not detect_format(header := file.read(HEADER_BYTE_COUNT)):
                raise FileError(path, describe_unsupported_content(header))
            file.seek(0)
            return file.read()
    except (OSError, ValueError) as error:
        raise FileError(path, getattr(error, "strerror", None) or str(error)) from error


def _read_stream(stream: IO[bytes], name: str) -> bytes:
    """Return the content of a binary file object from its current position."""
    try:
        data = stream.read()
    except UnicodeDecodeError:
        data = None
    except (OSError, ValueError) as error:
        raise FileError(name, f"the file object cannot be read ({error})") from error
    if not isinstance(data, bytes):
        raise FileError(name, "the file object must be opened in binary mode")
    return data


def read_frame(path: str | Path) -> Frame:
    """Decode the first frame of an image file, or raise `FileError`."""
    return decode_frame(_read_file(path), path)


def open_image(path: str | Path) -> tuple[Image.Image, str | None]:
    """Decode the first frame of an image file and apply its EXIF orientation.

    Returns:
        The image in its stored colour mode, and the key in `EXIF_TRANSFORMS` of the transform
        that was applied, or None.

    Raises:
        FileError: The file is unreadable, unsupported, truncated or larger than `MAX_PIXELS`.
    """
    frame = read_frame(path)
    return frame.image, _TRANSFORM_NAMES_BY_ORIENTATION.get(frame.orientation or 1)


def is_16_bit_grey(image: Image.Image) -> bool:
    """Return whether `image` was stored with one 16-bit channel."""
    # Pillow opens a 16-bit PGM in its 32-bit mode.
    return image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")


def _copy_rgb_pixels(image: Image.Image) -> np.ndarray:
    """Return an RGB `image` as an array. In strips, Pillow's intermediate copies stay in cache."""
    if image.width * image.height <= _STRIP_PIXEL_COUNT:
        return np.asarray(image)
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    strip_height = max(1, _STRIP_PIXEL_COUNT // image.width)
    with override_pillow_settings(strip_height * image.width):  # `crop` checks the pixel limit.
        for top in range(0, image.height, strip_height):
            bottom = min(top + strip_height, image.height)
            pixels[top:bottom] = np.asarray(image.crop((0, top, image.width, bottom)))
    return pixels


def convert_to_rgb(image: Image.Image, path: str | Path) -> np.ndarray:
    """Return the pixels of `image` as uint8 RGB, H×W×3.

    Alpha is dropped, not composited, so that forensic traces under it are preserved.

    Raises:
        FileError: The colour mode has no conversion to RGB. The error names `path`.
    """
    if is_high_depth_grey(image):
        # Pillow's conversion clips at 255 instead of scaling.
        return cv2.cvtColor(reduce_to_8_bits(np.asarray(image)), cv2.COLOR_GRAY2RGB)
    if image.mode == "P":
        image = image.convert("RGBA")
    try:
        return _copy_rgb_pixels(image if image.mode == "RGB" else image.convert("RGB"))
    except ValueError as error:
        raise FileError(path, f"unsupported colour mode {image.mode}") from error


def read_image(path: str | Path) -> np.ndarray:
    """Read an image file as uint8 RGB, H×W×3, in display orientation, or raise `FileError`."""
    return convert_to_rgb(read_frame(path).image, path)


def _decode_file(data: bytes, name: str | Path) -> DecodedImage:
    frame = decode_frame(data, name)
    return DecodedImage(convert_to_rgb(frame.image, name), frame.provenance, data)


def _convert_array(array: np.ndarray) -> np.ndarray:
    """Validate grey, RGB or RGBA pixels and return them as contiguous RGB."""
    pixels = np.dstack([array] * 3) if array.ndim == 2 else array
    has_colour_channels = pixels.ndim == 3 and pixels.shape[2] in (3, 4)
    if pixels.dtype != np.uint8 or not has_colour_channels or not pixels.size:
        raise ForgelocError(
            f"image: expected uint8 RGB pixels, H×W×3, got {array.dtype} {array.shape}"
        )
    return np.ascontiguousarray(pixels[..., :3])


def load_image_input(image: ImageInput) -> DecodedImage:
    """Convert `image` to a `DecodedImage`.

    Args:
        image: A path, the bytes of a file, a binary file object (read from its current position
            and left open), a Pillow image, or a uint8 array (H×W, H×W×3 or H×W×4).

    Raises:
        ForgelocError: The file is unreadable, or `image` has another type, dtype or shape.
    """
    if isinstance(image, DecodedImage):
        return image
    if isinstance(image, np.ndarray):
        return DecodedImage(_convert_array(image))
    if isinstance(image, str | Path):
        return _decode_file(_read_file(image), image)
    if isinstance(image, bytes | bytearray | memoryview):
        return _decode_file(bytes(image), "image")
    if isinstance(image, Image.Image):
        if 0 in image.size:
            raise ForgelocError(f"image: expected at least one pixel, got the size {image.size}")
        frame = load_pillow_image(image)
        return DecodedImage(convert_to_rgb(frame.image, "image"), frame.provenance)
    if hasattr(image, "read"):
        name = str(getattr(image, "name", None) or "image")
        return _decode_file(_read_stream(image, name), name)
    raise ForgelocError(
        "image: expected a path, bytes, a binary file object, a Pillow image or a NumPy array, "
        f"got {type(image).__name__}"
    )


def encode_image(pixels: np.ndarray, suffix: str, quality: int | None = None) -> bytes:
    """Encode uint8 RGB (H×W×3) or grey (H×W) pixels as the content of an image file.

    Args:
        pixels: The image.
        suffix: ".png", ".jpg" or ".webp".
        quality: 1 to 100 for a lossy format; None selects OpenCV's default.

    Raises:
        FileError: The image exceeds the maximum size of the format.
    """
    if suffix == ".png" and pixels.ndim == 2 and pixels.dtype == np.uint8:
        return encode_grey_png(pixels)
    flag = cv2.IMWRITE_WEBP_QUALITY if suffix == ".webp" else cv2.IMWRITE_JPEG_QUALITY
    if pixels.ndim == 3:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    succeeded, data = cv2.imencode(suffix, pixels, [] if quality is None else [flag, quality])
    if not succeeded:
        raise FileError(f"a {pixels.shape[1]}×{pixels.shape[0]} image", f"too large for {suffix}")
    return data.tobytes()


def decode_image(data: bytes) -> np.ndarray:
    """Decode the output of `encode_image` to uint8 RGB, H×W×3."""
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
    assert pixels is not None
    return pixels


def recompress_image(pixels: np.ndarray, suffix: str, quality: int) -> np.ndarray:
    """Return RGB `pixels` after a round trip through ".jpg" or ".webp" at `quality` (1 to 100)."""
    return decode_image(encode_image(pixels, suffix, quality))


def _has_image_suffix(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def find_images(
    directory: Path, is_image: Callable[[Path], bool] = _has_image_suffix
) -> list[Path]:
    """List the files below `directory` that satisfy `is_image`, in `walk_files` order.

    Raises:
        FileError: `directory` does not exist, or it or a subdirectory cannot be listed.
    """
    if not directory.is_dir():
        raise FileError(directory, "no such directory")

    def raise_file_error(error: OSError) -> None:
        raise FileError(error.filename, error.strerror or "") from error

    paths = walk_files(directory, raise_file_error)
    return [path for path in paths if is_image(path)]
