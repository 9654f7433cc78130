"""Concurrent examination of the inputs on the cores of this machine.

Threads suffice, because the decoders, OpenCV and the network backends release the GIL. They share
one copy of the model.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import cv2

from forgeloc.prediction.examination import Examination, Settings, examine_image
from forgeloc.prediction.inputs import InputImage

# Yields the examination of each image, in input order. Closing the generator cancels the rest.
Examiner = Callable[[Iterable[InputImage], Settings], Generator[Examination, None, None]]

# Each worker holds a decoded image. Further cores are used within the operations on one image.
_MAX_DEFAULT_WORKER_COUNT = 8
# A queued image holds only its path or its encoded outputs. The queue keeps the other workers
# busy while a large image delays the output.
_QUEUE_SIZE_PER_WORKER = 4


def get_default_worker_count() -> int:
    """Return one worker per core that this process may use, up to a limit."""
    return min(cv2.getNumThreads(), _MAX_DEFAULT_WORKER_COUNT)


@contextmanager
def divide_cores(worker_count: int) -> Iterator[None]:
    """Limit OpenCV, and the ONNX models loaded within the block, to one worker's share of cores."""
    core_count = cv2.getNumThreads()
    cv2.setNumThreads(max(1, round(core_count / worker_count)))
    try:
        yield
    finally:
        cv2.setNumThreads(core_count)


def examine_in_threads(
    images: Iterable[InputImage], settings: Settings, worker_count: int = 1
) -> Generator[Examination, None, None]:
    """An `Examiner` with `worker_count` threads, which reads a bounded number of `images` ahead."""
    executor = ThreadPoolExecutor(worker_count)
    futures: deque[Future[Examination]] = deque()
    try:
        for image in images:
            futures.append(executor.submit(examine_image, image, settings))
            if len(futures) == _QUEUE_SIZE_PER_WORKER * worker_count:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)
