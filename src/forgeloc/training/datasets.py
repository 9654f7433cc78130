"""PyTorch datasets: training examples for each task, and full-size validation images."""

import random
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import albumentations as A
import cv2
import numpy as np
import torch
from numpy.random import Generator
from PIL import Image
from torch.utils.data import Dataset, get_worker_info

from forgeloc.config import TrainConfig
from forgeloc.data.sample import Sample
from forgeloc.errors import ForgelocError, Refused
from forgeloc.evaluation.inputs import LoadedSample
from forgeloc.imaging.attacks import Attack
from forgeloc.imaging.io import recompress_image
from forgeloc.imaging.masks import resize_mask
from forgeloc.imaging.transforms import resize_image, scale_shape, split_into_blocks
from forgeloc.localizers.block_matching import WORKING_SIZE_PX, resize_to_working_size
from forgeloc.localizers.registration import AlignedPair, register_reference, stretch_reference
from forgeloc.localizers.tiled import Scaling
from forgeloc.training.data_plan import TrainingSource
from forgeloc.training.whole_augment import ImageAndMask, WholeImageTransform

# The total for all loader processes of one device.
MAX_CACHE_BYTES = 2**30
_FORGED_CROP_PROBABILITY = 0.8
_MIN_FORGED_BLOCK_FRACTION = 0.25
# Blocks with a smaller mean absolute difference, in grey levels, are indistinguishable.
_MIN_BLOCK_DIFFERENCE = 4
_MAX_BLOCK_PAIR_ATTEMPTS = 20
_MAX_CALIBRATION_IMAGES = 100
# Appended to an example's seed, to derive independent random streams from it.
_AUGMENTATION_STREAM = 2
_PAIR_STREAM = 3

InputAndTarget = tuple[np.ndarray, np.ndarray]


class SampleIndex(NamedTuple):
    """Identifies one training example. Its randomness depends on `seed`, not on the worker."""

    source_index: int
    sample_index: int
    seed: tuple[int, ...]

    @property
    def cache_key(self) -> tuple[int, int]:
        """The part of the index that identifies the image."""
        return self.source_index, self.sample_index


@dataclass
class TrainingDataset(Dataset[InputAndTarget]):
    """Base class of the training datasets, which are indexed by `SampleIndex`.

    Attributes:
        sources: The sources that an index refers to.
        augmentation: The albumentations transforms.
        independent_augmentation: If false, all transforms repeat the same random draws.
    """

    sources: Sequence[TrainingSource]
    augmentation: A.Compose
    independent_augmentation: bool = field(default=True, kw_only=True)
    _idle_augmentations: list[A.Compose] = field(default_factory=list, init=False, repr=False)

    @classmethod
    def from_config(
        cls,
        config: TrainConfig,
        sources: Sequence[TrainingSource],
        augmentation: A.Compose,
        whole_image_transforms: Sequence[WholeImageTransform],
    ) -> Self:
        """Build the dataset with the settings in `config` that apply to its task."""
        raise NotImplementedError

    def __getitems__(self, indices: Sequence[SampleIndex]) -> list[InputAndTarget]:
        # Without loader processes, all other cores would be idle while one thread decodes.
        if get_worker_info() or all(map(self._is_cached, indices)):
            return [self[index] for index in indices]
        with ThreadPoolExecutor(torch.get_num_threads()) as executor:
            return list(executor.map(self.__getitem__, indices))

    def _is_cached(self, index: SampleIndex) -> bool:
        """Return whether the example needs no decoding."""
        return False

    def clear_cache(self) -> None:
        """Discard the decoded images, if the dataset holds any."""

    @contextmanager
    def _seed_augmentation(self, rng: Generator) -> Iterator[A.Compose]:
        """Yield a copy of `augmentation` that is seeded from `rng` and used by no other thread.

        A Compose stores its random state, and would repeat one stream in every worker and epoch.
        """
        try:
            augmentation = self._idle_augmentations.pop()
        except IndexError:
            augmentation = deepcopy(self.augmentation)
        seed = int(rng.integers(2**31))
        if self.independent_augmentation:
            augmentation.set_random_state(np.random.default_rng(seed), random.Random(seed))
        else:
            augmentation.set_random_seed(seed)  # This gives each transform the same stream.
        yield augmentation
        self._idle_augmentations.append(augmentation)


