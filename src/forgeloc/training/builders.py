"""Construction of the LightningModule and the data module from a training config."""

import logging
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import albumentations as A
import lightning as L
from hydra.errors import InstantiationException
from hydra.utils import instantiate

from forgeloc.config import TrainConfig
from forgeloc.data.fingerprints import SourceSignature
from forgeloc.data.sample import Sample
from forgeloc.data.splits import SPLIT_NAMES
from forgeloc.errors import FileError, ForgelocError
from forgeloc.inference.metadata import ModelMetadata
from forgeloc.inference.registry import resolve_checkpoint_path
from forgeloc.inference.tasks import BLOCK_PAIR, IMAGE_PAIR, SINGLE_IMAGE, Task, get_task
from forgeloc.inference.torch_backend import load_checkpoint, move_to_device
from forgeloc.models.network import Network, build_network, disable_pretrained
from forgeloc.runs.directory import RunDirectory
from forgeloc.training import hardware
from forgeloc.training.data_plan import DataPlan, TrainingSource, build_data_plan
from forgeloc.training.datamodule import ForgeryDataModule
from forgeloc.training.datasets import (
    BlockPairDataset,
    ImagePairDataset,
    SegmentationDataset,
    TrainingDataset,
    ValidationDataset,
)
from forgeloc.training.lightning_modules import (
    BlockSiameseModule,
    SegmentationModule,
    TrainingModule,
)
from forgeloc.training.optimizers import build_optimizer_factory
from forgeloc.training.schedule import ProgressTimer
from forgeloc.training.whole_augment import WholeImageTransform

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TaskClasses:
    """The classes that train one task."""

    dataset_class: type[TrainingDataset]
    module_class: type[TrainingModule]


TASK_CLASSES: dict[Task, TaskClasses] = {
    SINGLE_IMAGE: TaskClasses(SegmentationDataset, SegmentationModule),
    IMAGE_PAIR: TaskClasses(ImagePairDataset, SegmentationModule),
    BLOCK_PAIR: TaskClasses(BlockPairDataset, BlockSiameseModule),
}


def get_task_classes(config: TrainConfig) -> TaskClasses:
    """Return the classes of the task that `config.localizer` and `config.reference` select."""
    return TASK_CLASSES[get_task(config.localizer, config.reference)]


def instantiate_config(config: Mapping[str, Any], **arguments: Any) -> Any:
    """Instantiate `config["_target_"]` with plain lists and dictionaries as arguments."""
    # OmegaConf containers would be saved in the checkpoint and break `weights_only=True`.
    return instantiate(config, _convert_="all", **arguments)


def build_initial_network(
    network_config: Mapping[str, Any], checkpoint: str | Path | None = None
) -> tuple[Network, list[SourceSignature]]:
    """Build the network on the CPU, with the weights of `checkpoint` if there is one.

    Top-level submodules that the checkpoint lacks entirely keep their initialization.

    Args:
        network_config: The network's `_target_` and constructor arguments.
        checkpoint: A checkpoint file, a run directory or the name of a shipped model.

    Returns:
        The network, and the signatures of the images that its weights were trained on.

    Raises:
        FileError: The checkpoint has a weight that does not fit the network.
    """
    if not checkpoint:
        return move_to_device(build_network(network_config), "cpu"), []
    network = move_to_device(build_network(disable_pretrained(network_config)), "cpu")
    metadata, trained_network = load_checkpoint(resolve_checkpoint_path(str(checkpoint)))
    new_names = dict(network.named_children()).keys() - dict(trained_network.named_children())
    new_weights = {
        key: tensor
        for key, tensor in network.state_dict().items()
        if key.partition(".")[0] in new_names
    }
    if new_weights:
        log.info("%s has no weights for %s", checkpoint, ", ".join(sorted(new_names)))
    try:
        network.load_state_dict(new_weights | trained_network.state_dict())
    except RuntimeError as error:
        raise FileError(
            checkpoint, f"its network does not fit this config; it is {metadata.network}"
        ) from error
    return network, metadata.seen_signatures


def _build_network_for_budget(
    config: TrainConfig,
) -> tuple[dict[str, Any], Network, list[SourceSignature]]:
    """Return the network's config and the result of `build_initial_network` for it.

    `budget=smoke` shrinks most networks, so that trained weights do not fit. The checkpoint's
    arguments then apply, except for boolean options and those that the user has overridden.
    """
    network_config = config.model.network
    try:
        return network_config, *build_initial_network(network_config, config.init)
    except FileError:
        if config.budget != "smoke" or not config.init:
            raise
        stored_config = load_checkpoint(resolve_checkpoint_path(config.init))[0].network
        if stored_config["_target_"] != network_config["_target_"]:
            raise
    network_config = network_config | {
        key: value
        for key, value in stored_config.items()
        if not (isinstance(value, bool) or _is_overridden(config, f"model.{key}"))
    }
    log.info("budget=smoke uses the network of %s: %s", config.init, network_config)
    return network_config, *build_initial_network(network_config, config.init)


def _is_overridden(config: TrainConfig, key: str) -> bool:
    """Return whether the command line sets `key` or a key below it."""
    return any(item.lstrip("+~").startswith((f"{key}=", f"{key}.")) for item in config.overrides)


