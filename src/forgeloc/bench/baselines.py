"""AISMSNet's block matching as the paper describes it, the baseline of the vectorized matcher."""

import numpy as np

from forgeloc.imaging.transforms import split_into_blocks
from forgeloc.localizers.block_matching import CELL_GRID_SHAPE, CELL_SIZE_PX, BlockMatcher


def _compute_centroids(cell: np.ndarray) -> np.ndarray:
    """Return the three K-means colour centroids of an RGB cell, sorted by brightness."""
    # Imported here so that it does not count towards the vectorized matcher's peak memory.
    from sklearn.cluster import KMeans

    centroids = KMeans(3, n_init=1, random_state=0).fit(cell.reshape(-1, 3) / 255).cluster_centers_
    return centroids[centroids.sum(1).argsort()]


def match_blocks_sequentially(
    matcher: BlockMatcher, image: np.ndarray, reference: np.ndarray
) -> np.ndarray:
    """Compare two images with one forward pass per block and one K-means fit per cell.

    Args:
        matcher: Supplies the block encoder and the thresholds.
        image: The suspect image, uint8 RGB at the matcher's working size.
        reference: Its original, of the same shape.

    Returns:
        The forgery probability of each cell, in `CELL_GRID_SHAPE`.
    """
    image_blocks = split_into_blocks(image, matcher.block_size)
    reference_blocks = split_into_blocks(reference, matcher.block_size)
    block_distances = np.zeros(image_blocks.shape[:2], np.float32)
    for index in np.ndindex(block_distances.shape):
        image_embedding = matcher.forward(image_blocks[index][None])
        reference_embedding = matcher.forward(reference_blocks[index][None])
        block_distances[index] = np.linalg.norm(image_embedding - reference_embedding)

    image_cells = split_into_blocks(image, CELL_SIZE_PX)
    reference_cells = split_into_blocks(reference, CELL_SIZE_PX)
    cell_distances = np.zeros(CELL_GRID_SHAPE, np.float32)
    for row, column in np.argwhere(matcher.select_candidate_cells(block_distances)):
        image_centroids = _compute_centroids(image_cells[row, column])
        reference_centroids = _compute_centroids(reference_cells[row, column])
        centroid_distances = np.linalg.norm(image_centroids - reference_centroids, axis=1)
        cell_distances[row, column] = centroid_distances.mean()
    return matcher.combine_distances(block_distances, cell_distances)
