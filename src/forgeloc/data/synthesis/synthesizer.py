"""Deterministic generation of one synthetic image from a seed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

import cv2
import numpy as np
from numpy.random import Generator

from forgeloc.data.sample import AUTHENTIC, COPY_MOVE, REMOVAL, SPLICE, Sample
from forgeloc.data.synthesis.blending import EditedImage
from forgeloc.data.synthesis.degradations import JpegEncoder, add_noise, sample_jpeg_encoder
from forgeloc.data.synthesis.donors import DonorIndex
from forgeloc.data.synthesis.image_pool import MIN_SIZE_PX
from forgeloc.data.synthesis.pasting import copy_region, splice_object, splice_shape
from forgeloc.data.synthesis.photo import Photo, load_photo
from forgeloc.data.synthesis.regions import generate_region, sample_log_uniform, select_object
from forgeloc.data.synthesis.removal import remove_region
from forgeloc.errors import ForgelocError
from forgeloc.imaging.io import encode_image

DEFAULT_KIND_WEIGHTS = {SPLICE: 0.4, COPY_MOVE: 0.2, REMOVAL: 0.15, AUTHENTIC: 0.25}
DEFAULT_SIZE_PX = 256
# A splice needs a donor that differs from its host.
MIN_SOURCE_IMAGES = 2
_MAX_SIZE_PX = 4096
# Fractions of the image.
_MAX_AREA_FRACTION = 0.6
_MIN_OBJECT_FRACTION = 0.002
_SPLICED_OBJECT_AREA_RANGE = (0.004, 0.35)
_SHAPE_AREA_RANGES = {SPLICE: (0.015, 0.45), COPY_MOVE: (0.007, 0.2), REMOVAL: (0.004, 0.12)}
# The probability that an edit uses an object, if the source image has one of a suitable size.
_OBJECT_PROBABILITIES = {SPLICE: 0.74, COPY_MOVE: 0.8, REMOVAL: 0.8}
_EDIT_COUNT_PROBABILITIES = {1: 0.8, 2: 0.15, 3: 0.05}
_MAX_EDIT_ATTEMPTS = 8
_MIN_VISIBLE_CHANGE_LEVELS = 6

_Key = TypeVar("_Key")


class SyntheticSample(NamedTuple):
    """A generated image and its ground truth.

    Attributes:
        pixels: The RGB image before its final compression (uint8, H×W×3).
        encoder: The final compression; None for lossless storage.
        mask: The edited regions (bool, H×W).
        original: The host before the edits, aligned with `pixels`.
        kind: The kind of forgery, or `AUTHENTIC`.
        host: The source image that was edited.
        donor: The source image of the spliced regions.
    """

    pixels: np.ndarray
    encoder: JpegEncoder | None
    mask: np.ndarray
    original: np.ndarray
    kind: str
    host: Sample
    donor: Sample | None

    def encode_file(self) -> tuple[str, bytes]:
        """Return the suffix and the content of the image file."""
        if self.encoder:
            return ".jpg", self.encoder.encode_image(self.pixels)
        return ".png", encode_image(self.pixels, ".png")

    def render_image(self) -> np.ndarray:
        """Return the RGB pixels after the final compression."""
        return self.encoder.recompress_image(self.pixels) if self.encoder else self.pixels


def _sample_key(rng: Generator, weights: Mapping[_Key, float]) -> _Key:
    """Sample a key of `weights` in proportion to its value."""
    values = np.array(list(weights.values()), float)
    return list(weights)[rng.choice(len(values), p=values / values.sum())]


def _retry_until_visible(
    original: np.ndarray, apply_edit: Callable[[], EditedImage]
) -> EditedImage:
    """Repeat a random edit until it visibly changes `original`; else return the best attempt."""

    def measure_change(edited: EditedImage) -> float:
        return max(cv2.mean(cv2.absdiff(edited.image, original), edited.mask.view(np.uint8)))

    attempts = []
    for _ in range(_MAX_EDIT_ATTEMPTS):
        edited = apply_edit()
        if measure_change(edited) > _MIN_VISIBLE_CHANGE_LEVELS:
            return edited
        attempts.append(edited)
    return max(attempts, key=lambda edited: (edited.mask.any(), measure_change(edited)))


@dataclass(frozen=True)
class Synthesizer:
    """Generates forged and authentic images from a pool of source images.

    Attributes:
        source_images: The hosts. Those without an `object_mask` get generated regions.
        size: Width and height of the output in pixels, or None for whole images.
        kind_weights: Relative frequency of each kind of image.
        area_range: [min, max] fraction of the image that an edit targets; by default a range for
            each kind.
        patch_noise_std: Standard deviation, in grey levels, of noise that is added to the edited
            regions to make them easy to detect.
        donor_images: The donors; by default `source_images`.
    """

    source_images: Sequence[Sample]
    _: KW_ONLY
    size: int | None = DEFAULT_SIZE_PX
    kind_weights: Mapping[str, float] = field(default_factory=DEFAULT_KIND_WEIGHTS.copy)
    area_range: Sequence[float] | None = None
    patch_noise_std: float = 0
    donor_images: Sequence[Sample] = ()

    def __post_init__(self) -> None:
        if self.size is not None and not MIN_SIZE_PX <= self.size <= _MAX_SIZE_PX:
            raise ForgelocError(
                f"size must be {MIN_SIZE_PX} to {_MAX_SIZE_PX} pixels, got {self.size}"
            )
        if len(self.source_images) < MIN_SOURCE_IMAGES:
            raise ForgelocError(
                f"synthesis needs at least {MIN_SOURCE_IMAGES} usable source images, "
                f"got {len(self.source_images)}"
            )
        area = self.area_range
        if area and (len(area) != 2 or not 0 < area[0] <= area[1] <= _MAX_AREA_FRACTION):
            raise ForgelocError(
                f"area must be [min, max] with 0 < min <= max <= {_MAX_AREA_FRACTION}, got {area}"
            )
        weights = self.kind_weights.values()
        unknown_kinds = self.kind_weights.keys() - DEFAULT_KIND_WEIGHTS.keys()
        if unknown_kinds or not sum(weights) or min(weights) < 0:
            raise ForgelocError(
                f"kinds must map some of {', '.join(DEFAULT_KIND_WEIGHTS)} to non-negative "
                f"weights that are not all 0, got {dict(self.kind_weights)}"
            )

    def generate_sample(self, seed: Sequence[int], kind: str | None = None) -> SyntheticSample:
        """Generate the image for `seed`. If `kind` is None, it is sampled from `kind_weights`."""
        # The host and its degradations use a separate stream, so they are independent of the kind.
        degradation_rng = np.random.default_rng([*seed, 0])
        edit_rng = np.random.default_rng([*seed, 1])
        if kind is None:
            kind = _sample_key(edit_rng, self.kind_weights)

        host = self.source_images[int(degradation_rng.integers(len(self.source_images)))]
        host_photo = load_photo(degradation_rng, host, self.size)
        if self.size:
            host_photo = host_photo.crop_square(degradation_rng, self.size)
        encoder = None
        if degradation_rng.random() < 0.7:
            quality = 100 - 40 * degradation_rng.random() ** 1.5
            encoder = sample_jpeg_encoder(degradation_rng, quality)

        donor, source_photo = None, host_photo
        if kind == SPLICE:
            donor = self._donor_index.sample_donor(edit_rng, host, host_photo.pixels)
            source_photo = load_photo(edit_rng, donor, self.size)
        image, mask = self._apply_edits(edit_rng, kind, host_photo.pixels, source_photo)
        if self.patch_noise_std:
            noisy_image = add_noise(edit_rng, image, self.patch_noise_std)
            image = np.where(mask[..., None], noisy_image, image)
        return SyntheticSample(image, encoder, mask, host_photo.pixels, kind, host, donor)

    @cached_property
    def _donor_index(self) -> DonorIndex:
        """The index of the donors, built on first use."""
        return DonorIndex(self.donor_images or self.source_images)

    def _apply_edits(
        self, rng: Generator, kind: str, image: np.ndarray, source: Photo
    ) -> EditedImage:
        """Apply up to three edits of `kind`, whose regions are selected in `source`."""
        mask = np.zeros(image.shape[:2], bool)
        edit_count = 0 if kind == AUTHENTIC else _sample_key(rng, _EDIT_COUNT_PROBABILITIES)
        for _ in range(edit_count):
            apply_edit = partial(self._apply_edit, rng, kind, image, source)
            image, edit_mask = _retry_until_visible(image, apply_edit)
            mask |= edit_mask
            # Further edits use generated shapes, so that none repeats the object.
            source = source._replace(labels=None)
        return EditedImage(image, mask)

    def _apply_edit(
        self, rng: Generator, kind: str, image: np.ndarray, source: Photo
    ) -> EditedImage:
        """Select an object or a shape in `source`, and splice, copy or remove it."""
        pixel_count = image.shape[0] * image.shape[1]
        region = self._sample_object(rng, kind, source)
        is_object = region is not None
        if region is None:
            fraction = sample_log_uniform(rng, *(self.area_range or _SHAPE_AREA_RANGES[kind]))
            area_px = fraction * min(pixel_count, source.pixels[..., 0].size)
            region = generate_region(rng, source.pixels.shape, area_px)
        if kind == REMOVAL:
            return remove_region(rng, image, region)
        if kind == COPY_MOVE:
            return copy_region(rng, image, region, is_object=is_object)
        if not is_object:
            return splice_shape(rng, image, source.pixels, region)
        fraction = sample_log_uniform(rng, *(self.area_range or _SPLICED_OBJECT_AREA_RANGE))
        return splice_object(rng, image, source.pixels, region, fraction * pixel_count)

    def _sample_object(self, rng: Generator, kind: str, source: Photo) -> np.ndarray | None:
        """Return the region of an object whose size suits `kind`, or None to use a shape."""
        if source.labels is None or rng.random() >= _OBJECT_PROBABILITIES[kind]:
            return None
        if kind == SPLICE:
            # A spliced object is scaled to its target area, so any size is suitable.
            return select_object(rng, source.labels, _MIN_OBJECT_FRACTION, _MAX_AREA_FRACTION)
        default_range = (_MIN_OBJECT_FRACTION, _SHAPE_AREA_RANGES[kind][1])
        return select_object(rng, source.labels, *(self.area_range or default_range))
