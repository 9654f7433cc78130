"""The log of each optimizer step's losses and learning rate, read from the device in bulk."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import lightning as L
import torch
from torch import Tensor

from forgeloc.errors import ForgelocError


class _BatchRecord(NamedTuple):
    """The loss terms of one batch, still on the device."""

    step: int
    epoch: int
    learning_rate: float
    terms: dict[str, Tensor]


class StepLog:
    """Buffers loss terms, because reading one leaves a GPU idle until the next step is queued.

    Args:
        interval_steps: Every this many steps are logged. All are checked.
    """

    def __init__(self, interval_steps: int = 1) -> None:
        self.interval_steps = interval_steps
        self._records: list[_BatchRecord] = []

    def record_batch(self, trainer: L.Trainer, terms: Mapping[str, Tensor]) -> None:
        """Buffer the weighted loss terms of the current batch."""
        learning_rate = trainer.optimizers[0].param_groups[0]["lr"]
        values = {name: value.detach().float() for name, value in terms.items()}
        self._records.append(
            _BatchRecord(trainer.global_step, trainer.current_epoch, learning_rate, values)
        )

    def count_steps(self, trainer: L.Trainer) -> int:
        """Return the number of completed optimizer steps in the buffer."""
        return trainer.global_step - self._records[0].step if self._records else 0

    def flush_records(self, trainer: L.Trainer) -> None:
        """Log each step's means over devices and accumulated batches. Every rank must call this.

        Raises:
            ForgelocError: A loss term is not finite.
        """
        records, self._records = self._records, []
        if not records:
            return
        tensors = [value for record in records for value in record.terms.values()]
        values = iter(trainer.strategy.reduce(torch.stack(tensors), reduce_op="mean").tolist())
        rows: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for record in records:
            terms = {name: next(values) for name in record.terms}
            if names := [name for name, value in terms.items() if not math.isfinite(value)]:
                raise ForgelocError(
                    f"the loss is not finite at step {record.step + 1}, in: {', '.join(names)}. "
                    "Try a lower optimizer.lr or trainer.precision=fp32"
                )
            row = rows[record.step]
            row |= {"epoch": record.epoch, "step/lr": record.learning_rate}
            for name, value in (terms | {"loss": sum(terms.values())}).items():
                row[f"step/{name}"] += value / trainer.accumulate_grad_batches
        for step, row in rows.items():
            if trainer.logger and (step + 1) % self.interval_steps == 0:
                trainer.logger.log_metrics(dict(row), step)
