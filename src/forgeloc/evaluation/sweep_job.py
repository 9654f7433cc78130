"""Testing every finished row of a training sweep."""

import logging
from dataclasses import replace
from pathlib import Path

from forgeloc.config import EvaluateConfig
from forgeloc.errors import FileError, ForgelocError
from forgeloc.evaluation.job import evaluate
from forgeloc.files import write_file
from forgeloc.inference.registry import BASELINES
from forgeloc.runs.directory import RunDirectory
from forgeloc.runs.sweep import SweepRecord

log = logging.getLogger(__name__)


def is_sweep_checkpoint(config: EvaluateConfig) -> bool:
    """Return whether `config.checkpoint` is a sweep directory."""
    return SweepRecord.load(Path(config.checkpoint).expanduser()) is not None


def _find_row_checkpoint(row: RunDirectory) -> str | None:
    """Return the model that a finished training job tested; None for any other directory."""
    if not (row.is_run() and row.finished_path.exists()):
        return None
    if row.best_checkpoint_path.exists():
        return str(row.path)
    values = row.read_config()
    if "model" not in values or values.get("cost"):
        return None
    model_name = values["model"]["name"]
    return values.get("checkpoint") or (model_name if model_name in BASELINES else None)


def _require_available_directory(
    directory: Path, sweep_directory: Path, record: SweepRecord
) -> None:
    """Raise `FileError` if the rows of `record` would mix with other results in `directory`."""
    stored_record = SweepRecord.load(directory)
    # The tested sweep may have gained rows since an earlier evaluation.
    is_other_sweep = (
        stored_record and not stored_record.list_rows().keys() <= record.list_rows().keys()
    )
    if directory.resolve() == sweep_directory.resolve():
        raise FileError(directory, "is the sweep that is tested; choose another hydra.run.dir")
    if is_other_sweep or RunDirectory(directory).is_table_source():
        raise FileError(directory, "contains another sweep or run; choose another directory")


def evaluate_sweep(config: EvaluateConfig, output_directory: Path) -> list[str]:
    """Test each finished row of the sweep `config.checkpoint`, and skip the others.

    `output_directory` becomes a sweep with the same rows, so a table groups its seeds and names
    its methods as it does those of the training sweep.

    Returns:
        The names of the rows whose evaluation failed; their error files give the cause.

    Raises:
        FileError: No row has a model, or `output_directory` holds other results.
    """
    sweep_directory = Path(config.checkpoint).expanduser().absolute()
    record = SweepRecord.load(sweep_directory)
    rows = [RunDirectory(sweep_directory / name) for name in (record.list_rows() if record else ())]
    checkpoints = [_find_row_checkpoint(row) for row in rows]
    if record is None or not any(checkpoints):
        raise FileError(sweep_directory, "expected a training sweep with a finished row")
    _require_available_directory(output_directory, sweep_directory, record)
    if not SweepRecord.load(output_directory):
        record.save(output_directory)

    failed_names = []
    for row, checkpoint in zip(rows, checkpoints, strict=True):
        name = row.path.name
        if checkpoint is None:
            log.warning("Skipping %s, which has not finished", name)
            continue
        log.info("Row %s", name)
        output = RunDirectory(output_directory / name)
        values = config.to_dict() | {"checkpoint": checkpoint}
        try:
            evaluate(replace(config, checkpoint=checkpoint, _values=values), output.path, row)
            output.error_path.unlink(missing_ok=True)
        except ForgelocError as error:
            if output.finished_path.exists():
                raise  # The config conflicts with results that are not to be marked as failed.
            log.error("%s: %s", name, error)
            write_file(output.error_path, f"{error}\n".encode("utf-8", "replace"))
            failed_names.append(name)
    record.save(output_directory)
    return failed_names
