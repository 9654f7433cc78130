"""The `trainer` section: which of Lightning's options a run supports, and how they are applied."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import lightning as L
from lightning.pytorch.plugins import TorchSyncBatchNorm
from timm.layers import convert_sync_batchnorm
from torch import nn

from forgeloc.config import TrainConfig
from forgeloc.config_validation import require_value
from forgeloc.errors import ForgelocError
from forgeloc.training.builders import instantiate_config

# Any other option would conflict with the sampler, the schedule or the checkpoints.
_SUPPORTED_KEYS = (
    "_target_",
    "accelerator",
    "accumulate_grad_batches",
    "benchmark",
    "callbacks",
    "check_val_every_n_epoch",
    "detect_anomaly",
    "deterministic",
    "devices",
    "enable_model_summary",
    "enable_progress_bar",
    "gradient_clip_algorithm",
    "gradient_clip_val",
    "log_every_n_steps",
    "max_steps",
    "num_nodes",
    "num_sanity_val_steps",
    "precision",
    "profiler",
    "strategy",
    "sync_batchnorm",
)
# The config key that replaces an unsupported option.
_REPLACEMENT_KEYS = {
    "default_root_dir": "hydra.run.dir",
    "fast_dev_run": "budget=smoke",
    "limit_train_batches": "fit.steps_per_epoch",
    "limit_val_batches": "data.shares",
    "logger": "logger",
    "max_epochs": "fit.epochs",
    "max_time": "fit.minutes",
    "val_check_interval": "fit.steps_per_epoch",
}


class TimmSyncBatchNorm(TorchSyncBatchNorm):
    """Synchronizes batch normalization and retains the activation of timm's `BatchNormAct2d`.

    PyTorch's conversion replaces that layer with one that only normalizes.
    """

    def apply(self, model: nn.Module) -> nn.Module:
        """Convert the batch normalization layers of `model` in place."""
        return convert_sync_batchnorm(model)

    def revert(self, model: nn.Module) -> nn.Module:
        """Return `model` unchanged: its worker process exits, and the state keys are the same."""
        return model


def validate_trainer_options(options: Mapping[str, Any]) -> None:
    """Raise `ForgelocError` if the `trainer` section has an unsupported key or an invalid count."""
    for key in options:
        if key in _REPLACEMENT_KEYS:
            raise ForgelocError(f"trainer.{key} is not supported; use {_REPLACEMENT_KEYS[key]}")
        if key not in _SUPPORTED_KEYS:
            expected = ", ".join(_SUPPORTED_KEYS)
            raise ForgelocError(f"trainer.{key} is not supported; expected one of {expected}")
    for key in ("accumulate_grad_batches", "check_val_every_n_epoch", "max_steps", "num_nodes"):
        count = options.get(key, 1)
        is_valid = type(count) is int and count >= 1
        require_value(f"trainer.{key}", count, "a positive integer", is_valid=is_valid)


def scale_batch_size(config: TrainConfig) -> TrainConfig:
    """Return `config` with `fit.batch_size` counting all accumulated batches of one step."""
    batch_count = config.trainer.options.get("accumulate_grad_batches", 1)
    return replace(config, fit=replace(config.fit, batch_size=config.fit.batch_size * batch_count))


def _list_user_callbacks(callbacks: Any) -> list[L.Callback]:
    """Convert the instantiated `trainer.callbacks` to a list."""
    if isinstance(callbacks, Mapping):
        callbacks = list(callbacks.values())
    elif not isinstance(callbacks, list):
        callbacks = [] if callbacks is None else [callbacks]
    is_valid = all(isinstance(callback, L.Callback) for callback in callbacks)
    expected = "Lightning callbacks, each with a _target_"
    require_value("trainer.callbacks", callbacks, expected, is_valid=is_valid)
    return callbacks


def build_trainer(
    config: TrainConfig, callbacks: list[L.Callback], run_options: Mapping[str, Any]
) -> L.Trainer:
    """Instantiate the `trainer` section.

    Args:
        config: The training config.
        callbacks: The run's own callbacks; those of `trainer.callbacks` follow them.
        run_options: `Trainer` arguments that the run determines. `sync_batchnorm` is present with
            several devices, and states whether they support it.

    Raises:
        ForgelocError: `trainer.callbacks` or `trainer.sync_batchnorm` is invalid.
    """
    create_trainer = instantiate_config(config.trainer.options, _partial_=True)
    user_callbacks = _list_user_callbacks(create_trainer.keywords.get("callbacks"))
    options = {**run_options, "callbacks": callbacks + user_callbacks, "sync_batchnorm": False}
    is_supported = run_options.get("sync_batchnorm")
    if config.trainer.options.get("sync_batchnorm", is_supported) and is_supported is not None:
        expected = "false, as only CUDA devices support it"
        require_value(
            "trainer.sync_batchnorm", value=True, expected=expected, is_valid=is_supported
        )
        options["plugins"] = [*run_options["plugins"], TimmSyncBatchNorm()]
    return create_trainer(**options)
