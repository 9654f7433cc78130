"""The job of `python -m forgeloc.train`: plan the data, fit the network and test it."""

import logging
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from forgeloc.config import TrainConfig
from forgeloc.errors import ForgelocError
from forgeloc.evaluation.evaluator import evaluate_test_sets
from forgeloc.evaluation.job import JobOutput, evaluate_existing_model, run_job
from forgeloc.evaluation.results import save_metrics
from forgeloc.imaging.attacks import list_attacks
from forgeloc.inference.detector import Detector
from forgeloc.inference.metadata import ModelMetadata
from forgeloc.inference.registry import BASELINES
from forgeloc.inference.torch_backend import read_checkpoint, select_device
from forgeloc.metrics.aggregation import Metrics
from forgeloc.runs.directory import RunDirectory
from forgeloc.runs.resume import initialize_run
from forgeloc.training.builders import build_training_components
from forgeloc.training.callbacks import EARLY_STOP_KEY, AtomicCheckpoint, WorkerSetup
from forgeloc.training.compilation import check_compiler
from forgeloc.training.data_plan import DataPlan
from forgeloc.training.datamodule import ForgeryDataModule
from forgeloc.training.distributed import build_distributed_options
from forgeloc.training.hardware import get_first_device, select_precision
from forgeloc.training.lightning_modules import SegmentationModule, TrainingModule
from forgeloc.training.nodes import get_node_rank, mirror_run_directory
from forgeloc.training.profiling import (
    count_parameters_in_millions,
    measure_cost,
    measure_seconds_per_pixel,
)
from forgeloc.training.schedule import ProgressTimer
from forgeloc.training.trainer_options import (
    build_trainer,
    scale_batch_size,
    validate_trainer_options,
)

log = logging.getLogger(__name__)


def select_job_device(config: TrainConfig) -> str:
    """Return the device type, such as "cpu" or "cuda", that `trainer.accelerator` selects."""
    return select_device(config.trainer.accelerator).type


def _select_test_device(config: TrainConfig) -> str:
    """Return the first device of `trainer.devices`, such as "cuda:1"."""
    return get_first_device(config.trainer.devices, select_job_device(config))


def _has_existing_model(config: TrainConfig) -> bool:
    """Return whether the config names a checkpoint or a baseline, which is only tested."""
    return bool(config.checkpoint) or config.model.name in BASELINES


def is_training_job(config: TrainConfig) -> bool:
    """Return whether `train` fits a network, rather than only testing or profiling one."""
    return not (config.cost or _has_existing_model(config))


def _restore_progress(timer: ProgressTimer, run_directory: RunDirectory) -> bool:
    """Load the timer's state from `last.ckpt`, if it exists; return whether training is over."""
    if not run_directory.last_checkpoint_path.exists():
        return False
    checkpoint = read_checkpoint(run_directory.last_checkpoint_path)
    timer.load_state_dict(checkpoint["callbacks"][timer.state_key])
    return timer.is_finished or checkpoint.get(EARLY_STOP_KEY) == timer.total_steps


def _log_run_summary(
    config: TrainConfig, module: TrainingModule, device: str, precision: str
) -> None:
    """Log the model and hardware, and the expected duration of a paper budget on a CPU."""
    log.info(
        "%s, %.2f M parameters, budget %s, %s on %s",
        config.model.name,
        count_parameters_in_millions(module.network),
        config.budget,
        precision,
        device,
    )
    if device == "cpu" and config.budget == "paper" and isinstance(module, SegmentationModule):
        image_size = config.fit.crop or config.input["size"]
        remaining_steps = module.timer.total_steps - module.timer.completed_steps
        pixel_count = remaining_steps * config.fit.batch_size * image_size**2
        channel_count = module.metadata.task.input_channels
        seconds = pixel_count * measure_seconds_per_pixel(module.network, precision, channel_count)
        log.warning(
            "On this CPU budget=paper will take about %s. budget=cpu trains a smaller network "
            "within a time limit.",
            tqdm.format_interval(seconds),
        )


def _run_trainer(
    config: TrainConfig,
    module: TrainingModule,
    datamodule: ForgeryDataModule,
    run_directory: RunDirectory,
    trainer_options: dict[str, Any],
) -> None:
    """Build the Lightning trainer and fit, resuming from `last.ckpt` if it exists."""
    validation_samples = datamodule.validation_dataset.samples
    callbacks = [WorkerSetup(run_directory), module.timer, AtomicCheckpoint(run_directory)]
    run_options = {
        "max_epochs": config.fit.epochs,
        "limit_val_batches": 1.0 if any(sample.is_forged for sample in validation_samples) else 0,
        "default_root_dir": run_directory.path,
    }
    trainer = build_trainer(config, callbacks, run_options | trainer_options)
    if 0 < len(validation_samples) < trainer.world_size:
        raise ForgelocError(
            f"trainer.devices must not exceed the {len(validation_samples)} validation images, "
            f"got {trainer.world_size}"
        )
    last_path = run_directory.last_checkpoint_path
    resume_path = last_path if last_path.exists() else None
    trainer.fit(module, datamodule, ckpt_path=resume_path, weights_only=True)


