"""Training progress, measured in steps and in time, and the learning rate that follows it."""

import logging
import math
import time
from typing import Any

import lightning as L
from tqdm import tqdm

from forgeloc.config import ScheduleConfig

log = logging.getLogger(__name__)

# Elapsed time counts as progress only after this fraction of the time limit, so that a fast
# enough machine follows the step count alone and is reproducible.
_TIME_GRACE_FRACTION = 0.1
_FIRST_REPORT_DELAY_SECONDS = 5
_REPORT_INTERVAL_SECONDS = 30
_WARMUP_START_FACTOR = 0.05
_TRAPEZOID_DECAY_FRACTION = 0.7


def compute_lr_factor(schedule: ScheduleConfig, progress: float) -> float:
    """Return the multiplier of the base learning rate at `progress` in [0, 1].

    The factor rises linearly during the warmup. After it, `cosine` decays to 0, `halving` halves
    the factor between `schedule.stages` stages of equal length, `trapezoid` stays at 1 and decays
    linearly to 0 over the last 70%, and `constant` stays at 1.
    """
    if progress < schedule.warmup:
        return _WARMUP_START_FACTOR + (1 - _WARMUP_START_FACTOR) * progress / schedule.warmup
    progress = (progress - schedule.warmup) / (1 - schedule.warmup)
    if schedule.shape == "halving":
        # Without the epsilon, a product that rounds down would halve the rate one step late.
        stage_index = math.floor(progress * schedule.stages + 1e-9)
        return 0.5 ** min(schedule.stages - 1, stage_index)
    if schedule.shape == "trapezoid":
        return min(1, (1 - progress) / _TRAPEZOID_DECAY_FRACTION)
    if schedule.shape == "cosine":
        return (1 + math.cos(math.pi * progress)) / 2
    return 1


class ProgressTimer(L.Callback):
    """Tracks training progress, logs the remaining time and stops at the time limit.

    On a machine too slow for `total_steps`, progress follows the elapsed time, so the
    learning-rate schedule still reaches its end.

    Args:
        total_steps: Number of optimizer steps in a complete run.
        limit_minutes: Time limit of training, or None for no limit.
    """

    def __init__(self, total_steps: int, limit_minutes: float | None = None) -> None:
        self.total_steps = total_steps
        self.limit_seconds = limit_minutes * 60 if limit_minutes else None
        self.completed_steps = 0
        self.elapsed_seconds = 0.0
        self._last_timestamp = 0.0
        self._next_report_seconds = 0.0

    @property
    def state_key(self) -> str:
        """The key of this callback's state in `last.ckpt`; part of the stored format."""
        return "Clock"

    @property
    def is_finished(self) -> bool:
        """Whether all steps are complete or the time limit is reached."""
        return self.compute_progress(self.completed_steps) >= 1

    def compute_progress(self, step: int) -> float:
        """Return the progress in [0, 1] at `step`: by steps or by time, whichever is greater."""
        progress = step / self.total_steps
        if self.limit_seconds:
            time_fraction = self.elapsed_seconds / self.limit_seconds
            time_progress = (time_fraction - _TIME_GRACE_FRACTION) / (1 - _TIME_GRACE_FRACTION)
            progress = max(progress, time_progress)
        return min(1, progress)

    def format_remaining_time(self) -> str:
        """Return the estimated remaining training time as [H:]MM:SS."""
        seconds_per_step = self.elapsed_seconds / max(1, self.completed_steps)
        remaining_seconds = seconds_per_step * (self.total_steps - self.completed_steps)
        if self.limit_seconds:
            remaining_seconds = min(remaining_seconds, self.limit_seconds - self.elapsed_seconds)
        return tqdm.format_interval(max(0, remaining_seconds))

    def on_train_start(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        """Start measuring time."""
        self._last_timestamp = time.monotonic()
        self._next_report_seconds = self.elapsed_seconds + _FIRST_REPORT_DELAY_SECONDS

    def on_train_batch_end(self, trainer: L.Trainer, *_: Any, **__: Any) -> None:
        """Update the progress, then stop the trainer or log a report if either is due."""
        if trainer.global_step == self.completed_steps:
            return  # The gradients of this batch are accumulated for a later step.
        timestamp = time.monotonic()
        self.completed_steps = trainer.global_step
        self.elapsed_seconds += timestamp - self._last_timestamp
        self._last_timestamp = timestamp
        if self.limit_seconds:
            # All ranks use rank 0's time; otherwise their learning rates and last steps differ.
            self.elapsed_seconds = trainer.strategy.broadcast(self.elapsed_seconds)
        if self.is_finished and self.completed_steps < self.total_steps:
            log.info(
                "Time limit reached after %d of %d steps", self.completed_steps, self.total_steps
            )
            trainer.should_stop = True
        elif self.elapsed_seconds >= self._next_report_seconds:
            self._next_report_seconds = self.elapsed_seconds + _REPORT_INTERVAL_SECONDS
            log.info(
                "Step %d/%d, about %s left",
                self.completed_steps,
                self.total_steps,
                self.format_remaining_time(),
            )

    def state_dict(self) -> dict[str, Any]:
        """Return the completed steps and the elapsed seconds."""
        return {"step": self.completed_steps, "elapsed": self.elapsed_seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the completed steps and the elapsed seconds."""
        self.completed_steps = state_dict["step"]
        self.elapsed_seconds = state_dict["elapsed"]
