"""The vectorized block matcher against its sequential baseline."""

import numpy as np

from forgeloc.bench.baselines import match_blocks_sequentially
from forgeloc.localizers.block_matching import WORKING_SIZE_PX, BlockMatcher
from helpers import make_image


def test_block_matcher_flags_same_cells_as_sequential_baseline():
    matcher = BlockMatcher(lambda blocks: blocks.mean((1, 2)), block_threshold=5)
    reference = make_image(0, WORKING_SIZE_PX, WORKING_SIZE_PX)
    image = reference.copy()
    image[64:128, 200:240] = 255 - image[64:128, 200:240] // 4
    expected = match_blocks_sequentially(matcher, image, reference) > 0.5
    assert expected.sum() == 8 * 5
    assert np.array_equal(matcher(image, reference)[4::8, 4::8] > 0.5, expected)