def fit_network(
    config: TrainConfig, run_directory: RunDirectory, device: str, logger: Any
) -> tuple[DataPlan, dict[str, Any]]:
    """Train, or resume training, and write the checkpoints to `run_directory`.

    Args:
        config: The training config.
        run_directory: The locked directory of the run.
        device: The device type.
        logger: A Lightning logger, or None.

    Returns:
        The run's data plan, and the training statistics for `finished.json`.
    """
    precision = select_precision(config.trainer.precision, device)
    distributed_options = build_distributed_options(config, device)
    # PyTorch compiles a function for at most 8 networks, so later sweep rows would run eagerly.
    torch.compiler.reset()
    if config.compile:
        check_compiler(_select_test_device(config), is_required=True)
    config = scale_batch_size(config)
    module, datamodule, plan = build_training_components(config, run_directory, device)
    timer = module.timer
    is_trained = _restore_progress(timer, run_directory)
    if timer.completed_steps:
        log.info("Resuming after step %d of %d", timer.completed_steps, timer.total_steps)
    _log_run_summary(config, module, device, precision)

    # A run that was interrupted during testing has no steps left.
    if not is_trained:
        if module.use_compilation and config.compile is None:
            module.use_compilation = check_compiler(_select_test_device(config), is_required=False)
        # For None, Lightning would create its default logger.
        trainer_options = {"precision": precision, "logger": logger or False, **distributed_options}
        _run_trainer(config, module, datamodule, run_directory, trainer_options)
        # With DDP, only the workers' copies of the timer have advanced.
        _restore_progress(timer, run_directory)
    return plan, {
        "steps": timer.completed_steps,
        "training_minutes": round(timer.elapsed_seconds / 60, 2),
        "parameters_m": count_parameters_in_millions(module.network),
        "device": device,
        "precision": precision,
    }


def _log_calibration(metadata: ModelMetadata) -> None:
    """Log what the trained model's verdicts were calibrated on, or warn that they were not."""
    if metadata.calibration and (rates := metadata.calibration.rates):
        log.info(
            "Verdicts are calibrated on %d authentic and %d forged validation images",
            rates["authentic"]["count"],
            rates["forged"]["count"],
        )
    elif metadata.threshold is None:
        log.warning(
            'The model has no calibration, so its only verdict is "inconclusive"; its maps are '
            "unaffected. Calibration needs 2 forged and 2 authentic validation images: add "
            "authentic images, or the originals of the forgeries, to the dataset"
        )


def _fit_and_test(config: TrainConfig, run_directory: RunDirectory, logger: Any) -> JobOutput:
    """Fit the network, then score its best checkpoint on the test sets."""
    device = select_job_device(config)
    attacks = list_attacks(config.attack)
    plan, statistics = fit_network(config, run_directory, device, logger)
    detector = Detector.load(run_directory.path, _select_test_device(config))
    _log_calibration(detector.metadata)
    test_sets = plan.test_sets if config.test else {}
    results = evaluate_test_sets(
        detector, test_sets, run_directory, attacks, evaluation_size=config.evaluation_size
    )
    return JobOutput(results, statistics)


def _fit_on_secondary_node(config: TrainConfig, run_directory: RunDirectory) -> None:
    """Take part in the fit of node 0, unless the run has finished."""
    with mirror_run_directory(run_directory) as mirror:
        config = initialize_run(mirror, config)
        if config.extend or not run_directory.finished_path.exists():
            fit_network(config, mirror, select_job_device(config), logger=None)


def _test_existing_model(
    config: TrainConfig, run_directory: RunDirectory, _logger: Any
) -> JobOutput:
    """Score a checkpoint or a baseline on the test sets."""
    return JobOutput(evaluate_existing_model(config, run_directory, _select_test_device(config)))


def _profile_network(config: TrainConfig, run_directory: RunDirectory, _logger: Any) -> JobOutput:
    """Write the network's size and speed as the run's metrics."""
    cost = measure_cost(config, select_job_device(config))
    return JobOutput([save_metrics(run_directory.path, cost)])


def train(config: TrainConfig, run_directory: Path) -> list[Metrics]:
    """Train and test a model in `run_directory`, resuming an interrupted run of the same config.

    A checkpoint or baseline is only tested, and with `cost=true` the network is only profiled.

    Returns:
        The metrics of each test set under each attack; none on a node other than node 0.

    Raises:
        ForgelocError: The config or the data is invalid, or `run_directory` is locked or belongs
            to another config.
    """
    validate_trainer_options(config.trainer.options)
    if is_training_job(config):
        if get_node_rank(config) > 0:
            _fit_on_secondary_node(config, RunDirectory(run_directory))
            return []
        return run_job(config, run_directory, _fit_and_test)
    if not config.cost:
        return run_job(config, run_directory, _test_existing_model)
    if _has_existing_model(config):
        raise ForgelocError(
            "cost=true measures an untrained network and takes no checkpoint or baseline, "
            f"got {config.checkpoint or config.model.name}"
        )
    return run_job(config, run_directory, _profile_network)
