"""Sharing one network between threads, with their concurrent inputs merged into batches."""

from concurrent.futures import Future
from dataclasses import dataclass, field
from threading import Lock
from typing import Any

import numpy as np

from forgeloc.localizers.forward import ForwardFunction


@dataclass(frozen=True, eq=False)
class _Request:
    """The images of one call, B×H×W×C, and their output."""

    images: np.ndarray
    output: Future[Any] = field(default_factory=Future)


class BatchedForward:
    """Runs one forward call at a time, and merges the calls that queue up meanwhile.

    No call waits for a batch to fill, so a single thread sees no delay.

    Args:
        forward: Each of its outputs has one entry per image along the first axis.
        max_batch_pixels: Calls with equal image shapes are merged up to this total of B×H×W. With
            0 none are merged, so that the rounding errors do not depend on the timing of threads.
    """

    def __init__(self, forward: ForwardFunction, max_batch_pixels: int) -> None:
        self._forward = forward
        self.max_batch_pixels = max_batch_pixels
        self._queue: list[_Request] = []
        self._queue_lock = Lock()
        self._forward_lock = Lock()

    def __call__(self, images: np.ndarray) -> Any:
        """Return `forward(images)`, or raise the error of the batch that contains `images`."""
        request = _Request(images)
        with self._queue_lock:
            self._queue.append(request)
        with self._forward_lock:
            if not request.output.done():
                self._run_batch(self._dequeue_batch(request))
        return request.output.result()

    def _dequeue_batch(self, first: _Request) -> list[_Request]:
        """Remove and return `first` and the queued requests that fit into its batch."""
        batch = [first]
        with self._queue_lock:
            self._queue.remove(first)
            for request in list(self._queue):
                pixel_count = sum(item.images[..., 0].size for item in (*batch, request))
                has_same_shape = request.images.shape[1:] == first.images.shape[1:]
                if has_same_shape and pixel_count <= self.max_batch_pixels:
                    self._queue.remove(request)
                    batch.append(request)
        return batch

    def _run_batch(self, batch: list[_Request]) -> None:
        """Call the network once, and give each request its outputs or the error."""
        try:
            outputs = self._forward(np.concatenate([request.images for request in batch]))
        except BaseException as error:  # No waiting thread may be left without an outcome.
            for request in batch:
                request.output.set_exception(error)
            return
        start = 0
        for request in batch:
            rows = slice(start, start + len(request.images))
            if isinstance(outputs, dict):
                request.output.set_result({name: array[rows] for name, array in outputs.items()})
            else:
                request.output.set_result(outputs[rows])
            start = rows.stop
