"""Reading the maps and image scores that another tool has saved, at their full precision."""

import math
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from forgeloc.errors import FileError
from forgeloc.files import read_table, walk_files
from forgeloc.imaging.io import find_images, is_16_bit_grey, is_high_depth_grey, open_image
from forgeloc.imaging.masks import read_map

_ARRAY_SUFFIXES = (".npy", ".npz")
# The value that means forged, by type. For any other type it is 1.
_FULL_SCALES = {"uint8": 255, "uint16": 65535}
# By full scale, the largest narrower scale that tools use: percentages, and 14 bits.
_MAX_NARROWER_SCALES = {255: 100, 65535: 2**14 - 1}
# Interpolation and rounding may leave this fraction of the range outside it.
_RANGE_TOLERANCE = 0.001


class SavedMap(NamedTuple):
    """The content of one map file.

    Attributes:
        values: H×W, in the stored type.
        full_scale: The value that means certainly forged.
        score: The tool's image score, if the file has one.
    """

    values: np.ndarray
    full_scale: float
    score: float | None

    def normalize_values(self) -> np.ndarray:
        """Return the values without loss: as uint8 if that is their format, else 0 to 1."""
        if self.values.dtype == np.uint8 and self.full_scale == _FULL_SCALES["uint8"]:
            return self.values
        return np.clip(self.values.astype(float) / self.full_scale, 0, 1)


def find_map_files(directory: Path) -> list[Path]:
    """List the image, .npy and .npz files below `directory`."""
    image_paths = find_images(directory)  # raises for a directory that cannot be listed
    paths = walk_files(directory, on_error=lambda _error: None)
    return image_paths + [path for path in paths if path.suffix.lower() in _ARRAY_SUFFIXES]


def _parse_score(value: object, path: Path, description: str) -> float:
    """Convert `value`, which `description` names in the error, to a finite number."""
    try:
        score = float(np.asarray(value).item())
    except (TypeError, ValueError):
        score = math.nan
    if not math.isfinite(score):
        raise FileError(path, f"{description} must be one finite number, got {value!r}")
    return score


def _read_array_file(path: Path) -> tuple[np.ndarray, float | None]:
    """Return the map of a .npy or .npz file, and its `score` if it has one."""
    try:
        with path.open("rb") as file:
            content = np.load(file, allow_pickle=False)
            if isinstance(content, np.ndarray):
                return content, None
            names = ["map"] if "map" in content else [name for name in content if name != "score"]
            if len(names) != 1:
                raise FileError(path, f"expected an array named map, found {list(content)}")
            values, score = np.asarray(content[names[0]]), content.get("score")
    except (OSError, ValueError, EOFError, BadZipFile, zlib.error) as error:
        raise FileError(path, "not a readable NumPy file of numeric arrays") from error
    return values, None if score is None else _parse_score(score, path, "score")


def _read_image_file(path: Path) -> np.ndarray:
    """Return the grey levels of an image file in their stored bit depth."""
    image, _ = open_image(path)
    if is_16_bit_grey(image):
        return np.asarray(image).astype(np.uint16)
    if is_high_depth_grey(image) or (image.mode == "L" and not image.has_transparency_data):
        return np.asarray(image)
    return read_map(path)


def read_saved_map(path: Path, max_value: float | None = None) -> SavedMap:
    """Read an image, .npy or .npz file as a map.

    Args:
        path: The file. In a .npz file, the map is the array `map` or the only one.
        max_value: The value that means forged; None selects it by the stored type.

    Raises:
        FileError: The file is unreadable, is not one numeric channel, or has values outside the
            range from 0 to `max_value`.
    """
    is_array_file = path.suffix.lower() in _ARRAY_SUFFIXES
    values, score = _read_array_file(path) if is_array_file else (_read_image_file(path), None)
    if values.ndim > 2:  # a batch or channel axis of length 1
        values = values.squeeze()
    if values.ndim != 2 or not values.size or values.dtype.kind not in "buif":
        raise FileError(path, f"expected a numeric H×W map, got {values.dtype} {values.shape}")
    full_scale = max_value or _FULL_SCALES.get(values.dtype.name, 1)
    low, high = float(values.min()), float(values.max())
    if not (low / full_scale >= -_RANGE_TOLERANCE and high / full_scale <= 1 + _RANGE_TOLERANCE):
        raise FileError(
            path,
            f"expected {values.dtype} values from 0 to {full_scale:g}, got {low:g} to {high:g}; "
            "pass --max-value for another scale, and convert logits to probabilities",
        )
    return SavedMap(values, full_scale, score)


def reject_narrow_scale(directory: Path, peaks: Iterable[tuple[float, float]]) -> None:
    """Raise `FileError` if all maps of one integer type seem to use only part of its range.

    Args:
        directory: The directory of the maps.
        peaks: The full scale and the highest value of each map.
    """
    # Sorted, so that the highest peak of each full scale is the one that remains.
    for full_scale, peak in dict(sorted(peaks)).items():
        if 0 < peak <= _MAX_NARROWER_SCALES.get(int(full_scale), 0):
            raise FileError(
                directory,
                f"the highest value of the maps is {peak:g} of {full_scale:g}, so no pixel is "
                "forged; pass --max-value with the value that means forged, such as 1, 100, 4095 "
                f"or {full_scale:g}",
            )


def read_score_table(path: Path) -> dict[Path, float]:
    """Read a CSV file with the columns `image` and `score`, and return the score of each name.

    Raises:
        FileError: The file is unreadable, a score is not a finite number, or a name is repeated.
    """
    scores = {}
    for line_number, row in read_table(path, ["image", "score"]):
        name = Path(row["image"].replace("\\", "/"))
        if name in scores:
            raise FileError(path, f"line {line_number} repeats the image {row['image']!r}")
        scores[name] = _parse_score(row["score"], path, f"the score in line {line_number}")
    return scores
