"""The PyTorch parts of the workloads: untrained networks, their eager baselines and GPU timing.

An eager baseline is the same network with PyTorch's defaults: fp32 (TF32 on a GPU), the contiguous
memory format, an unfused optimizer and no compilation.
"""

import subprocess
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, cast

import lightning as L
import numpy as np
import torch

from forgeloc.config import TrainConfig, compose_train_config
from forgeloc.data.sample import SPLICE, Sample
from forgeloc.inference.detector import Detector
from forgeloc.inference.metadata import ModelMetadata
from forgeloc.inference.torch_backend import convert_to_input, make_forward_function, move_to_device
from forgeloc.models.network import Network, Outputs, disable_pretrained
from forgeloc.training.builders import build_datamodule, build_module
from forgeloc.training.data_plan import StoredSource
from forgeloc.training.datamodule import ForgeryDataModule
from forgeloc.training.hardware import select_precision
from forgeloc.training.lightning_modules import TrainingModule

GPU_WARM_UP_STEPS = 10
GPU_MEASUREMENT_SECONDS = 4
GPU_MONITOR_COMMAND = (
    "nvidia-smi",
    "--query-gpu=utilization.gpu",
    "--format=csv,noheader,nounits",
    "--loop-ms=200",
)


def compose_offline_config(*overrides: str) -> TrainConfig:
    """Return the training config for Hydra `overrides`, without pretrained weights."""
    config = compose_train_config(overrides)
    network_config = disable_pretrained(config.model.network)
    return replace(config, model=replace(config.model, network=network_config))


def load_benchmark_data(
    config: TrainConfig, dataset_directory: Path, device: str
) -> ForgeryDataModule:
    """Return a data module for a dataset that `write_inputs` wrote.

    Each image also serves as its reference, for the models that need one.
    """
    samples = [
        Sample(path, SPLICE, dataset_directory / f"Gt/{path.stem}.png", original=path)
        for path in sorted(dataset_directory.glob("Tp/*"))
    ]
    return build_datamodule(config, [StoredSource(1, samples)], device=device)


def disable_optimizations(module: TrainingModule) -> None:
    """Restore PyTorch's default memory format, optimizer and TF32 setting in `module`."""
    network = module.network.to(memory_format=torch.contiguous_format)

    def forward_multiscale(images: torch.Tensor) -> Sequence[Outputs]:
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
            return network.forward_multiscale(images.contiguous())

    module.forward_multiscale = forward_multiscale
    if "fused" in module.optimizer_factory.keywords:
        module.optimizer_factory = partial(module.optimizer_factory, fused=None)


def build_untrained_network(model: str, size: int) -> tuple[ModelMetadata, Network]:
    """Build `model` at `budget=paper`, set up for one forward pass at `size`×`size` per image."""
    input_override = f"++input={{size:{size},overview:null,copies:false}}"
    module = build_module(compose_offline_config(f"model={model}", input_override))
    return module.metadata, module.network.eval()


def build_untrained_detector(model: str, size: int, device: str, *, eager: bool) -> Detector:
    """Wrap `build_untrained_network` in a detector on `device`, optimized or as the baseline."""
    metadata, network = build_untrained_network(model, size)
    if not eager:
        return Detector(metadata, make_forward_function(move_to_device(network, device)))
    network.to(device, memory_format=torch.contiguous_format)  # type: ignore[call-overload]

    @torch.inference_mode()
    def run_network(images: np.ndarray) -> np.ndarray:
        inputs = convert_to_input(torch.tensor(images, device=device)).contiguous()
        return cast("torch.Tensor", network.run_inference(inputs)).cpu().numpy()

    return Detector(metadata, run_network)


class GpuStepTimer(L.Callback):
    """A callback that measures the training steps after a warm-up and then stops the fit.

    Args:
        exit_stack: Receives the cleanup of the `nvidia-smi` process.

    Attributes:
        measurement: `seconds` per step and, if there are readings, `gpu_busy` in percent.
    """

    def __init__(self, exit_stack: ExitStack) -> None:
        self.exit_stack = exit_stack
        self.measurement: dict[str, float] = {}

    def _start_measurement(self) -> None:
        """Start the utilization monitor and the clock."""
        command = [*GPU_MONITOR_COMMAND, f"--id=GPU-{torch.cuda.get_device_properties(0).uuid}"]
        self.monitor = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.exit_stack.callback(self.monitor.kill)
        torch.cuda.synchronize()
        self.start_time = time.perf_counter()

    def _finish_measurement(self, step_count: int) -> None:
        """Stop the clock and the utilization monitor, and fill `measurement`."""
        torch.cuda.synchronize()
        self.measurement["seconds"] = (time.perf_counter() - self.start_time) / step_count
        self.monitor.terminate()
        lines = self.monitor.communicate()[0].splitlines()
        # Each reading averages over a past interval, so the first third overlaps the warm-up.
        if readings := [int(line) for line in lines[len(lines) // 3 :] if line.isdigit()]:
            self.measurement["gpu_busy"] = round(fmean(readings))

    def on_train_batch_end(self, trainer: L.Trainer, *_args: Any, **_kwargs: Any) -> None:
        """Start measuring after the warm-up, and finish `GPU_MEASUREMENT_SECONDS` later."""
        step_count = trainer.global_step - GPU_WARM_UP_STEPS
        if step_count == 0:
            self._start_measurement()
        elif step_count > 0 and time.perf_counter() - self.start_time > GPU_MEASUREMENT_SECONDS:
            self._finish_measurement(step_count)
            trainer.should_stop = True


def time_gpu_fit(
    dataset_directory: Path, model: str, *, eager: bool, device: str = "cuda"
) -> dict[str, float]:
    """Measure a step of `Trainer.fit` on the GPU at `budget=paper`, including data loading.

    Unless `eager` is set, the network is compiled, as it is in a long run.

    Returns:
        `GpuStepTimer.measurement`.
    """
    config = compose_offline_config(
        f"model={model}", f"compile={not eager}", "fit.steps_per_epoch=5000"
    )
    module = build_module(config, device=device)
    datamodule = load_benchmark_data(config, dataset_directory, device)
    if eager:
        disable_optimizations(module)
    precision: Any = select_precision("32-true" if eager else "auto", device)
    with ExitStack() as exit_stack:
        timer = GpuStepTimer(exit_stack)
        trainer = L.Trainer(
            accelerator=device,
            devices=1,
            precision=precision,
            max_epochs=1,
            limit_val_batches=0,
            callbacks=[timer],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
        )
        trainer.fit(module, datamodule)
    return timer.measurement