def build_module(config: TrainConfig, device: str = "cpu") -> TrainingModule:
    """Seed the global random generators and build the task's module, without reading data.

    If `fit.steps_per_epoch` is null, call `set_run_length` before fitting.

    Args:
        config: The training config.
        device: The device type that will train. The module is returned on the CPU.

    Raises:
        ForgelocError: The `model`, `loss` or `input` section is invalid for the task.
    """
    L.seed_everything(config.seed, verbose=False)
    network_config, network, seen_signatures = _build_network_for_budget(config)
    if hasattr(network, "compute_loss_terms") and _is_overridden(config, "loss"):
        raise ForgelocError(
            f"loss has no effect on {config.model.name}, whose network defines compute_loss_terms"
        )
    metadata = ModelMetadata(
        model=config.model.name,
        budget=config.budget,
        network=network_config,
        input=config.input,
        localizer=config.localizer,
        reference=config.reference,
        seen_signatures=seen_signatures,
    )
    module = get_task_classes(config).module_class(
        network,
        instantiate_config(config.loss),
        build_optimizer_factory(config.optimizer, device),
        config.schedule,
        metadata,
    )
    module.step_log.interval_steps = config.trainer.options.get("log_every_n_steps") or 1
    # Invalid `input` settings would otherwise fail only at the first validation, after an epoch.
    module.build_detector()
    set_run_length(module, config, config.fit.steps_per_epoch or 1, device)
    return module


def set_run_length(
    module: TrainingModule, config: TrainConfig, steps_per_epoch: int, device: str
) -> None:
    """Set the module's timer, and resolve `compile=auto`, which depends on the step count."""
    total_steps = config.fit.epochs * steps_per_epoch
    module.timer = ProgressTimer(total_steps, config.fit.minutes)
    if config.compile is None:
        module.use_compilation = hardware.is_compilation_beneficial(
            module.network, device, total_steps, config.fit.minutes
        )
    else:
        module.use_compilation = config.compile


def _instantiate_transform(name: str, transform_config: Any) -> Any:
    """Instantiate the entry `augment.<name>`, rejecting unknown arguments."""
    if not isinstance(transform_config, Mapping) or "_target_" not in transform_config:
        raise ForgelocError(
            f"augment.{name} must have a _target_, got {transform_config}; "
            "does the ablation belong to another model?"
        )
    with warnings.catch_warnings():
        # albumentations ignores an unknown argument, with only a warning.
        warnings.filterwarnings("error", message=".*not valid for transform")
        try:
            return instantiate_config(transform_config)
        except InstantiationException as error:
            raise ForgelocError(f"augment.{name}: {error.__cause__ or error}") from error


def build_transforms(config: TrainConfig) -> tuple[A.Compose, list[WholeImageTransform]]:
    """Return the transforms of `config.augment` that follow the crop, and those that precede it.

    Raises:
        ForgelocError: An entry is invalid, or is unsupported for a model that takes a reference.
    """
    whole_image_transforms, crop_transforms = [], []
    for name, transform_config in config.augment.items():
        transform = _instantiate_transform(name, transform_config)
        if isinstance(transform, WholeImageTransform):
            whole_image_transforms.append(transform)
        else:
            crop_transforms.append(transform)
    if config.reference and (whole_image_transforms or config.input.get("copies")):
        raise ForgelocError(
            f"augment=wild and input.copies require reference=null, got {config.reference}"
        )
    return A.Compose(crop_transforms), whole_image_transforms


def build_datamodule(
    config: TrainConfig,
    sources: Sequence[TrainingSource],
    validation_samples: Sequence[Sample] = (),
    device: str = "cpu",
) -> ForgeryDataModule:
    """Build the task's data module.

    Unless `fit.steps_per_epoch` is set, an epoch has as many examples as `sources` have samples,
    up to `fit.max_images_per_epoch`.
    """
    fit = config.fit
    dataset_class = get_task_classes(config).dataset_class
    image_count = sum(len(source.samples) for source in sources)
    image_count = min(image_count, fit.max_images_per_epoch or image_count)
    device_count = hardware.count_devices(config.trainer.devices, device)
    return ForgeryDataModule(
        dataset_class.from_config(config, sources, *build_transforms(config)),
        ValidationDataset(validation_samples, needs_reference=config.reference is not None),
        batch_size=fit.batch_size,
        steps_per_epoch=fit.steps_per_epoch or math.ceil(image_count / fit.batch_size),
        worker_count=hardware.select_worker_count(config.workers, device, device_count),
        seed=config.seed,
    )


def _add_data_to_metadata(metadata: ModelMetadata, plan: DataPlan) -> ModelMetadata:
    """Record the plan's split, and add its images to those that the model has seen."""
    signatures = metadata.seen_signatures + plan.get_seen_signatures()
    split = {
        name: [
            [sample.identity, sample.name] for sample in plan.split_samples if sample.split == name
        ]
        for name in SPLIT_NAMES
    }
    return replace(metadata, seen_signatures=list(dict.fromkeys(signatures)), split=split)


def build_training_components(
    config: TrainConfig, run_directory: RunDirectory, device: str
) -> tuple[TrainingModule, ForgeryDataModule, DataPlan]:
    """Build the module, data module and data plan of a new or resumed run."""
    if run_directory.last_checkpoint_path.exists():
        config = replace(config, init=str(run_directory.last_checkpoint_path))
    # The module comes first, so that an invalid model option fails before the slow data audit.
    module = build_module(config, device)
    plan = build_data_plan(config, run_directory)
    datamodule = build_datamodule(config, plan.sources, plan.validation_samples, device)
    module.metadata = _add_data_to_metadata(module.metadata, plan)
    set_run_length(module, config, datamodule.steps_per_epoch, device)
    return module, datamodule, plan
