"""The limit on BLAS threads that `Detector.predict` holds while it runs."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

from forgeloc import Detector
from forgeloc.inference import detector
from forgeloc.inference.metadata import ModelMetadata
from helpers import make_image

TIMEOUT_SECONDS = 30


class BlockingForward:
    """A forward function that signals its start, then blocks until it is released."""

    def __init__(self):
        self.started = Event()
        self.released = Event()

    def __call__(self, images):
        self.started.set()
        assert self.released.wait(TIMEOUT_SECONDS)
        return np.zeros(images.shape[:3], np.float32)


@pytest.fixture
def thread_pools():
    """NumPy's BLAS pools, set to two threads each."""
    # Another test may have loaded a second BLAS library since the detector cached its pools.
    detector._get_blas_thread_pools.cache_clear()
    pools = ThreadpoolController().select(threading_layer="pthreads")
    if not pools.info():
        pytest.skip("needs a NumPy build whose BLAS uses pthreads")
    # Not a `with` block: inside one, threadpoolctl ignores the limits that other threads set.
    limiter = pools.limit(limits=2)
    detector._release_blas_control()
    yield pools
    limiter.restore_original_limits()
    detector._release_blas_control()


def get_thread_counts(pools):
    return {pool["num_threads"] for pool in pools.info()}


def test_predict_limits_blas_threads_for_provenance_and_source_search(thread_pools, monkeypatch):
    thread_counts = []

    def record_thread_counts(result):
        thread_counts.append(get_thread_counts(thread_pools))
        return result

    monkeypatch.setattr(detector, "read_provenance_report", lambda _: record_thread_counts(None))
    monkeypatch.setattr(detector, "find_copy_sources", lambda *_, **__: record_thread_counts({}))
    all_forged = Detector(ModelMetadata("all_forged"), lambda images: np.ones(images.shape[:3]))
    assert all_forged.predict(make_image(0)).source is None
    assert thread_counts == [{1}, {1}]


def test_predict_restores_blas_threads_after_last_overlapping_call(thread_pools):
    assert get_thread_counts(thread_pools) == {2}
    forwards = [BlockingForward(), BlockingForward()]
    with ThreadPoolExecutor(len(forwards)) as executor:
        futures = []
        for forward in forwards:
            blocking_detector = Detector(ModelMetadata("blocking"), forward)
            futures.append(executor.submit(blocking_detector.predict, make_image(0)))
            assert forward.started.wait(TIMEOUT_SECONDS)
        for forward, future in zip(forwards, futures, strict=True):
            assert get_thread_counts(thread_pools) == {1}
            forward.released.set()
            future.result(TIMEOUT_SECONDS)
        # Both worker threads are still alive here, as they would be in a server.
        assert get_thread_counts(thread_pools) == {2}
