"""AISMSNet's two-stage comparison of an image with its reference.

The Siamese stage compares the embeddings of co-located blocks. The refinement stage compares the
K-means colour centroids of 8×8 cells (eq. 4), computed for all cells in one batch.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from forgeloc.errors import ForgelocError
from forgeloc.imaging.masks import convert_distance_to_probability
from forgeloc.imaging.transforms import resize_image, split_into_blocks
from forgeloc.localizers.tiled import ForwardFunction, check_setting_keys

WORKING_SIZE_PX = 512
CELL_SIZE_PX = 8
CELL_GRID_SHAPE = (WORKING_SIZE_PX // CELL_SIZE_PX, WORKING_SIZE_PX // CELL_SIZE_PX)
_STAGES = ("siamese", "refinement")
_CLUSTER_COUNT = 3
_KMEANS_ITERATION_COUNT = 10
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)


def resize_to_working_size(image: np.ndarray) -> np.ndarray:
    """Resize `image` to a contiguous square of `WORKING_SIZE_PX`."""
    return np.ascontiguousarray(resize_image(image, (WORKING_SIZE_PX, WORKING_SIZE_PX)))


def _sort_by_luma(colours: np.ndarray, ranks: np.ndarray | slice = np.s_[:]) -> np.ndarray:
    """Sort N×K×3 `colours` along axis 1, darkest first, and select `ranks`."""
    order = (colours @ _LUMA_WEIGHTS).argsort(1, "stable")[:, ranks]
    return np.take_along_axis(colours, order[..., None], axis=1)


def _update_centroids(centroids: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Run one K-means step per cell; the centroid of an empty cluster is unchanged."""
    # |pixel - centroid|² without the term |pixel|², which is equal for all centroids.
    squared_norms = (centroids * centroids).sum(2, keepdims=True)
    distances = squared_norms - 2 * centroids @ pixels.swapaxes(1, 2)
    is_member = distances == distances.min(1, keepdims=True)
    for cluster in range(1, _CLUSTER_COUNT):
        is_member[:, cluster] &= ~is_member[:, :cluster].any(1)  # the lowest index wins a tie
    weights = is_member.astype(np.float32)
    cluster_sizes = weights.sum(2, keepdims=True)
    return np.where(cluster_sizes > 0, weights @ pixels / np.maximum(cluster_sizes, 1), centroids)


def compute_centroids(cells: np.ndarray) -> np.ndarray:
    """Cluster the colours of each cell with K-means.

    The paper initializes at random. Initializing at luma quantiles gives equal cells equal
    centroids.

    Args:
        cells: uint8, N×8×8×3.

    Returns:
        RGB centroids in [0, 1], N×3×3, darkest first.
    """
    pixel_count = CELL_SIZE_PX**2
    pixels = cells.reshape(-1, pixel_count, 3).astype(np.float32) / 255
    quantile_ranks = ((np.arange(_CLUSTER_COUNT) + 0.5) / _CLUSTER_COUNT * pixel_count).astype(int)
    centroids = _sort_by_luma(pixels, quantile_ranks)
    active_indices = np.arange(len(pixels))
    for _ in range(_KMEANS_ITERATION_COUNT):
        previous = centroids[active_indices]
        updated = _update_centroids(previous, pixels[active_indices])
        centroids[active_indices] = updated
        # Most cells converge in a few steps.
        active_indices = active_indices[(updated != previous).any((1, 2))]
    return _sort_by_luma(centroids)


def compute_cell_distances(
    image: np.ndarray, reference: np.ndarray, cell_mask: np.ndarray
) -> np.ndarray:
    """Return the mean distance between the two images' centroids in each selected cell.

    Args:
        image: uint8 RGB, H×W×3.
        reference: Aligned with `image`, of the same shape.
        cell_mask: Boolean, H/8 × W/8. The other cells get distance 0.
    """
    image_centroids = compute_centroids(split_into_blocks(image, CELL_SIZE_PX)[cell_mask])
    reference_centroids = compute_centroids(split_into_blocks(reference, CELL_SIZE_PX)[cell_mask])
    distances = np.zeros(cell_mask.shape, np.float32)
    distances[cell_mask] = np.linalg.norm(image_centroids - reference_centroids, axis=2).mean(1)
    return distances


