import numpy as np
import pytest
from sklearn.cluster import KMeans

from forgeloc.imaging.transforms import split_into_blocks
from forgeloc.localizers.block_matching import BlockMatcher, compute_centroids
from localizers.localizer_helpers import HOST, MASK, compute_f1

UNALIGNED_MASK = np.roll(MASK, (7, 11), (0, 1))
FORGERY = np.where(UNALIGNED_MASK[..., None], np.uint8(255), HOST)


def embed_mean_colour(blocks):
    return blocks.mean((1, 2)) / 10


def test_compute_centroids_matches_sklearn():
    cells = split_into_blocks(HOST[:32, :32], 8).reshape(-1, 64, 3)
    luma_weights = [0.299, 0.587, 0.114]
    for cell, centroids in zip(cells / 255, compute_centroids(cells), strict=True):
        initial_centroids = cell[np.argsort(cell @ luma_weights, kind="stable")[[10, 32, 53]]]
        kmeans = KMeans(3, init=initial_centroids, n_init=1, max_iter=10, tol=0).fit(cell)
        expected = kmeans.cluster_centers_[np.argsort(kmeans.cluster_centers_ @ luma_weights)]
        assert centroids == pytest.approx(expected, abs=1e-5)


def test_block_matcher_refinement_improves_f1():
    def score_stages(*stages):
        probabilities = BlockMatcher(embed_mean_colour, stages=stages)(FORGERY, HOST)
        return compute_f1(probabilities > 0.5, UNALIGNED_MASK)

    refined_f1 = score_stages("siamese", "refinement")
    assert 0.7 < score_stages("siamese") < refined_f1
    assert refined_f1 > 0.9


def test_block_matcher_skips_refinement_below_block_threshold():
    matcher = BlockMatcher.from_settings(embed_mean_colour, 32, {"block_threshold": 99})
    assert not matcher(FORGERY, HOST).any()
