"""The experiment logger of a job, and the upload of test results to Weights & Biases."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from hydra.utils import instantiate

from forgeloc.config import JobConfig
from forgeloc.errors import ForgelocError
from forgeloc.evaluation.results import NUMERIC_COLUMNS, SavedResult, build_summary_table
from forgeloc.evaluation.visualization import read_example
from forgeloc.files import read_table, sanitize_directory_name
from forgeloc.metrics.pixel import MIN_FORGED_LEVEL
from forgeloc.runs.directory import PER_IMAGE_FILE, RunDirectory, list_example_paths
from forgeloc.runs.sweep import SweepRecord

_CLASS_LABELS = {1: "forged"}


def _is_wandb_class(logger_class: object) -> bool:
    """Return whether `logger_class` is Lightning's `WandbLogger` or a subclass."""
    # Lightning takes seconds to import, and an evaluation without a logger does not need it.
    from lightning.pytorch.loggers import WandbLogger

    return isinstance(logger_class, type) and issubclass(logger_class, WandbLogger)


def _build_wandb_defaults(config: JobConfig, run_directory: RunDirectory) -> dict[str, Any]:
    """Return the ID, name, group and config of the W&B run."""
    # The ID is stored so that a resumed job continues the same W&B run.
    if not run_directory.wandb_id_path.exists():
        run_directory.wandb_id_path.write_text(secrets.token_hex(8))
    parent = run_directory.path.parent
    return {
        "id": run_directory.wandb_id_path.read_text(),
        "name": run_directory.path.name,
        "group": parent.name if SweepRecord.load(parent) else None,
        "config": config.to_dict(),
    }


def _start_wandb_run(logger: Any) -> None:
    """Log in and start the W&B run, which the logger would defer until its first value."""
    import wandb

    try:
        _ = logger.experiment
    except wandb.Error as error:
        raise ForgelocError(
            f"logger=wandb cannot start a run: {error}\n"
            "  Run `wandb login`, or pass logger.offline=true or logger=csv"
        ) from error


@contextmanager
def open_logger(config: JobConfig, run_directory: RunDirectory) -> Iterator[Any]:
    """Yield the Lightning logger of `config.logger`, or None, and finish a W&B run on exit."""
    if config.logger is None:
        yield None
        return
    # A partial, because `instantiate` itself has a parameter named `config`.
    logger_factory = instantiate(config.logger, _partial_=True, _convert_="all")
    save_dir = str(run_directory.path)
    if not _is_wandb_class(logger_factory.func):
        try:
            logger = logger_factory(save_dir=save_dir)
        except ModuleNotFoundError as error:
            raise ForgelocError(f"logger requires a package that is missing: {error}") from error
        yield logger
        return
    defaults = _build_wandb_defaults(config, run_directory)
    options = {key: value for key, value in defaults.items() if key not in config.logger}
    logger = logger_factory(save_dir=save_dir, **options)
    _start_wandb_run(logger)
    exit_code = 1
    try:
        yield logger
        exit_code = 0
    finally:
        # The next row of a sweep would otherwise log into this W&B run.
        logger.experiment.finish(exit_code=exit_code)


def _parse_cell(column: str, cell: str) -> float | str | None:
    """Convert a cell of `per_image.csv` to the type of its column."""
    if column not in NUMERIC_COLUMNS:
        return cell
    return float(cell) if cell else None


def _build_per_image_table(path: Path) -> Any:
    """Convert `per_image.csv` to a W&B table."""
    import wandb

    rows = [row for _, row in read_table(path, ["image"])]
    data = [[_parse_cell(column, cell) for column, cell in row.items()] for row in rows]
    return wandb.Table([*rows[0]], data)


def _build_overlay(example_path: Path) -> Any:
    """Convert an example to a W&B image with the ground truth and the prediction as masks."""
    import wandb

    image, ground_truth, forgery_map = read_example(example_path)
    masks = {
        name: {
            "mask_data": (levels >= MIN_FORGED_LEVEL).astype(np.uint8),
            "class_labels": _CLASS_LABELS,
        }
        for name, levels in {"truth": ground_truth, "prediction": forgery_map}.items()
    }
    return wandb.Image(image, masks=masks, caption=example_path.stem)


def _collect_wandb_values(result: SavedResult) -> dict[str, Any]:
    """Return the numbers, per-image table and overlays of a result, by W&B key."""
    values: dict[str, Any] = {
        key: value for key, value in result.metrics.items() if isinstance(value, int | float)
    }
    if (per_image_path := result.directory / PER_IMAGE_FILE).exists():
        values["per_image"] = _build_per_image_table(per_image_path)
    if example_paths := list_example_paths(result.directory):
        values["examples"] = [_build_overlay(path) for path in example_paths]
    prefix = "/".join(["test", *map(sanitize_directory_name, result.labels)])
    return {f"{prefix}/{key}": value for key, value in values.items()}


def log_results(logger: Any, results: Sequence[SavedResult]) -> None:
    """Upload `results` if `logger` is a W&B logger. Other loggers receive no test results."""
    if not (results and logger is not None and _is_wandb_class(type(logger))):
        return
    import wandb

    values: dict[str, Any] = {}
    for result in results:
        values |= _collect_wandb_values(result)
    if len(results) > 1:
        columns, rows = build_summary_table(results)
        name = "robustness" if any(result.metrics["attack"] for result in results) else "summary"
        data = [[row.get(column) for column in columns] for row in rows]
        values[f"test/{name}"] = wandb.Table([*columns], data)
    logger.experiment.log(values)
