"""Discovery, validation and cached loading of the source images for synthesis."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from forgeloc.data.audit import ValidationResult, audit_samples
from forgeloc.data.layouts import get_layout
from forgeloc.data.layouts.photos import read_object_labels, read_photos
from forgeloc.data.mask_audit import has_same_aspect_ratio
from forgeloc.data.sample import Listing, Problem, Sample
from forgeloc.data.synthesis.donors import compute_thumbnail
from forgeloc.errors import FileError, ForgelocError
from forgeloc.files import get_absolute_path
from forgeloc.imaging.io import read_image
from forgeloc.imaging.transforms import limit_size

MIN_SIZE_PX = 32


class ImagePool(NamedTuple):
    """Usable source images and the problems detected."""

    source_images: list[Sample]
    problems: list[Problem]


@lru_cache(maxsize=128)
def load_source_image(path: Path, max_size: int) -> np.ndarray:
    """Read an RGB image, downscaled to at most `max_size` pixels. Do not modify the result."""
    return limit_size(read_image(path), max_size)


@lru_cache(maxsize=128)
def load_object_labels(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """Read the object index of each pixel, resized to `shape`. Do not modify the result."""
    return resize_labels(read_object_labels(path), shape)


def resize_labels(labels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize object indices to `shape[:2]`, without interpolating between them."""
    return cv2.resize(labels, shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def _check_object_mask(path: Path, image_shape: tuple[int, ...]) -> Problem | None:
    """Return the problem of an object mask, or None if it is usable."""
    try:
        mask_shape = read_object_labels(path).shape
    except FileError as error:
        return Problem(path, "unreadable", error.cause)
    if has_same_aspect_ratio(mask_shape, image_shape):
        return None
    height, width = image_shape[:2]
    message = f"is {mask_shape[1]}×{mask_shape[0]}, expected the aspect ratio {width}:{height}"
    return Problem(path, "wrong_size_mask", message)


def _validate_source_image(
    sample: Sample, image: np.ndarray, _transform: str | None
) -> ValidationResult:
    """Exclude an image that is too small, and drop an unusable object mask."""
    height, width = image.shape[:2]
    if min(height, width) < MIN_SIZE_PX:
        message = f"is {width}×{height}, expected at least {MIN_SIZE_PX}×{MIN_SIZE_PX}"
        return ValidationResult(None, Problem(sample.image, "too_small", message))
    sample = replace(sample, thumbnail=compute_thumbnail(image))
    if sample.object_mask and (problem := _check_object_mask(sample.object_mask, image.shape)):
        return ValidationResult(replace(sample, object_mask=None), problem)
    return ValidationResult(sample)


def _list_images(root: Path, mask_directory: str | Path | None, layout: str) -> Listing:
    """List `root` in `layout`; only `photos` takes a separate `mask_directory`."""
    if layout == "photos":
        return read_photos(root, get_absolute_path(mask_directory) if mask_directory else None)
    if mask_directory:
        raise ForgelocError(
            f"a directory of object masks requires the layout photos, got {layout!r}"
        )
    return get_layout(layout).list_samples(root, root if root.is_dir() else root.parent)


def open_image_pool(
    directory: str | Path, mask_directory: str | Path | None = None, layout: str = "photos"
) -> ImagePool:
    """List and audit the authentic images of a dataset, except its predefined val and test images.

    Args:
        directory: The root of the dataset.
        mask_directory: Directory of object masks that are named like the images. By default, the
            layout determines the masks.
        layout: A key of `LAYOUTS`.

    Raises:
        ForgelocError: No image is usable, or there are masks but none matches an image.
    """
    root = get_absolute_path(directory)
    listing = _list_images(root, mask_directory, layout)
    samples = [
        replace(sample, mask=None, split=None)
        for sample in listing.samples
        if not sample.is_forged and sample.split in (None, "train")
    ]
    cache_name = f"source images {layout} {root}"
    audited = audit_samples(samples, root, _validate_source_image, cache_name=cache_name)
    if not audited.samples:
        expected_files = get_layout(layout).expected_files
        raise FileError(
            root, f"contains no usable source image for synthesis; expected {expected_files}"
        )
    return ImagePool(audited.samples, listing.problems + audited.problems)
