import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from forgeloc.inference.batching import BatchedForward

TIMEOUT_SECONDS = 20
SHAPES = [(1, 4, 4, 3), (2, 4, 4, 3), (1, 4, 4, 3), (1, 6, 4, 3)]


def call_concurrently(forward, max_batch_pixels):
    """Queue one call per entry of SHAPES before any runs, and return their inputs and futures."""
    batched = BatchedForward(forward, max_batch_pixels)
    inputs = [np.full(shape, index, np.uint8) for index, shape in enumerate(SHAPES)]
    deadline = time.monotonic() + TIMEOUT_SECONDS
    with ThreadPoolExecutor(len(inputs)) as executor, batched._forward_lock:
        futures = [executor.submit(batched, images) for images in inputs]
        while len(batched._queue) < len(inputs):
            assert time.monotonic() < deadline
            time.sleep(0.001)
    return inputs, futures


@pytest.mark.parametrize(
    ("max_batch_pixels", "expected_batch_sizes"), [(64, [1, 4]), (0, [1, 1, 1, 2])]
)
def test_batched_forward_merges_equal_shapes_within_limit(max_batch_pixels, expected_batch_sizes):
    batch_sizes = []

    def forward(images):
        batch_sizes.append(len(images))
        return images[..., 0]

    inputs, futures = call_concurrently(forward, max_batch_pixels)
    assert sorted(batch_sizes) == expected_batch_sizes
    for images, future in zip(inputs, futures, strict=True):
        np.testing.assert_array_equal(future.result(), images[..., 0])


def test_batched_forward_raises_error_in_every_caller_of_batch():
    def forward(images):
        if images.shape[1] == 4:
            raise MemoryError
        return images

    _, futures = call_concurrently(forward, 64)
    assert [isinstance(future.exception(), MemoryError) for future in futures] == [1, 1, 1, 0]