def sample_crop_slices(
    rng: Generator, mask: np.ndarray, crop_size: int, alignment_px: int
) -> tuple[slice, slice]:
    """Return the row and column slices of a random square crop.

    Most crops are positioned on a forged pixel of `mask`, because forged regions are small and
    uniform crops would usually miss them. The corner is a multiple of `alignment_px`.
    """
    max_corner = np.maximum(np.subtract(mask.shape, crop_size), 0)
    corner = rng.integers(max_corner + 1)
    if mask.any() and rng.random() < _FORGED_CROP_PROBABILITY:
        forged_pixel = np.unravel_index(rng.choice(np.flatnonzero(mask)), mask.shape)
        margin = crop_size // 8
        corner = np.clip(forged_pixel - rng.integers(margin, crop_size - margin, 2), 0, max_corner)
    top, left = corner - corner % alignment_px
    return slice(top, top + crop_size), slice(left, left + crop_size)


def _scale_example(scaling: Scaling, image: np.ndarray, mask: np.ndarray) -> ImageAndMask:
    """Apply `scaling` to the image and resize the mask to match."""
    image = scaling(image)
    return image, resize_mask(mask, image.shape)


@dataclass
class SegmentationDataset(TrainingDataset):
    """Scaled, cropped and augmented images (uint8, H×W×3) with their 0/1 masks (uint8, H×W).

    Attributes:
        scaling: The resizing that inference also applies.
        crop_size: Size in pixels of the square crops, or None for whole images.
        crop_alignment_px: Crop corners are multiples of this.
        whole_image_transforms: Applied before cropping; `augmentation` is applied after it.
    """

    scaling: Scaling
    crop_size: int | None = None
    crop_alignment_px: int = 1
    whole_image_transforms: Sequence[WholeImageTransform] = ()
    _cache: dict[tuple[int, int], ImageAndMask] = field(
        default_factory=dict, init=False, repr=False
    )
    _cache_bytes: int = field(default=0, init=False, repr=False)

    @classmethod
    def from_config(
        cls,
        config: TrainConfig,
        sources: Sequence[TrainingSource],
        augmentation: A.Compose,
        whole_image_transforms: Sequence[WholeImageTransform],
    ) -> Self:
        """Build the dataset with the scaling of `config.input` and the crop of `config.fit`."""
        scaling = Scaling.from_settings(config.input)
        if not (scaling.size or config.fit.crop):
            raise ForgelocError(
                "a batch needs images of one size: set input.size or fit.crop, got null for both"
            )
        return cls(
            sources,
            augmentation,
            scaling=scaling,
            crop_size=config.fit.crop,
            crop_alignment_px=config.fit.crop_step,
            whole_image_transforms=whole_image_transforms,
            independent_augmentation=config.fit.independent_augmentation,
        )

    def __getitem__(self, index: SampleIndex) -> InputAndTarget:
        image, mask = self._load_scaled_example(index)
        rng = np.random.default_rng([*index.seed, _AUGMENTATION_STREAM])
        for transform in self.whole_image_transforms:
            image, mask = transform(rng, image, mask, self.crop_size or 0)
        if self.scaling.size:
            image, mask = _scale_example(self.scaling, image, mask)
        if self.crop_size:
            window = sample_crop_slices(rng, mask, self.crop_size, self.crop_alignment_px)
            padding = [(0, self.crop_size - length) for length in mask[window].shape]
            image = np.pad(image[window], [*padding, (0, 0)], "edge")
            mask = np.pad(mask[window], padding, "edge")
        with self._seed_augmentation(rng) as augmentation:
            augmented = augmentation(image=image, mask=mask.view(np.uint8))
        return np.array(augmented["image"], order="C"), np.array(augmented["mask"], order="C")

    def _is_cached(self, index: SampleIndex) -> bool:
        """Return whether the scaled image is in the cache."""
        return index.cache_key in self._cache

    def clear_cache(self) -> None:
        """Discard the scaled images."""
        self._cache.clear()
        self._cache_bytes = 0

    @property
    def _loading_scaling(self) -> Scaling:
        """The scaling that precedes the cache and `whole_image_transforms`."""
        if any(transform.needs_unscaled_image for transform in self.whole_image_transforms):
            return replace(self.scaling, size=None)
        return self.scaling

    def _load_scaled_example(self, index: SampleIndex) -> ImageAndMask:
        """Load and scale an image, through a cache, as these two steps dominate loading time."""
        if self._is_cached(index):
            return self._cache[index.cache_key]
        source = self.sources[index.source_index]
        image, mask = source.load_example(index.sample_index, index.seed)
        image, mask = _scale_example(self._loading_scaling, image, mask)
        worker_info = get_worker_info()
        worker_count = worker_info.num_workers if worker_info else 1
        if source.is_cacheable and self._cache_bytes < MAX_CACHE_BYTES / worker_count:
            image.flags.writeable = mask.flags.writeable = False
            self._cache[index.cache_key] = image, mask
            self._cache_bytes += image.nbytes + mask.nbytes
        return image, mask


