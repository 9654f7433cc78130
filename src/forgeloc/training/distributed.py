"""Distributed data-parallel training."""

import multiprocessing
from collections.abc import Callable
from functools import partial
from multiprocessing.queues import SimpleQueue
from typing import Any

from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from torch.multiprocessing import ProcessRaisedException

from forgeloc.config import TrainConfig
from forgeloc.errors import ForgelocError
from forgeloc.training.hardware import count_devices
from forgeloc.training.nodes import get_node_count


def _call_in_worker(
    error_queue: "SimpleQueue[ForgelocError]",
    function: Callable[..., Any],
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Call `function`, and send a `ForgelocError` that it raises to the main process."""
    try:
        return function(*args, **kwargs)
    except ForgelocError as error:
        error_queue.put(error)
        raise


class _ErrorForwardingLauncher:
    """Wraps Lightning's launcher, which reports a worker's exception only as traceback text."""

    def __init__(self, launcher: Any) -> None:
        self._launcher = launcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self._launcher, name)

    def launch(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Run `function` in each worker, and re-raise the first `ForgelocError` of any."""
        error_queue = multiprocessing.get_context("spawn").SimpleQueue()
        try:
            worker_function = partial(_call_in_worker, error_queue, function)
            return self._launcher.launch(worker_function, *args, **kwargs)
        except ProcessRaisedException:
            if error_queue.empty():
                raise
            raise error_queue.get() from None


class SpawnStrategy(DDPStrategy):
    """DDP in processes that exist for the fit only; the main process holds the lock and tests."""

    def __init__(self) -> None:
        # AMSEANet's published fusion does not use the bias of its filter.
        super().__init__(start_method="spawn", find_unused_parameters=True)

    @property
    def launcher(self) -> Any:
        """The launcher of the worker processes."""
        launcher = super().launcher
        return launcher and _ErrorForwardingLauncher(launcher)


def build_distributed_options(config: TrainConfig, device: str) -> dict[str, Any]:
    """Return the `Trainer` arguments for the configured number of devices.

    Raises:
        ForgelocError: The batch cannot be divided evenly among the devices.
    """
    device_count = count_devices(config.trainer.devices, device) * get_node_count(config)
    if config.fit.batch_size % device_count:
        raise ForgelocError(
            f"fit.batch_size must be a multiple of the device count {device_count}, "
            f"got {config.fit.batch_size}"
        )
    # Otherwise Lightning detects a Slurm job as a cluster environment and tries to join it.
    options: dict[str, Any] = {"plugins": [LightningEnvironment()]}
    if device_count > 1:
        options |= {
            "strategy": SpawnStrategy(),
            "sync_batchnorm": device == "cuda",
            # Lightning's sampler pads the validation set, which would count images twice.
            "use_distributed_sampler": False,
        }
    return options
