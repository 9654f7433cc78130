"""Lightning callbacks: atomic checkpoints, and the setup of DDP worker processes."""

import logging
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import lightning as L
import torch

from forgeloc.evaluation.results import format_score
from forgeloc.files import atomic_write
from forgeloc.imaging.io import configure_pillow
from forgeloc.runs.directory import RunDirectory, silence_lightning
from forgeloc.training.hardware import retain_freed_memory
from forgeloc.training.lightning_modules import TrainingModule

log = logging.getLogger(__name__)

# The key in `last.ckpt` of the run's total step count, present if a callback stopped the run.
EARLY_STOP_KEY = "stopped_early_with_total_steps"
MIN_SAVE_INTERVAL_SECONDS = 60
# The ranks agree on a save by a broadcast, which waits for the device.
SAVE_CHECK_INTERVAL_STEPS = 10
_MAX_SAVE_TIME_FRACTION = 0.02


class AtomicCheckpoint(L.pytorch.callbacks.Checkpoint):
    """Atomically saves `last.ckpt`, and `best.ckpt` when validation F1 improves.

    `last.ckpt` is saved after each epoch, periodically within one, and on SIGTERM.

    Until an epoch is validated, the latest counts as the best. Lightning's `ModelCheckpoint`
    writes through the system's temporary directory, and a move across file systems is not atomic.
    """

    def __init__(self, run_directory: RunDirectory) -> None:
        self.run_directory = run_directory
        self.best_f1: float | None = None
        self.best_epoch = 0
        self._next_save_time = 0.0
        self._loop_state_at_limit: dict[str, Any] | None = None

    @property
    def state_key(self) -> str:
        """The key of this callback's state in `last.ckpt`; part of the stored format."""
        return "Checkpoints"

    def on_train_start(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        """Schedule the first periodic save."""
        self._next_save_time = time.monotonic() + MIN_SAVE_INTERVAL_SECONDS

    def on_train_batch_end(
        self, trainer: L.Trainer, module: L.LightningModule, outputs: Any, batch: Any, index: int
    ) -> None:
        """Save `last.ckpt` if that is due after an optimizer step within an epoch."""
        assert isinstance(module, TrainingModule)
        if trainer.is_last_batch or (index + 1) % trainer.accumulate_grad_batches:
            return
        if _is_at_limit(trainer, module):
            self._loop_state_at_limit = trainer.fit_loop.state_dict()
        elif self._is_save_due(trainer):
            module.check_losses()
            self._save_last_checkpoint(trainer)

    def _is_save_due(self, trainer: L.Trainer) -> bool:
        """Return whether to save now, with the same result on every rank."""
        if trainer.received_sigterm and trainer.world_size == 1:
            return True
        if trainer.global_step % SAVE_CHECK_INTERVAL_STEPS:
            return False
        return trainer.strategy.broadcast(time.monotonic() >= self._next_save_time)

    def _save_last_checkpoint(self, trainer: L.Trainer) -> None:
        """Save `last.ckpt`, and schedule the next save; a slow save is repeated less often."""
        start_time = time.monotonic()
        _save_checkpoint(trainer, self.run_directory.last_checkpoint_path, weights_only=False)
        interval_seconds = (time.monotonic() - start_time) / _MAX_SAVE_TIME_FRACTION
        self._next_save_time = start_time + max(MIN_SAVE_INTERVAL_SECONDS, interval_seconds)

    def on_save_checkpoint(
        self, trainer: L.Trainer, module: L.LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        """Record why training stops, which determines whether and where it continues."""
        assert isinstance(module, TrainingModule)
        if self._loop_state_at_limit:
            # Lightning counts the partial epoch as complete, but an extension must finish it.
            checkpoint["loops"]["fit_loop"] = self._loop_state_at_limit
        elif trainer.should_stop and not _is_at_limit(trainer, module):
            checkpoint[EARLY_STOP_KEY] = module.timer.total_steps

    def on_train_epoch_end(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        """Save the checkpoints and log the epoch's loss and validation F1."""
        assert isinstance(module, TrainingModule)
        epoch, f1 = trainer.current_epoch + 1, module.validation_f1
        if self.best_f1 is None or (f1 is not None and f1 > self.best_f1):
            self.best_f1, self.best_epoch = f1, epoch
            _save_checkpoint(trainer, self.run_directory.best_checkpoint_path, weights_only=True)
        self._save_last_checkpoint(trainer)
        log.info(
            "Epoch %d/%d: loss %.3f, validation f1 %s (best: epoch %d), about %s left",
            epoch,
            trainer.max_epochs,
            trainer.callback_metrics["train/loss"],
            format_score(f1),
            self.best_epoch,
            module.timer.format_remaining_time(),
        )

    def state_dict(self) -> dict[str, Any]:
        """Return the best validation F1 and its epoch, counted from 1."""
        return {"best_f1": self.best_f1, "best_epoch": self.best_epoch}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the best validation F1 and its epoch."""
        self.best_f1 = state_dict["best_f1"]
        self.best_epoch = state_dict["best_epoch"]


def _is_at_limit(trainer: L.Trainer, module: TrainingModule) -> bool:
    """Return whether the step limit or the time limit is reached."""
    return module.timer.is_finished or trainer.global_step == trainer.max_steps


def _save_checkpoint(trainer: L.Trainer, path: Path, *, weights_only: bool) -> None:
    """Save atomically. Every rank must call this, although only rank 0 writes."""
    with atomic_write(path) if trainer.is_global_zero else nullcontext(path) as temporary_path:
        trainer.save_checkpoint(temporary_path, weights_only=weights_only)


class WorkerSetup(L.Callback):
    """The entry point of a spawned DDP worker, which inherits no process-wide settings.

    It sets up logging, Pillow and the allocator, and divides the threads among the workers.
    """

    def __init__(self, run_directory: RunDirectory) -> None:
        self.run_directory = run_directory
        self.total_thread_count = torch.get_num_threads()

    def setup(self, trainer: L.Trainer, module: L.LightningModule, stage: str) -> None:
        """Configure this process, unless it is the main process."""
        if trainer.world_size == 1:
            return
        silence_lightning()
        configure_pillow()
        torch.set_num_threads(max(1, self.total_thread_count // trainer.num_devices))
        if trainer.strategy.root_device.type == "cpu":
            retain_freed_memory()
        if trainer.is_global_zero:
            logging.basicConfig(level=logging.INFO, format="%(message)s", stream=sys.stdout)
            self.run_directory.attach_log_handler()