def _recompress_randomly(rng: Generator, image: np.ndarray, min_quality: int) -> np.ndarray:
    """Apply JPEG compression of a random quality in [`min_quality`, 95]."""
    return recompress_image(image, ".jpg", int(rng.integers(min_quality, 96)))


def degrade_reference(rng: Generator, original: np.ndarray) -> np.ndarray:
    """Simulate a published copy of `original`: random crop, downscaling, tone curve and JPEG."""
    if rng.random() < 0.25:
        top, left = (rng.random(2) * np.divide(original.shape[:2], 20)).astype(int)
        original = original[top:, left:]
    if rng.random() < 0.35:
        height, width = scale_shape(original.shape, rng.uniform(0.35, 0.95))
        resampling = rng.choice(
            [Image.Resampling.BOX, Image.Resampling.BILINEAR, Image.Resampling.LANCZOS]
        )
        original = np.asarray(Image.fromarray(original).resize((width, height), int(resampling)))
    if rng.random() < 0.25:
        curve = 255 * (np.arange(256) / 255) ** rng.uniform(0.7, 1.4)
        curve = (curve - 100) * rng.uniform(0.85, 1.25) + 100
        original = cv2.LUT(original, np.clip(np.rint(curve), 0, 255).astype(np.uint8))
    return _recompress_randomly(rng, original, 50) if rng.random() < 0.3 else original


def _align_pair(image: np.ndarray, reference: np.ndarray) -> AlignedPair:
    """Register `reference` to `image`, or stretch it if registration fails."""
    try:
        return register_reference(image, reference)
    except Refused:
        return stretch_reference(image, reference)


class ImagePairDataset(SegmentationDataset):
    """Images stacked with their degraded, registered originals (uint8, H×W×6), and masks."""

    def _load_scaled_example(self, index: SampleIndex) -> ImageAndMask:
        """Load and scale a pair. It depends on the seed, so it is not cached."""
        rng = np.random.default_rng([*index.seed, _PAIR_STREAM])
        source = self.sources[index.source_index]
        image, mask, original = source.load_example_with_original(index.sample_index, index.seed)
        if rng.random() < 0.45:
            image = _recompress_randomly(rng, image, 30)
        pair = _align_pair(image, degrade_reference(rng, original))
        return _scale_example(self.scaling, np.dstack([pair.image, pair.reference]), mask)


