"""Localization with a segmentation network: input scaling, tiling and blending."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby, product
from typing import Any

import cv2
import numpy as np

from forgeloc.errors import ForgelocError, Refused
from forgeloc.imaging.transforms import limit_size, resize_image
from forgeloc.localizers.forward import (
    CONFIDENCE_OUTPUT,
    IMAGE_LOGIT_OUTPUT,
    MAIN_OUTPUT,
    ForwardFunction,
    convert_to_named_outputs,
)
from forgeloc.localizers.localization import Localization

# The rows and columns of a tile.
_Tile = tuple[slice, slice]

_MIN_INPUT_SIZE_PX = 32
_MAX_INPUT_SIZE_PX = 16384
_JPEG_GRID_PX = 16
_MAX_TILE_STRIDE_FRACTION = 0.75
# The overview is computed only for images that are larger than it by this factor.
_MIN_OVERVIEW_REDUCTION = 1.4
_MIN_OVERVIEW_REGION_FRACTION = 0.03
# The mean full-resolution probability that a region of the overview must exceed.
_MIN_OVERVIEW_REGION_SUPPORT = 0.3
# Keys of the `input` section of a config or checkpoint, and the fields of `Scaling` that they set.
_SCALING_FIELDS_BY_KEY = {
    "size": "size",
    "max_side": "max_size",
    "tile": "tile_size",
    "overview": "overview_size",
    "detail": "detail_size",
}


def check_setting_keys(settings: Mapping[str, Any], valid_keys: Collection[str]) -> None:
    """Raise `ForgelocError` if the `input` section `settings` has a key outside `valid_keys`."""
    for key in settings:
        if key not in valid_keys:
            raise ForgelocError(f"unknown key input.{key}; expected one of {', '.join(valid_keys)}")


@dataclass(frozen=True)
class Scaling:
    """The resolution at which a network processes images. All values are in pixels.

    Attributes:
        size: If set, every image is resized to `size`×`size`.
        max_size: Otherwise, an image is downscaled only if a dimension exceeds this.
        tile_size: A scaled image that is larger is processed in tiles.
        overview_size: If set, the longer dimension of a second, low-resolution pass.
        detail_size: If set, the longer dimension of a second, high-resolution comparison with
            the reference; see `DetailLocalizer`.
    """

    size: int | None = None
    max_size: int = 2048
    tile_size: int = 512
    overview_size: int | None = None
    detail_size: int | None = None

    def __post_init__(self) -> None:
        for key, field_name in _SCALING_FIELDS_BY_KEY.items():
            value = getattr(self, field_name)
            if value is None:
                continue
            if type(value) is not int or not _MIN_INPUT_SIZE_PX <= value <= _MAX_INPUT_SIZE_PX:
                raise ForgelocError(
                    f"input.{key} must be {_MIN_INPUT_SIZE_PX} to {_MAX_INPUT_SIZE_PX} pixels, "
                    f"got {value!r}"
                )

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "Scaling":
        """Build from the `input` section of a config or checkpoint, ignoring `copies`.

        Raises:
            ForgelocError: A key is unknown or a value is out of range.
        """
        check_setting_keys(settings, [*_SCALING_FIELDS_BY_KEY, "copies"])
        fields = _SCALING_FIELDS_BY_KEY.items()
        return cls(**{field_name: settings[key] for key, field_name in fields if key in settings})

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """Resize `image` (H×W×C) to the network's resolution."""
        if self.size:
            return resize_image(image, (self.size, self.size))
        return limit_size(image, self.max_size)


def _compute_tile_spans(length: int, tile_size: int) -> list[slice]:
    """Cover one axis with tiles that overlap by about a quarter and start on the JPEG grid."""
    if length <= tile_size:
        return [slice(0, length)]
    tile_count = int(np.ceil((length - tile_size) / (_MAX_TILE_STRIDE_FRACTION * tile_size))) + 1
    *starts, last_start = (
        int(start) // _JPEG_GRID_PX * _JPEG_GRID_PX
        for start in np.linspace(0, length - tile_size, tile_count)
    )
    return [*(slice(start, start + tile_size) for start in starts), slice(last_start, length)]


