"""Examination of the inputs on a Ray cluster, with Ray Data. Requires the extra `ray`.

The actors read the inputs from a shared file system and return the encoded outputs. Only the driver
writes the output directory, so it has the same content, and resumes in the same way, as locally.
"""

import logging
import math
import os
import pickle
import sys
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple, Self

import cv2
import ray
import ray.data

from forgeloc.errors import ForgelocError
from forgeloc.imaging.io import configure_pillow
from forgeloc.inference.detector import Detector
from forgeloc.inference.registry import get_shipped_path
from forgeloc.prediction.examination import Examination, Model, Settings, examine_image
from forgeloc.prediction.inputs import InputImage
from forgeloc.prediction.workers import Examiner

# A block is the unit of scheduling, and of repetition after an actor dies.
_IMAGES_PER_BLOCK = 4
# By default Ray retries without limit, so a file that crashes each actor would hang the run.
_MAX_BLOCK_RETRY_COUNT = 3
# Decoding and rendering take longer than the network does on a GPU.
_WORKERS_PER_GPU = 4


class _ModelSource(NamedTuple):
    """Identifies a model on any node.

    Attributes:
        name: A baseline's name, an absolute path, or the file name of a shipped model.
        model_id: The expected ID, which covers the model's files and the forgeloc version.
        is_shipped: Whether `name` is in the package, whose path may differ between nodes.
    """

    name: str
    model_id: str
    is_shipped: bool = False

    @classmethod
    def from_model(cls, model: Model) -> Self:
        path = model.detector.model_path
        if path and path == get_shipped_path(path.stem, path.suffix):
            return cls(path.name, model.model_id, is_shipped=True)
        name = str(path.absolute()) if path else model.description["name"]
        return cls(name, model.model_id)

    def load_model(self, device: str | None) -> Model:
        path = Path(self.name)
        name_or_path = get_shipped_path(path.stem, path.suffix) if self.is_shipped else self.name
        model = Model.from_detector(Detector.load(name_or_path, device))
        if model.model_id != self.model_id:
            raise ForgelocError(
                f"a node loaded the model {model.model_id}, expected {self.model_id}; "
                "every node needs the same forgeloc version and model files"
            )
        return model


class _Actor:
    """Maps a row with a pickled `InputImage` to one with its pickled `Examination`."""

    def __init__(
        self, sources: list[_ModelSource], device: str | None, *, include_gps: bool
    ) -> None:
        cv2.setNumThreads(1)  # An actor reserves one CPU.
        configure_pillow()
        self._sources = sources
        self._device = device
        self._include_gps = include_gps

    @cached_property
    def _settings(self) -> Settings:
        """Loaded on first use, because Ray restarts an actor whose constructor raises."""
        model, *fallback_models = (source.load_model(self._device) for source in self._sources)
        return Settings(model, next(iter(fallback_models), None), self._include_gps)

    def __call__(self, row: dict[str, bytes]) -> dict[str, bytes]:
        examination = examine_image(pickle.loads(row["image"]), self._settings)
        return {"examination": pickle.dumps(examination)}


def _serialize_input(image: InputImage) -> dict[str, bytes]:
    """Return the row of `image`, with paths that do not depend on the working directory."""
    reference = image.reference.absolute() if image.reference else None
    return {"image": pickle.dumps(replace(image, path=image.path.absolute(), reference=reference))}


def _count_available_workers(gpu_fraction: float) -> int:
    """Return how many actors fit into the cluster, each with one CPU and `gpu_fraction` GPUs."""
    resources = ray.cluster_resources()
    worker_count = resources.get("CPU", 0)
    if gpu_fraction:
        worker_count = min(worker_count, resources.get("GPU", 0) / gpu_fraction)
    if worker_count < 1:
        raise ForgelocError(f"--ray: the cluster has no {'GPU' if gpu_fraction else 'CPU'}")
    return int(worker_count)


def _examine_on_cluster(
    images: Iterable[InputImage],
    settings: Settings,
    *,
    worker_count: int,
    device: str | None,
    gpu_fraction: float,
) -> Generator[Examination, None, None]:
    """An `Examiner` with at most `worker_count` actors."""
    rows = list(map(_serialize_input, images))
    if not rows:
        return
    block_count = math.ceil(len(rows) / _IMAGES_PER_BLOCK)
    actor_count = min(worker_count, block_count)
    models = filter(None, (settings.model, settings.fallback_model))
    dataset = ray.data.from_items(rows, override_num_blocks=block_count).map(
        _Actor,
        fn_constructor_args=(list(map(_ModelSource.from_model, models)), device),
        fn_constructor_kwargs={"include_gps": settings.include_gps},
        compute=ray.data.ActorPoolStrategy(
            min_size=1, max_size=actor_count, initial_size=actor_count
        ),
        num_cpus=1,
        num_gpus=gpu_fraction,
        max_task_retries=_MAX_BLOCK_RETRY_COUNT,
    )
    try:
        for row in dataset.iter_rows():
            yield pickle.loads(row["examination"])
    except ray.exceptions.RayError as error:
        cause = str(error).strip().rpartition("\n")[2]  # The other lines are a remote traceback.
        if isinstance(error, ray.exceptions.RayActorError):
            cause = (
                f"a worker died {_MAX_BLOCK_RETRY_COUNT + 1} times on the same images, "
                "from a crash or a lack of memory"
            )
        raise ForgelocError(
            f"--ray: {cause}; completed results are kept, and a rerun continues from them"
        ) from error


@contextmanager
def _open_connection(address: str) -> Iterator[None]:
    """Connect within the block, and redirect stdout, to which Ray prints the cluster's errors."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    with redirect_stdout(sys.stderr):
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise ForgelocError(f"--ray: cannot connect to {address} ({error})") from error
        try:
            yield
        finally:
            ray.shutdown()


@contextmanager
def connect_cluster(
    address: str, worker_count: int | None, device: str | None
) -> Iterator[Examiner]:
    """Connect to a running cluster, and yield an `Examiner` that uses it within the block.

    Args:
        address: The head node's HOST:PORT, or "auto".
        worker_count: The maximum number of actors; by default, as many as the cluster fits.
        device: The actors' device. With "cuda", each reserves a share of a GPU.

    Raises:
        ForgelocError: `address` is invalid or unreachable, or the cluster lacks the resources.
    """
    # Ray would start a cluster for these two, and Ray Data does not run through Ray Client.
    if address in ("", "local") or "://" in address:
        raise ForgelocError(f"--ray: expected a cluster's HOST:PORT or auto, got {address!r}")
    with _open_connection(address):
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order = True
        context.enable_progress_bars = False
        gpu_fraction = 1 / _WORKERS_PER_GPU if device and device.startswith("cuda") else 0
        yield partial(
            _examine_on_cluster,
            worker_count=worker_count or _count_available_workers(gpu_fraction),
            device=device,
            gpu_fraction=gpu_fraction,
        )