def _sample_dissimilar_pair(
    rng: Generator, blocks: np.ndarray, original_blocks: np.ndarray, forged_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sample a forged block with its original, or else two blocks at random positions."""
    for _ in range(_MAX_BLOCK_PAIR_ATTEMPTS):
        block_index, original_index = rng.integers(len(original_blocks), size=2)
        if len(forged_indices) and rng.random() < 0.75:
            block_index = original_index = rng.choice(forged_indices)
        block, original_block = blocks[block_index], original_blocks[original_index]
        if cv2.absdiff(block, original_block).mean() > _MIN_BLOCK_DIFFERENCE:
            return block, original_block
    # The image is nearly uniform; flipping the top bit guarantees a difference.
    return block, original_block ^ np.uint8(128)


@dataclass
class BlockPairDataset(TrainingDataset):
    """Pairs of blocks from one image and its original, half similar and half dissimilar.

    An item is the blocks (uint8, `pair_count`×2×`block_size`×`block_size`×3) and their labels
    (bool, `pair_count`; True for dissimilar).
    """

    block_size: int = 32
    pair_count: int = 16

    @classmethod
    def from_config(
        cls,
        config: TrainConfig,
        sources: Sequence[TrainingSource],
        augmentation: A.Compose,
        whole_image_transforms: Sequence[WholeImageTransform],
    ) -> Self:
        """Build the dataset with the block size of the network."""
        return cls(
            sources,
            augmentation,
            block_size=config.model.network["block"],
            independent_augmentation=config.fit.independent_augmentation,
        )

    def __getitem__(self, index: SampleIndex) -> InputAndTarget:
        rng = np.random.default_rng([*index.seed, _PAIR_STREAM])
        source = self.sources[index.source_index]
        image, mask, original = source.load_example_with_original(index.sample_index, index.seed)
        if image.shape != original.shape:
            aligned = _align_pair(image, original)
            image, original = aligned.image, aligned.reference
        blocks, original_blocks = self._extract_blocks(image), self._extract_blocks(original)
        forged_indices = self._find_forged_blocks(mask)

        with self._seed_augmentation(rng) as augmentation:
            similar_indices = rng.integers(len(original_blocks), size=self.pair_count // 2)
            similar_pairs = [
                (augmentation(image=block)["image"], block)
                for block in original_blocks[similar_indices]
            ]
        dissimilar_pairs = [
            _sample_dissimilar_pair(rng, blocks, original_blocks, forged_indices)
            for _ in similar_pairs
        ]
        is_dissimilar = np.repeat([False, True], len(similar_pairs))
        return np.array(similar_pairs + dissimilar_pairs), is_dissimilar

    def _extract_blocks(self, image: np.ndarray) -> np.ndarray:
        """Return the blocks of the image at the working size, in row-major order."""
        blocks = split_into_blocks(resize_to_working_size(image), self.block_size)
        return blocks.reshape(-1, self.block_size, self.block_size, 3)

    def _find_forged_blocks(self, mask: np.ndarray) -> np.ndarray:
        """Return the row-major indices of the blocks that count as forged."""
        grid_size = WORKING_SIZE_PX // self.block_size
        mask = resize_mask(mask, (WORKING_SIZE_PX, WORKING_SIZE_PX))
        forged_fractions = resize_image(mask.astype(np.float32), (grid_size, grid_size))
        return np.flatnonzero(forged_fractions >= _MIN_FORGED_BLOCK_FRACTION)


@dataclass
class ValidationDataset(Dataset[LoadedSample]):
    """The validation images as a detector receives them: unscaled, and one at a time."""

    samples: Sequence[Sample]
    needs_reference: bool

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> LoadedSample:
        inputs = LoadedSample.load(self.samples[index], with_reference=self.needs_reference)
        if self.needs_reference and not inputs.sample.is_forged:
            # An authentic image is its own reference. Without recompression, the verdict would
            # be calibrated on a case that cannot fail.
            return inputs.apply_attack(Attack("jpeg", 50 + index % 10 * 5))
        return inputs

    def iterate_calibration_examples(self) -> Iterator[LoadedSample]:
        """Yield up to 100 forgeries with their originals, for calibrating distance thresholds.

        Every second image is recompressed: on clean pairs alone, the lowest thresholds score best.
        """
        forgeries = [sample for sample in self.samples if sample.mask and sample.original]
        stride = 1 + len(forgeries) // _MAX_CALIBRATION_IMAGES
        for index, sample in enumerate(forgeries[::stride]):
            inputs = LoadedSample.load(sample, with_reference=True)
            yield inputs.apply_attack(Attack("jpeg", 50)) if index % 2 else inputs
