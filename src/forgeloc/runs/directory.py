"""The files of a run directory, its lock and its log."""

import logging
import platform
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from omegaconf import OmegaConf

from forgeloc.errors import FileError
from forgeloc.files import (
    atomic_write,
    check_format_version,
    read_json,
    sanitize_directory_name,
    write_json,
)
from forgeloc.inference.registry import BEST_CHECKPOINT
from forgeloc.runs.source_code import read_git_commit

FORMAT_VERSION = 1

# The entries of a result directory, which holds the scores of one test set under one attack.
METRICS_FILE = "metrics.json"
PER_IMAGE_FILE = "per_image.csv"
SHEET_FILE = "sheet.png"
EXAMPLES_DIRECTORY = "examples"
ATTACKED_DIRECTORY = "attacked"
MAPS_DIRECTORY = "maps"
WORST_SHEET_FILE = "worst.png"

_TEST_SETS_DIRECTORY = "test"
_RESULT_ENTRIES = (
    METRICS_FILE,
    PER_IMAGE_FILE,
    SHEET_FILE,
    EXAMPLES_DIRECTORY,
    ATTACKED_DIRECTORY,
    MAPS_DIRECTORY,
    WORST_SHEET_FILE,
    _TEST_SETS_DIRECTORY,
)
# Every value of `RunDirectory.get_result_directory`, relative to the run.
_RESULT_DIRECTORY_PATTERNS = (".", "*", f"{_TEST_SETS_DIRECTORY}/*", f"{_TEST_SETS_DIRECTORY}/*/*")
# The entries that `data.factory` writes into a run directory.
_DATA_ENTRIES = ("problems.csv", "demo_data", "made_data")
_RECORDED_PACKAGES = (
    "forgeloc",
    "torch",
    "lightning",
    "timm",
    "torchmetrics",
    "hydra-core",
    "albumentations",
    "numpy",
    "opencv-python-headless",
    "pillow",
    "pytorch-optimizer",
)


