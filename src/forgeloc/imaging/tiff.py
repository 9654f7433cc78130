"""The directories of TIFF-based files, and the sample formats that Pillow cannot decode."""

import io
import math
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import ExifTags
from PIL.TiffImagePlugin import ImageFileDirectory_v2

WHITE_IS_ZERO = 0
_TAGS = ExifTags.Base
_BLACK_IS_ZERO = 1
_RGB = 2
_SENSOR_INTERPRETATIONS = (32803, 34892)  # colour filter array, linear raw
_UNCOMPRESSED = 1
_MAX_SUBDIRECTORY_COUNT = 16
_MAX_CHANNEL_COUNT = 8


def _get_integers(directory: ImageFileDirectory_v2, tag: int) -> list[int]:
    value = directory.get(tag)
    values = value if isinstance(value, tuple) else (value,)
    return [item for item in values if isinstance(item, int)]


def read_directories(data: bytes) -> list[ImageFileDirectory_v2]:
    """Return the first image file directory of the TIFF file `data`, then its subdirectories."""
    stream = io.BytesIO(data)
    is_big_tiff = b"+" in data[2:4]
    header = data[: 16 if is_big_tiff else 8]

    def read_directory(offset: int | None = None) -> ImageFileDirectory_v2:
        directory = ImageFileDirectory_v2(header)
        stream.seek(directory.next if offset is None else offset)
        directory.load(stream)
        return directory

    first_directory = read_directory()
    if _TAGS.ImageWidth not in first_directory and _TAGS.SubIFDs not in first_directory:
        raise EOFError("the first image file directory is incomplete")
    offsets = _get_integers(first_directory, _TAGS.SubIFDs)[:_MAX_SUBDIRECTORY_COUNT]
    return [first_directory, *map(read_directory, offsets)]


def is_raw_tiff(directories: Sequence[ImageFileDirectory_v2]) -> bool:
    """Return whether a file holds sensor data, or only a preview in its first directory."""
    interpretations = (item.get(_TAGS.PhotometricInterpretation) for item in directories)
    is_preview = directories[0].get(_TAGS.NewSubfileType) == 1 or _TAGS.DNGVersion in directories[0]
    has_sensor_data = any(value in _SENSOR_INTERPRETATIONS for value in interpretations)
    return has_sensor_data or (is_preview and len(directories) > 1)


def check_tiff_complete(directory: ImageFileDirectory_v2, file_size: int) -> None:
    """Raise `EOFError` if a compressed strip or tile of `directory` ends after `file_size`."""
    # Decoders detect missing uncompressed data, whose byte counts some writers overstate.
    if directory.get(_TAGS.Compression, _UNCOMPRESSED) == _UNCOMPRESSED:
        return
    for tags in (
        (_TAGS.StripOffsets, _TAGS.StripByteCounts),
        (_TAGS.TileOffsets, _TAGS.TileByteCounts),
    ):
        extents = zip(*(_get_integers(directory, tag) for tag in tags), strict=False)
        if (end := max(map(sum, extents), default=0)) > file_size:
            raise EOFError(f"the file ends at byte {file_size}, but its pixels end at byte {end}")


def decode_with_opencv(data: bytes) -> np.ndarray:
    """Decode the file `data` at its stored depth to H×W or RGB H×W×3, or raise `ValueError`."""
    samples = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None:
        raise ValueError("its sample format or compression cannot be decoded")
    return samples if samples.ndim == 2 else samples[..., 2::-1]


def decode_tiff_samples(data: bytes) -> tuple[np.ndarray, bool]:
    """Decode the first page of a grey or RGB TIFF file at its stored depth, without alpha.

    Returns:
        The samples, H×W or H×W×3, and whether the file's orientation is already applied.

    Raises:
        NotImplementedError: The page has another colour space, or is a volume.
        ValueError: The page is damaged.
    """
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        if page.photometric not in (WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB) or "Z" in page.axes:
            raise NotImplementedError(
                f"unsupported TIFF: {page.bitspersample}-bit samples with the photometric "
                f"interpretation {int(page.photometric)}; save it as RGB"
            )
        # tifffile would fill missing strips with zeros.
        has_all_strips = len(page.dataoffsets) >= math.prod(page.chunked) and all(page.dataoffsets)
        if not has_all_strips or page.samplesperpixel > _MAX_CHANNEL_COUNT:
            raise ValueError("its strip offsets or its channel count are invalid")
        try:
            samples = page.asarray()
        except (ValueError, ImportError, NotImplementedError):
            # tifffile needs an optional package for LZW and the floating-point predictor.
            return decode_with_opencv(data), True
        if "S" in page.axes:
            samples = np.moveaxis(samples, page.axes.index("S"), -1)
            samples = samples[..., :3] if page.photometric == _RGB else samples[..., 0]
        return samples, False
