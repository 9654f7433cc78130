"""Find the edited regions of images; write maps, verdicts and report.html."""

import json
import signal
import sys
import threading
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from forgeloc.cli.arguments import parse_positive_integer
from forgeloc.errors import ForgelocError

if TYPE_CHECKING:
    from forgeloc.inference.detector import Detector
    from forgeloc.prediction.workers import Examiner

_DEFAULT_REFERENCE_MODEL = "aismsnet"
# As a shell reports a process that SIGTERM ended.
_SIGTERM_EXIT_CODE = 128 + signal.SIGTERM


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `forgeloc predict` to `parser`."""
    parser.add_argument(
        "inputs", metavar="INPUT", type=Path, nargs="+", help="images, or directories to search"
    )
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        required=True,
        help="the output directory; a rerun adds to it and skips the images that are done",
    )
    parser.add_argument(
        "--model",
        metavar="NAME|RUN_DIR|FILE",
        help="a shipped model, a baseline, a run directory, a checkpoint or an ONNX export; "
        f"default: fusion, or {_DEFAULT_REFERENCE_MODEL} with --reference; scout is faster",
    )
    parser.add_argument(
        "--reference",
        metavar="FILE|DIR",
        type=Path,
        help="the original image, or a directory of originals with the same names as the inputs; "
        "an input without an original there gets the default blind model",
    )
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="delete the earlier results in DIR first; edited files are moved to DIR/preserved",
    )
    parser.add_argument(
        "--gps", action="store_true", help="include GPS coordinates in the tables and the report"
    )
    parser.add_argument(
        "--json", action="store_true", help="print the row of each input, as JSON Lines"
    )
    parser.add_argument(
        "--device", help="cpu, cuda, cuda:N or another PyTorch device, for the networks"
    )
    parser.add_argument(
        "--workers",
        metavar="N",
        type=parse_positive_integer,
        help="images to examine at a time (default: one per core, up to 8 without --ray)",
    )
    parser.add_argument(
        "--ray",
        metavar="ADDRESS",
        help="examine the images on the running Ray cluster at HOST:PORT, or `auto`",
    )


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Turn SIGTERM into `SystemExit` within the block, so that the report is still written."""
    if threading.current_thread() is not threading.main_thread():  # Only it may set a handler.
        yield
        return
    previous_handler = signal.signal(signal.SIGTERM, lambda *_: sys.exit(_SIGTERM_EXIT_CODE))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


@contextmanager
def _open_examiner(arguments: Namespace, image_count: int) -> Iterator["Examiner"]:
    """Yield the workers that `--ray` and `--workers` select. Load the models within the block."""
    from forgeloc.prediction import workers

    if arguments.ray is None:
        worker_count = min(arguments.workers or workers.get_default_worker_count(), image_count)
        with workers.divide_cores(worker_count):
            yield partial(workers.examine_in_threads, worker_count=worker_count)
        return
    if not find_spec("ray"):
        raise ForgelocError("--ray requires Ray; install forgeloc with the extra `ray`")
    from forgeloc.prediction.ray_workers import connect_cluster

    with connect_cluster(arguments.ray, arguments.workers, arguments.device) as examiner:
        yield examiner


def _load_shipped_detector(name: str, device: str | None) -> "Detector":
    """Load by path, so that a run directory named like the model is not loaded in its stead."""
    from forgeloc.inference.detector import Detector
    from forgeloc.inference.registry import get_shipped_path

    return Detector.load(get_shipped_path(name), device)


def _load_detector(
    model: str | None, reference_path: Path | None, device: str | None
) -> "Detector":
    """Load `--model` or its default, and check that it agrees with `--reference`."""
    from forgeloc.inference.detector import Detector
    from forgeloc.inference.registry import DEFAULT_MODEL

    if not model:
        name = _DEFAULT_REFERENCE_MODEL if reference_path else DEFAULT_MODEL
        return _load_shipped_detector(name, device)
    detector = Detector.load(model, device)
    if detector.needs_reference and not reference_path:
        raise ForgelocError(f"--model {model} needs the original image; pass --reference")
    if reference_path and not detector.needs_reference:
        raise ForgelocError(
            f"--model {model} takes no --reference; --model {_DEFAULT_REFERENCE_MODEL} does"
        )
    return detector


def _print_row(file: TextIO, row: dict[str, Any]) -> None:
    print(json.dumps(row), file=file)


def run_command(arguments: Namespace) -> int:
    """Run `forgeloc predict`; return 1 if any of its inputs failed, else 0."""
    from forgeloc.inference.registry import DEFAULT_MODEL
    from forgeloc.prediction.examination import Model, Settings
    from forgeloc.prediction.inputs import collect_inputs
    from forgeloc.prediction.pipeline import predict_images

    images = collect_inputs(arguments.inputs, arguments.reference)
    # With a cluster, this process only describes the models, and may lack the workers' device.
    device = arguments.device if arguments.ray is None else "cpu"
    # Bound before the connection to a cluster redirects `sys.stdout`.
    on_row = partial(_print_row, sys.stdout) if arguments.json else None
    image_count = max(1, sum(not image.error for image in images))
    with _open_examiner(arguments, image_count) as examiner, _exit_on_sigterm():
        model = Model.from_detector(_load_detector(arguments.model, arguments.reference, device))
        fallback_model = None
        if arguments.reference and any(not (image.reference or image.error) for image in images):
            fallback_model = Model.from_detector(_load_shipped_detector(DEFAULT_MODEL, device))
        summary = predict_images(
            images,
            Settings(model, fallback_model, include_gps=arguments.gps),
            arguments.out,
            examiner=examiner,
            overwrite=arguments.overwrite,
            on_row=on_row,
        )
    return 1 if summary.counts["error"] else 0