def _expand_to_cells(block_values: np.ndarray) -> np.ndarray:
    """Repeat each block's value for all of its cells."""
    return cv2.resize(block_values, CELL_GRID_SHAPE, interpolation=cv2.INTER_NEAREST)


@dataclass(frozen=True)
class BlockMatcher:
    """Localizes differences from a reference by block embeddings and cell centroids.

    Attributes:
        forward: Maps uint8 blocks, B×block_size×block_size×3, to embeddings, B×D.
        block_size: In pixels at the working size.
        stages: "siamese", "refinement" or both.
        block_threshold: The embedding distance above which a block is forged.
        cell_threshold: The centroid distance above which a cell is forged.
    """

    forward: ForwardFunction
    block_size: int = 32
    stages: Sequence[str] = _STAGES
    block_threshold: float = 1
    cell_threshold: float = 0.05

    def __post_init__(self) -> None:
        if not self.stages or not set(self.stages) <= set(_STAGES):
            raise ForgelocError(
                f"input.stages must be a list of siamese, refinement or both, got {self.stages}"
            )

    @classmethod
    def from_settings(
        cls, forward: ForwardFunction, block_size: int, settings: Mapping[str, Any]
    ) -> "BlockMatcher":
        """Build from the `input` section of a config or checkpoint.

        Raises:
            ForgelocError: A key or a stage is unknown.
        """
        check_setting_keys(settings, ("stages", "block_threshold", "cell_threshold"))
        return cls(
            forward,
            block_size,
            stages=settings.get("stages", cls.stages),
            block_threshold=settings.get("block_threshold", cls.block_threshold),
            cell_threshold=settings.get("cell_threshold", cls.cell_threshold),
        )

    def compute_block_distances(self, image: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """Return the embedding distance per block of two images at the working size."""
        image_blocks = split_into_blocks(image, self.block_size)
        reference_blocks = split_into_blocks(reference, self.block_size)
        is_changed = (image_blocks != reference_blocks).any(axis=(2, 3, 4))
        distances = np.zeros(is_changed.shape, np.float32)
        if is_changed.any():
            # In a single batch, the first layer's 32 MB would be newly mapped at every call.
            image_embeddings = self.forward(image_blocks[is_changed])
            reference_embeddings = self.forward(reference_blocks[is_changed])
            distances[is_changed] = np.linalg.norm(image_embeddings - reference_embeddings, axis=1)
        return distances

    def select_candidate_cells(self, block_distances: np.ndarray) -> np.ndarray:
        """Return a boolean cell grid of the blocks above the threshold and their neighbours.

        The neighbours may contain the boundary of a forgery. Without the Siamese stage, all
        cells are selected.
        """
        if "siamese" not in self.stages:
            return np.ones(CELL_GRID_SHAPE, bool)
        is_forged = block_distances > self.block_threshold
        dilated = cv2.dilate(is_forged.view(np.uint8), np.ones((3, 3), np.uint8))
        return _expand_to_cells(dilated).view(bool)

    def combine_distances(
        self, block_distances: np.ndarray, cell_distances: np.ndarray
    ) -> np.ndarray:
        """Convert the distances of the enabled stages to one probability per cell."""
        if "refinement" not in self.stages:
            probabilities = convert_distance_to_probability(self.block_threshold, block_distances)
            return _expand_to_cells(probabilities)
        probabilities = convert_distance_to_probability(self.cell_threshold, cell_distances)
        return np.where(self.select_candidate_cells(block_distances), probabilities, 0)

    def __call__(self, image: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """Return H×W probabilities for `image` (uint8, H×W×3) and its aligned `reference`."""
        resized_image = resize_to_working_size(image)
        resized_reference = resize_to_working_size(reference)
        block_distances = self.compute_block_distances(resized_image, resized_reference)
        cell_distances = np.zeros(CELL_GRID_SHAPE, np.float32)
        if "refinement" in self.stages:
            cell_mask = self.select_candidate_cells(block_distances)
            cell_distances = compute_cell_distances(resized_image, resized_reference, cell_mask)
        return resize_image(self.combine_distances(block_distances, cell_distances), image.shape)