def _iterate_tile_batches(
    image: np.ndarray, tile_size: int, max_batch_pixels: int
) -> Iterator[list[_Tile]]:
    """Yield the tiles of `image` in batches of one shape, with at least one tile in each."""

    def get_shape(tile: _Tile) -> tuple[int, ...]:
        return image[tile].shape[:2]

    row_spans, column_spans = (_compute_tile_spans(length, tile_size) for length in image.shape[:2])
    all_tiles = sorted(product(row_spans, column_spans), key=get_shape)
    for (height, width), group in groupby(all_tiles, get_shape):
        tiles, batch_size = list(group), max(1, max_batch_pixels // (height * width))
        for start in range(0, len(tiles), batch_size):
            yield tiles[start : start + batch_size]


def _make_blend_weights(span: slice) -> np.ndarray:
    """Return a triangular window over `span`."""
    ramp = np.arange(1, span.stop - span.start + 1, dtype=np.float32)
    return np.minimum(ramp, ramp[::-1])


def _merge_overview(probabilities: np.ndarray, overview: np.ndarray) -> np.ndarray:
    """Add the large regions of `overview` that `probabilities` supports, often only at the edge."""
    labels = np.asarray(cv2.connectedComponents((overview > 0.5).view(np.uint8))[1], int)
    areas = np.bincount(labels.ravel())
    support = np.bincount(labels.ravel(), resize_image(probabilities, overview.shape).ravel())
    is_large = areas > _MIN_OVERVIEW_REGION_FRACTION * overview.size
    is_selected = is_large & (support > _MIN_OVERVIEW_REGION_SUPPORT * areas)
    is_selected[0] = False  # the background
    selected_regions = np.where(is_selected[labels], overview, 0)
    return np.maximum(probabilities, resize_image(selected_regions, probabilities.shape))


@dataclass(frozen=True)
class NetworkLocalizer:
    """Applies a segmentation network to images of any size.

    Attributes:
        forward: Maps uint8 images, B×H×W×C, to probabilities, B×H×W, or to named outputs.
        scaling: The resolution that the network was trained at.
    """

    forward: ForwardFunction
    scaling: Scaling

    def _predict_batch(self, images: np.ndarray) -> list[dict[str, np.ndarray]]:
        """Return the named outputs of each image, with maps at the size of the images."""
        outputs = convert_to_named_outputs(self.forward(images))
        return [
            {
                name: resize_image(batch[index], image.shape) if batch.ndim > 1 else batch[index]
                for name, batch in outputs.items()
            }
            for index, image in enumerate(images)
        ]

    def _predict_tiles(self, image: np.ndarray) -> dict[str, np.ndarray]:
        """Return the maps blended from overlapping tiles, and the tiles' highest image logit."""
        tile_size = self.scaling.size or self.scaling.tile_size
        if max(image.shape[:2]) <= tile_size:
            return self._predict_batch(image[None])[0]
        weight_sum = np.zeros(image.shape[:2], np.float32)
        weighted_sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros_like(weight_sum))
        image_logits = []
        max_batch_pixels = getattr(self.forward, "max_batch_pixels", 0)
        for tiles in _iterate_tile_batches(image, tile_size, max_batch_pixels):
            batch = np.stack([image[tile] for tile in tiles])
            for tile, outputs in zip(tiles, self._predict_batch(batch), strict=True):
                if IMAGE_LOGIT_OUTPUT in outputs:
                    image_logits.append(outputs.pop(IMAGE_LOGIT_OUTPUT))
                # The weights decrease towards the tile border, which prevents seams.
                weights = np.outer(*map(_make_blend_weights, tile))
                weight_sum[tile] += weights
                for name, tile_map in outputs.items():
                    weighted_sums[name][tile] += weights * tile_map
        maps = {name: weighted_sum / weight_sum for name, weighted_sum in weighted_sums.items()}
        return maps | {IMAGE_LOGIT_OUTPUT: np.max(image_logits)} if image_logits else maps

    def localize_image(
        self, image: np.ndarray, reference: np.ndarray | None = None
    ) -> Localization:
        """Return H×W probabilities for `image` (uint8, H×W×3), and the network's other outputs.

        An aligned `reference` of the same shape is passed to the network as three more channels.
        The overview contributes only to the probabilities.

        Raises:
            Refused: The network's image score is not finite.
        """
        scaled_image = self.scaling(image if reference is None else np.dstack([image, reference]))
        outputs = self._predict_tiles(scaled_image)
        probabilities, image_logit = outputs[MAIN_OUTPUT], outputs.get(IMAGE_LOGIT_OUTPUT)
        if image_logit is not None and not np.isfinite(image_logit):
            raise Refused(f"the network's label output must be finite, got {image_logit}")
        overview_size = self.scaling.overview_size
        if overview_size and max(scaled_image.shape[:2]) > _MIN_OVERVIEW_REDUCTION * overview_size:
            (overview,) = self._predict_batch(limit_size(scaled_image, overview_size)[None])
            probabilities = _merge_overview(probabilities, overview[MAIN_OUTPUT])
        return Localization(
            resize_image(probabilities, image.shape),
            outputs.get(CONFIDENCE_OUTPUT),
            image_logit=None if image_logit is None else float(image_logit),
        )

    def __call__(self, image: np.ndarray, reference: np.ndarray | None = None) -> np.ndarray:
        """Return only the probabilities of `localize_image`."""
        return self.localize_image(image, reference).probabilities
