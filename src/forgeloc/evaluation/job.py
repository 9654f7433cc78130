"""The wrapper of every job in a run directory, and the jobs that test an existing model."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from forgeloc.config import EvaluateConfig, JobConfig, TrainConfig, parse_stored_datasets
from forgeloc.data.dataset import AuditedDataset
from forgeloc.data.factory import create_dataset, create_named_datasets, write_problems
from forgeloc.data.specs import DatasetSpec
from forgeloc.errors import ForgelocError
from forgeloc.evaluation.evaluator import evaluate_test_sets
from forgeloc.evaluation.results import SavedResult, format_result
from forgeloc.evaluation.selection import get_part_name, read_run_datasets, select_test_sets
from forgeloc.evaluation.tracking import log_results, open_logger
from forgeloc.files import compute_sha256, read_json, write_json
from forgeloc.imaging.attacks import list_attacks
from forgeloc.inference.detector import Detector
from forgeloc.inference.registry import BASELINES, resolve_model_path
from forgeloc.metrics.aggregation import Metrics
from forgeloc.runs.directory import RunDirectory, find_checkpoint_run
from forgeloc.runs.inputs import record_inputs
from forgeloc.runs.repetition import TRAINING_RUN_KEY, describe_repetition
from forgeloc.runs.resume import ConfigType, initialize_run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class JobOutput:
    """The results of a job, and in `statistics` the further keys of its `finished.json`."""

    results: list[SavedResult]
    statistics: dict[str, Any] = field(default_factory=dict)


def _compute_checkpoint_sha256(config: JobConfig) -> str | None:
    """Return the digest of the file that `checkpoint` names; None without one or for a baseline."""
    checkpoint = config.to_dict()["checkpoint"]
    if not checkpoint or checkpoint in BASELINES:
        return None
    return compute_sha256(resolve_model_path(str(checkpoint)))


def _replay_finished_job(config: JobConfig, run_directory: RunDirectory) -> list[Metrics]:
    """Log and return the stored metrics of a finished job."""
    log.info("This job has already finished")
    all_metrics = read_json(run_directory.finished_path)["metrics"]
    has_scores = not (isinstance(config, TrainConfig) and config.cost)
    if has_scores:
        for metrics in all_metrics:
            log.info("%s", format_result(metrics))
    return all_metrics


def _log_output_paths(config: JobConfig, run_directory: RunDirectory) -> None:
    """Log where the outputs are, and a caveat for scores on the demo dataset."""
    if isinstance(config, TrainConfig) and config.data.layout == "demo":
        log.info("The demo's forgeries are deliberately obvious: this is not a benchmark score.")
    for sheet_path in run_directory.list_sheet_paths():
        log.info("Contact sheet: %s", sheet_path)
    log.info("Run directory: %s", run_directory.path)


def run_job(
    config: ConfigType, path: Path, work: Callable[[ConfigType, RunDirectory, Any], JobOutput]
) -> list[Metrics]:
    """Lock a run directory and call `work` in it, unless the job has already finished there.

    Args:
        config: The requested config.
        path: The run directory.
        work: Called with the config, the run directory and the Lightning logger or None. Its
            config has the stored values if the run was started with other defaults.

    Returns:
        The content of each `metrics.json` of the run.

    Raises:
        FileError: Another process holds the lock, or the directory belongs to another config.
    """
    checkpoint_sha256 = _compute_checkpoint_sha256(config)
    run_directory = RunDirectory(path)
    with run_directory.lock():
        config = initialize_run(run_directory, config, checkpoint_sha256)
        with run_directory.capture_log():
            if run_directory.finished_path.exists():
                all_metrics = _replay_finished_job(config, run_directory)
            else:
                with (
                    record_inputs(config, run_directory),
                    open_logger(config, run_directory) as logger,
                ):
                    output = work(config, run_directory, logger)
                    log_results(logger, output.results)
                all_metrics = [result.metrics for result in output.results]
                summary = output.statistics | {"metrics": all_metrics}
                write_json(run_directory.finished_path, summary)
            _log_output_paths(config, run_directory)
    return all_metrics


def _open_datasets(
    main_spec: DatasetSpec | None,
    test_specs: Mapping[str, DatasetSpec],
    run_directory: RunDirectory,
) -> tuple[AuditedDataset | None, list[AuditedDataset]]:
    """Open the main dataset and the additional test datasets, and write `problems.csv`."""
    main_dataset = create_dataset(main_spec, run_directory.path) if main_spec else None
    test_datasets = create_named_datasets(test_specs, run_directory.path)
    all_datasets = test_datasets if main_dataset is None else [main_dataset, *test_datasets]
    write_problems(run_directory.path, all_datasets)
    return main_dataset, test_datasets


def evaluate_existing_model(
    config: TrainConfig, run_directory: RunDirectory, device: str
) -> list[SavedResult]:
    """Test the checkpoint or baseline of a training config on that config's test sets."""
    detector = Detector.load(config.checkpoint or config.model.name, device)
    # A dataset that is only used for training need not be present.
    main_spec = config.data if config.data.has_test_split else None
    main_dataset, test_datasets = _open_datasets(main_spec, config.tests, run_directory)
    test_sets = select_test_sets(main_dataset, test_datasets, detector.metadata)
    attacks = list_attacks(config.attack)
    return evaluate_test_sets(
        detector,
        test_sets if config.test else {},
        run_directory,
        attacks,
        evaluation_size=config.evaluation_size,
    )


