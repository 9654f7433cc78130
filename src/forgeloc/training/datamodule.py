"""The sampler and the LightningDataModule: training batches and single validation images."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cv2
import lightning as L
import numpy as np
import torch
from torch.utils.data import DataLoader, Sampler

from forgeloc.evaluation.inputs import LoadedSample
from forgeloc.training.data_plan import TrainingSource
from forgeloc.training.datasets import SampleIndex, TrainingDataset, ValidationDataset

_GOLDEN_RATIO = (5**0.5 + 1) / 2
_SINGLE_SHARD = slice(None)


class WeightedSourceSampler(Sampler[SampleIndex]):
    """Draws from the sources in proportion to their weights.

    Each source is read in shuffled passes that continue across epochs, so all its images are
    used equally often. The indices depend only on the seed and the position in the run.

    Args:
        sources: The sources and their weights.
        epoch_size: Number of examples per epoch, over all shards.
        seed: Seed of the shuffling and of every example.
        get_position: Returns the number of examples that the run has consumed, over all shards.
            Iteration continues from there to the end of that epoch; `len` is a whole epoch.
        shard: This process's part of each epoch.
    """

    def __init__(
        self,
        sources: Sequence[TrainingSource],
        epoch_size: int,
        seed: int,
        get_position: Callable[[], int],
        shard: slice = _SINGLE_SHARD,
    ) -> None:
        self.source_sizes = [len(source.samples) for source in sources]
        cumulative_weights = np.cumsum([0, *(source.weight for source in sources)], dtype=float)
        self.boundaries = cumulative_weights / cumulative_weights[-1]
        self.epoch_size = epoch_size
        self.seed = seed
        self.get_position = get_position
        self.shard = shard

    def __len__(self) -> int:
        return len(range(self.epoch_size)[self.shard])

    def __iter__(self) -> Iterator[SampleIndex]:
        epoch, consumed_count = divmod(self.get_position(), self.epoch_size)
        starts, stops = self._count_draws_before(epoch), self._count_draws_before(epoch + 1)
        indices: list[SampleIndex] = []
        for source_index, (start, stop) in enumerate(zip(starts, stops, strict=True)):
            indices += self._iterate_source(source_index, start, stop)
        order = np.random.default_rng([self.seed, epoch]).permutation(len(indices))
        yield from (indices[position] for position in order[consumed_count:][self.shard])

    def _count_draws_before(self, epoch: int) -> np.ndarray:
        """Return the number of examples that each source has supplied before `epoch`."""
        # The rounding offset varies by epoch, so that a source with less than one example per
        # epoch is still drawn at its weight on average.
        offsets = np.arange(epoch)[:, None] * _GOLDEN_RATIO % 1
        return np.diff(np.floor(self.boundaries * self.epoch_size + offsets)).sum(0).astype(int)

    def _iterate_source(self, source_index: int, start: int, stop: int) -> Iterator[SampleIndex]:
        """Yield the positions [`start`, `stop`) of one source's sequence of shuffled passes."""
        size = self.source_sizes[source_index]
        for pass_index in range(start // size, math.ceil(stop / size)):
            order = np.random.default_rng([self.seed, source_index, pass_index]).permutation(size)
            pass_start = pass_index * size
            for position in range(max(start, pass_start), min(stop, pass_start + size)):
                seed = (self.seed, source_index, position)
                yield SampleIndex(source_index, int(order[position - pass_start]), seed)


def _disable_opencv_threads(_worker_index: int) -> None:
    """Make OpenCV single-threaded in a loader process."""
    cv2.setNumThreads(0)


def _collate_identity(example: Any) -> Any:
    """Return the example without converting its arrays to tensors."""
    return example


class ForgeryDataModule(L.LightningDataModule):
    """The data loaders of a run. Several devices together see what one device would, once.

    Args:
        train_dataset: The training examples.
        validation_dataset: The validation images.
        batch_size: Number of examples per optimizer step, over all devices and accumulated batches.
        steps_per_epoch: Number of optimizer steps per epoch.
        worker_count: Number of loader processes per device.
        seed: Seed of the sampler.
    """

    def __init__(
        self,
        train_dataset: TrainingDataset,
        validation_dataset: ValidationDataset,
        *,
        batch_size: int,
        steps_per_epoch: int,
        worker_count: int,
        seed: int,
    ) -> None:
        super().__init__()
        self.train_dataset = train_dataset
        self.validation_dataset = validation_dataset
        self.batch_size = batch_size
        self.steps_per_epoch = steps_per_epoch
        self.worker_count = worker_count
        self.seed = seed

    def train_dataloader(self) -> DataLoader[Any]:
        """Return the loader of this device's shard of the training batches."""
        shard = self._get_shard()
        epoch_size = self.steps_per_epoch * self.batch_size
        sampler = WeightedSourceSampler(
            self.train_dataset.sources, epoch_size, self.seed, self._get_position, shard
        )
        batches_per_step = self.trainer.accumulate_grad_batches if self.trainer else 1
        return DataLoader(
            self.train_dataset,
            batch_size=self.batch_size // (shard.step * batches_per_step),
            sampler=sampler,
            num_workers=self.worker_count,
            worker_init_fn=_disable_opencv_threads,
            persistent_workers=self.worker_count > 0,
            pin_memory=bool(self.trainer and self.trainer.strategy.root_device.type == "cuda"),
        )

    def val_dataloader(self) -> DataLoader[Any]:
        """Return the loader of this device's shard of the validation images, unbatched."""
        return DataLoader(
            self.validation_dataset,
            batch_size=None,
            sampler=range(len(self.validation_dataset))[self._get_shard()],
            collate_fn=_collate_identity,
            num_workers=self.worker_count,
            worker_init_fn=_disable_opencv_threads,
            persistent_workers=self.worker_count > 0,
        )

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        """Move training batches to `device`; a detector takes validation images as arrays."""
        if isinstance(batch, LoadedSample):
            return batch
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    def _get_position(self) -> int:
        """Count the consumed examples from the step, which a checkpoint restores in mid-epoch."""
        return self.trainer.global_step * self.batch_size if self.trainer else 0

    def _get_shard(self) -> slice:
        """Return the slice that selects this device's elements of a sequence."""
        if self.trainer is None:
            return slice(0, None, 1)
        return slice(self.trainer.global_rank, None, self.trainer.world_size)