@dataclass(frozen=True)
class RunDirectory:
    """The output directory of one training or evaluation job. It need not exist yet."""

    path: Path

    @property
    def config_path(self) -> Path:
        """The resolved config."""
        return self.path / "config.yaml"

    @property
    def versions_path(self) -> Path:
        """The format version, the package versions and the digest of the config defaults."""
        return self.path / "versions.json"

    @property
    def inputs_path(self) -> Path:
        """The digests of the datasets and of the user's code."""
        return self.path / "inputs.json"

    @property
    def finished_path(self) -> Path:
        """The job's metrics and statistics; written last, so it indicates completion."""
        return self.path / "finished.json"

    @property
    def error_path(self) -> Path:
        """The error message of a failed sweep row."""
        return self.path / "error.txt"

    @property
    def split_path(self) -> Path:
        """The split of each image of the main dataset."""
        return self.path / "split.csv"

    @property
    def summary_path(self) -> Path:
        """The table with one row per result, if there are several results."""
        return self.path / "summary.csv"

    @property
    def wandb_id_path(self) -> Path:
        """The ID of the Weights & Biases run."""
        return self.path / "wandb_id.txt"

    @property
    def best_checkpoint_path(self) -> Path:
        """The checkpoint with the highest validation F1."""
        return self.path / BEST_CHECKPOINT

    @property
    def last_checkpoint_path(self) -> Path:
        """The checkpoint that training resumes from."""
        return self.best_checkpoint_path.with_name("last.ckpt")

    def get_result_directory(self, test_set: str | None, attack_name: str | None) -> Path:
        """Return `[test/TEST_SET/][ATTACK_NAME]` in the run.

        Args:
            test_set: None if the run has only one test set.
            attack_name: None if the run has only one attack.
        """
        directory = self.path
        if test_set is not None:
            directory = directory / _TEST_SETS_DIRECTORY / sanitize_directory_name(test_set)
        return directory if attack_name is None else directory / attack_name

    def list_metrics_paths(self) -> list[Path]:
        """Return the sorted paths of the run's `metrics.json` files."""
        return sorted(
            path
            for pattern in _RESULT_DIRECTORY_PATTERNS
            for path in self.path.glob(f"{pattern}/{METRICS_FILE}")
        )

    def list_sheet_paths(self) -> list[Path]:
        """Return the contact sheet of each test set, if the run has only one attack."""
        test_set_sheets = self.path.glob(f"{_TEST_SETS_DIRECTORY}/*/{SHEET_FILE}")
        return [*self.path.glob(SHEET_FILE), *sorted(test_set_sheets)]

    def list_result_entries(self) -> list[Path]:
        """Return the existing top-level files and directories that hold test results."""
        attack_directories = [path.parent for path in self.path.glob(f"*/{METRICS_FILE}")]
        paths = [self.summary_path, *(self.path / name for name in _RESULT_ENTRIES)]
        return [path for path in dict.fromkeys(paths + attack_directories) if path.exists()]

    def list_existing_outputs(self) -> list[Path]:
        """Return the existing files and directories that a job would write to."""
        paths = (
            self.config_path,
            self.split_path,
            self.summary_path,
            self.finished_path,
            self.inputs_path,
            self.wandb_id_path,
            self.best_checkpoint_path.parent,
            *(self.path / name for name in (*_RESULT_ENTRIES, *_DATA_ENTRIES)),
        )
        return [path for path in paths if path.exists()]

    def is_run(self) -> bool:
        """Return whether a job has stored its config here."""
        return self.versions_path.exists() and self.config_path.exists()

    def is_table_source(self) -> bool:
        """Return whether this is a run or an output of `forgeloc score`, rather than a sweep."""
        return self.config_path.exists() or (self.path / METRICS_FILE).exists()

    def has_results(self) -> bool:
        """Return whether the directory has a checkpoint or metrics, or its job has finished."""
        has_checkpoint = any(self.best_checkpoint_path.parent.glob("*.ckpt"))
        return has_checkpoint or self.finished_path.exists() or bool(self.list_metrics_paths())

    def read_config(self) -> dict[str, Any]:
        """Return the stored config.

        Raises:
            FileError: A newer release wrote the run.
        """
        stored_version = read_json(self.versions_path).get("format_version")
        check_format_version(self.path, stored_version, FORMAT_VERSION)
        values: Any = OmegaConf.to_container(OmegaConf.load(self.config_path))
        return values

    def read_defaults_sha256(self) -> str | None:
        """Return the digest passed to `write_config`; None for a run of release 0.4 or earlier."""
        return read_json(self.versions_path).get("defaults_sha256")

    def write_config(self, values: Mapping[str, Any], defaults_sha256: str | None) -> None:
        """Store the resolved config, the versions, the git commit and the defaults' digest."""
        versions = {
            "format_version": FORMAT_VERSION,
            "python": platform.python_version(),
            **{name: version(name) for name in _RECORDED_PACKAGES},
            "git_commit": read_git_commit(),
            "defaults_sha256": defaults_sha256,
        }
        write_json(self.versions_path, versions)
        with atomic_write(self.config_path) as temporary_path:
            OmegaConf.save(OmegaConf.create(dict(values)), temporary_path)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Create the directory and hold its lock.

        Raises:
            FileError: The directory is not writable, or another process holds the lock.
        """
        create_output_directory(self.path)
        try:
            acquired_lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout as error:
            raise FileError(self.path, "another process is running in this directory") from error
        with acquired_lock:
            yield

    def attach_log_handler(self) -> logging.Handler:
        """Append the package's log messages to `run.log`, and return the new handler."""
        handler = logging.FileHandler(self.path / "run.log", encoding="utf-8", errors="replace")
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        logging.getLogger("forgeloc").addHandler(handler)
        return handler

    @contextmanager
    def capture_log(self) -> Iterator[None]:
        """Append the package's log messages to `run.log` for the duration of the block."""
        handler = self.attach_log_handler()
        try:
            yield
        finally:
            logging.getLogger("forgeloc").removeHandler(handler)
            handler.close()


def create_output_directory(path: Path) -> None:
    """Create the directory `path` if it is absent.

    Raises:
        FileError: It cannot be created, or no file can be created in it.
    """
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        cause = f"cannot write to the output directory ({error.strerror}); choose another"
        raise FileError(path, cause) from error


def find_checkpoint_run(checkpoint_path: Path | None) -> RunDirectory | None:
    """Return the run that contains `checkpoint_path`, or None if there is none."""
    if checkpoint_path is None:
        return None
    run_directory = RunDirectory(checkpoint_path.parent.parent)
    return run_directory if run_directory.is_run() else None


def list_example_paths(result_directory: Path) -> list[Path]:
    """Return the sorted paths of the example images that were saved with a result."""
    return sorted((result_directory / EXAMPLES_DIRECTORY).glob("*.png"))


def silence_lightning() -> None:
    """Suppress Lightning's informational messages and inapplicable warnings, process-wide."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    # The worker count and the logging interval are deliberate, and the sampler does resume.
    warnings.filterwarnings(
        "ignore", ".*(many workers|logging interval|LeafSpec|exists and is not empty|not resumable)"
    )