def _run_evaluation(
    config: EvaluateConfig,
    run_directory: RunDirectory,
    _logger: Any,
    sweep_row: RunDirectory | None = None,
) -> JobOutput:
    """Load the model and the datasets of `config`, and score the model; see `evaluate`."""
    attacks = list_attacks(config.attack)
    detector = Detector.load(config.checkpoint, config.device)
    if config.reference and detector.needs_reference:
        detector = detector.replace_alignment(config.reference)

    main_spec, test_specs = config.data, config.tests
    evaluation_size = config.evaluation_size
    training_run = find_checkpoint_run(detector.model_path)
    # A row that tested a baseline or another run's checkpoint has no recorded split of its own.
    is_untrained_row = sweep_row is not None and not sweep_row.best_checkpoint_path.exists()
    source_run = None if main_spec else sweep_row or training_run
    if source_run:
        stored_values = source_run.read_config()
        evaluation_size = evaluation_size or stored_values.get("evaluation_size")
        if is_untrained_row:
            row_spec, run_test_specs = parse_stored_datasets(stored_values)
            main_spec = row_spec if row_spec.has_test_split else None
        else:
            main_spec, run_test_specs = read_run_datasets(source_run)
        if get_part_name(config.part) == "test":
            test_specs = run_test_specs | test_specs
    if not main_spec and not test_specs:
        raise ForgelocError(
            f"data is required, as checkpoint={config.checkpoint} is not in a run directory; "
            "pass data=…"
        )

    test_sets = select_test_sets(
        *_open_datasets(main_spec, test_specs, run_directory),
        detector.metadata,
        get_part_name(config.part) if source_run else config.part,
        is_run_dataset=source_run is not None and not is_untrained_row,
        include_authentic=config.authentic,
    )
    if not test_sets:
        raise ForgelocError(
            f"part={config.part} selects no image; part=all selects the whole dataset"
        )
    results = evaluate_test_sets(
        detector,
        test_sets,
        run_directory,
        attacks,
        evaluation_size=evaluation_size,
        save_attacked=config.save_attacked,
        save_maps=config.save_maps,
        part=get_part_name(config.part),
    )
    # The experiment gives the rows of a sweep's table their names.
    statistics = {"experiment": sweep_row.read_config().get("experiment")} if sweep_row else {}
    if training_run and detector.model_path:
        repetition = describe_repetition(training_run, training_run.read_config())
        statistics[TRAINING_RUN_KEY] = repetition | {"checkpoint": detector.model_path.name}
    return JobOutput(results, statistics)


def evaluate(
    config: EvaluateConfig, run_directory: Path, sweep_row: RunDirectory | None = None
) -> list[Metrics]:
    """Test `config.checkpoint`, and return the metrics of each test set under each attack.

    Without `config.data`, the datasets and the evaluation size are those of `sweep_row` or else
    of the run that contains the checkpoint.

    Raises:
        ForgelocError: There is no image to test on, or `run_directory` is unavailable.
    """
    return run_job(config, run_directory, partial(_run_evaluation, sweep_row=sweep_row))
