"""The LightningModules that train a network, and their validation metric."""

import logging
import math
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import product
from statistics import fmean
from typing import Any, NamedTuple

import lightning as L
import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from forgeloc.config import ScheduleConfig
from forgeloc.errors import ForgelocError, Refused
from forgeloc.evaluation.inputs import LoadedSample
from forgeloc.evaluation.results import EvaluatedSample, evaluate_sample
from forgeloc.imaging.transforms import resize_image
from forgeloc.inference.detector import Detector
from forgeloc.inference.metadata import METADATA_KEY, ModelMetadata
from forgeloc.inference.torch_backend import TF32_DISABLED, convert_to_input, make_forward_function
from forgeloc.localizers.block_matching import (
    CELL_GRID_SHAPE,
    BlockMatcher,
    compute_cell_distances,
    resize_to_working_size,
)
from forgeloc.losses import Contrastive, Objective
from forgeloc.metrics.aggregation import compute_image_metrics
from forgeloc.metrics.classification import Calibration, fit_calibration
from forgeloc.models.network import Network, Outputs, convert_to_named_logits
from forgeloc.training.optimizers import OptimizerFactory, create_optimizer
from forgeloc.training.schedule import ProgressTimer, compute_lr_factor
from forgeloc.training.step_log import StepLog

log = logging.getLogger(__name__)

LOSS_CHECK_INTERVAL_STEPS = 20
_VALIDATION_BATCH_SIZE = 8
_BLOCK_THRESHOLD_CANDIDATES = (0.1, 0.2, 0.3, 0.45, 0.7, 1.0, 1.5)
_CELL_THRESHOLD_CANDIDATES = (0.01, 0.02, 0.03, 0.04, 0.05, 0.07, 0.1)


class ValidationMetric(Metric):
    """Mean per-image F1 and the calibration of the verdict, gathered over all devices."""

    full_state_update = False
    # One row per image: F1 (NaN without a mask), is_forged, evidence (NaN if refused).
    rows: list[Tensor]

    def __init__(self) -> None:
        super().__init__()
        self.add_state("rows", [], dist_reduce_fx="cat")

    def update(self, evaluated: EvaluatedSample) -> None:
        """Record the result of one image."""
        f1 = compute_image_metrics(evaluated.result)["f1"]
        row = [
            torch.nan if f1 is None else f1,
            evaluated.result.is_forged,
            torch.nan if evaluated.evidence is None else evaluated.evidence,
        ]
        # A threshold may equal an image's evidence, which rounding would move to its other side.
        dtype = torch.float32 if self.device.type == "mps" else torch.float64
        self.rows.append(torch.tensor([row], dtype=dtype, device=self.device))

    def compute(self) -> Tensor:
        """Return the rows of all devices."""
        return dim_zero_cat(self.rows)

    def summarize_rows(self) -> tuple[float | None, Calibration | None]:
        """Return the mean F1 and the calibration; each is None if the images do not define it."""
        f1_scores, is_forged, evidence = self.compute().cpu().double().T
        f1 = f1_scores.nanmean().item()
        is_scored = ~evidence.isnan()
        labels = is_forged[is_scored].bool().tolist()
        return None if math.isnan(f1) else f1, fit_calibration(evidence[is_scored].tolist(), labels)


class TrainingModule(L.LightningModule):
    """Optimization, validation and checkpoint metadata. Subclasses define the loss terms.

    Validation runs a `Detector`, so its scores equal those of testing and prediction.

    Attributes:
        timer: The progress of the run, which drives the learning rate and annealing.
        use_compilation: Whether `on_fit_start` compiles the training forward pass.
        step_log: The losses of the steps that have not been checked and logged yet.
        validation_f1: Mean F1 of the current epoch; None if it has not been validated.
    """

    def __init__(
        self,
        network: Network,
        loss: nn.Module,
        optimizer_factory: OptimizerFactory,
        schedule: ScheduleConfig,
        metadata: ModelMetadata,
    ) -> None:
        super().__init__()
        self.validate_loss(loss)
        self.network = network
        self.loss = loss
        self.optimizer_factory = optimizer_factory
        self.schedule = schedule
        self.metadata = metadata
        self.timer = ProgressTimer(total_steps=1)
        self.use_compilation = False
        self.forward_multiscale: Callable[[Tensor], Sequence[Outputs]] = network.forward_multiscale
        self.compute_network_loss = getattr(network, "compute_loss_terms", None)
        self.validation_metric = ValidationMetric()
        self.validation_f1: float | None = None
        self.step_log = StepLog()
        self._validation_queue: list[LoadedSample] = []

    def validate_loss(self, loss: nn.Module) -> None:
        """Raise a `ForgelocError` if `compute_loss_terms` cannot call `loss`."""
        raise NotImplementedError

    def compute_loss_terms(self, batch: Sequence[Tensor]) -> dict[str, Tensor]:
        """Return the weighted scalar loss terms of a training batch, by name."""
        raise NotImplementedError

    def compute_outputs(self, images: Tensor) -> Sequence[Outputs]:
        """Return the supervised outputs of the network for uint8 images, B×H×W×C."""
        with TF32_DISABLED:
            return self.forward_multiscale(convert_to_input(images))

    def build_detector(self) -> Detector:
        """Return a detector with the current metadata, which shares this module's network."""
        return Detector(self.metadata, make_forward_function(self.network))

    def on_fit_start(self) -> None:
        """Compile the training forward pass if `use_compilation` is set."""
        if self.use_compilation:
            # Validation stays eager: each new image size would trigger a recompilation.
            self.forward_multiscale = torch.compile(self.network.forward_multiscale)
            if self.compute_network_loss:
                self.compute_network_loss = torch.compile(self.compute_network_loss)

    def on_train_epoch_start(self) -> None:
        """Discard the previous epoch's validation F1."""
        self.validation_f1 = None

    def training_step(self, batch: Sequence[Tensor]) -> Tensor:
        """Log the loss terms of a batch and return their sum."""
        progress = self.timer.compute_progress(self.global_step)
        self.network.update_annealing(progress * (self.trainer.max_epochs or 0))
        terms = self.compute_loss_terms(batch)
        total_loss = torch.stack(list(terms.values())).sum()
        self.step_log.record_batch(self.trainer, terms)
        self.log_dict(
            {f"train/{name}": value for name, value in terms.items()} | {"train/loss": total_loss},
            on_step=False,
            on_epoch=True,
            batch_size=len(batch[0]),
            sync_dist=True,
        )
        return total_loss

    def on_train_batch_end(self, *_: Any) -> None:
        """Check the recent losses periodically, and request validation after the last step."""
        is_due = self.step_log.count_steps(self.trainer) >= LOSS_CHECK_INTERVAL_STEPS
        if is_due or self.trainer.is_last_batch:
            self.check_losses()
        if self.timer.is_finished or self.global_step == self.trainer.max_steps:
            # Lightning would skip it within an epoch, and in epochs that are not due.
            self.trainer.should_stop = True
            self.trainer.check_val_every_n_epoch = 1

    def on_train_epoch_end(self) -> None:
        """Check the remaining losses. Lightning calls this before the checkpoint callback."""
        self.check_losses()

    def check_losses(self) -> None:
        """Log the buffered steps, and raise a `ForgelocError` for a non-finite loss term."""
        self.step_log.flush_records(self.trainer)

    def get_validation_batch_size(self) -> int:
        """Return the number of validation images that are predicted concurrently."""
        return 1 if self.device.type == "cpu" else _VALIDATION_BATCH_SIZE

    def validation_step(self, inputs: LoadedSample) -> None:
        """Queue one validation image, and score the queue if it is full."""
        self._validation_queue.append(inputs)
        if len(self._validation_queue) == self.get_validation_batch_size():
            self._score_validation_queue()

    def _score_validation_queue(self) -> None:
        """Score the queued images in threads, whose network calls the backend merges."""
        samples, self._validation_queue = self._validation_queue, []
        evaluate = partial(evaluate_sample, self.build_detector())
        with ThreadPoolExecutor(_VALIDATION_BATCH_SIZE) as executor:
            map_function = executor.map if len(samples) > 1 else map
            for _, evaluated in map_function(evaluate, samples):
                self.validation_metric.update(evaluated)

    def on_validation_epoch_end(self) -> None:
        """Log the validation F1 and store the calibration in the metadata."""
        self._score_validation_queue()
        self.validation_f1, calibration = self.validation_metric.summarize_rows()
        self.validation_metric.reset()
        self.metadata = replace(self.metadata, calibration=calibration)
        if self.validation_f1 is not None:
            self.log("val/f1", self.validation_f1, sync_dist=True)

    def configure_optimizers(self) -> Any:
        """Return the optimizer of the trainable parameters and its per-step scheduler."""
        optimizer = create_optimizer(self.optimizer_factory, self.network)
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer,
            lambda step: compute_lr_factor(self.schedule, self.timer.compute_progress(step)),
        )
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    def configure_gradient_clipping(
        self,
        optimizer: Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        """Clip directly: Lightning rejects fused optimizers, for a reason specific to fp16."""
        if not gradient_clip_val:
            return
        if gradient_clip_algorithm == "value":
            nn.utils.clip_grad_value_(self.network.parameters(), gradient_clip_val)
        else:
            nn.utils.clip_grad_norm_(self.network.parameters(), gradient_clip_val)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add the model metadata to the checkpoint."""
        checkpoint[METADATA_KEY] = self.metadata.to_dict()


def _check_loss_terms(terms: Any) -> dict[str, Tensor]:
    """Return the result of a network's `compute_loss_terms` if it is a mapping of scalars."""
    values = terms.values() if isinstance(terms, Mapping) else []
    if not values or not all(isinstance(value, Tensor) and value.ndim == 0 for value in values):
        raise ForgelocError(
            "the network's compute_loss_terms must return a dictionary of scalar tensors, "
            f"got {reprlib.repr(terms)}"
        )
    return dict(terms)


class SegmentationModule(TrainingModule):
    """Trains a network to predict the forgery mask of an image or an image pair."""

    _has_checked_outputs = False

    def validate_loss(self, loss: nn.Module) -> None:
        """Reject the contrastive loss, which takes embeddings."""
        if isinstance(loss, Contrastive):
            raise ForgelocError(
                "loss must be a segmentation loss for localizer=network, got Contrastive, "
                "which belongs to model=aismsnet"
            )

    def compute_loss_terms(self, batch: Sequence[Tensor]) -> dict[str, Tensor]:
        """Return the loss terms for uint8 images, B×H×W×C, and their masks, B×H×W."""
        images, masks = batch
        if self.compute_network_loss:
            with TF32_DISABLED:
                terms = self.compute_network_loss(convert_to_input(images), masks[:, None].float())
            return _check_loss_terms(terms)
        outputs = self.compute_outputs(images)
        if isinstance(self.loss, Objective):
            names = {"mask", *self.loss.targets}
            named_outputs = [convert_to_named_logits(scale, names) for scale in outputs]
            self._warn_of_untrained_outputs(outputs[-1], names)
            outputs = named_outputs
        return self.loss(outputs, masks[:, None], self.network.compute_regularizers())

    def _warn_of_untrained_outputs(self, outputs: Outputs, trained_names: set[str]) -> None:
        """Warn, in the first step, if prediction uses an output that no loss term takes."""
        if not self._has_checked_outputs and isinstance(outputs, Mapping):
            for name in sorted(outputs.keys() & {"label", "confidence"} - trained_names):
                log.warning(
                    "Prediction uses the network's output %r, but no loss term trains it; "
                    "add a term for it to loss.outputs, or do not return it",
                    name,
                )
        self._has_checked_outputs = True


class _PairDistances(NamedTuple):
    """The threshold-independent measurements of one calibration image."""

    block_distances: np.ndarray
    cell_distances: np.ndarray
    cell_forged_fractions: np.ndarray


def _compute_mean_cell_f1(matcher: BlockMatcher, measurements: Iterable[_PairDistances]) -> float:
    """Return the mean F1 of the matcher's thresholds, at the resolution of the cell grid."""
    scores = []
    for block_distances, cell_distances, forged_fractions in measurements:
        is_predicted = matcher.combine_distances(block_distances, cell_distances) > 0.5
        true_positives = forged_fractions[is_predicted].sum()
        scores.append(2 * true_positives / (is_predicted.sum() + forged_fractions.sum() + 1e-9))
    return fmean(scores)


class BlockSiameseModule(TrainingModule):
    """Trains AISMSNet's block encoder and calibrates its block and cell thresholds."""

    def validate_loss(self, loss: nn.Module) -> None:
        """Require the contrastive loss."""
        if not isinstance(loss, Contrastive):
            raise ForgelocError(
                f"loss must be Contrastive for localizer=blocks, got {type(loss).__name__}; "
                "use loss=contrastive"
            )

    def compute_loss_terms(self, batch: Sequence[Tensor]) -> dict[str, Tensor]:
        """Return the contrastive loss for uint8 blocks, B×P×2×S×S×3, and their labels, B×P."""
        blocks, is_dissimilar = batch
        (embeddings,) = self.compute_outputs(blocks.flatten(0, 2))
        assert isinstance(embeddings, Tensor)
        loss = self.loss(embeddings[0::2], embeddings[1::2], is_dissimilar.flatten())
        return {"contrastive": loss}

    def on_validation_start(self) -> None:
        """Grid-search both thresholds on validation forgeries, and store them in the metadata."""
        detector = self.build_detector()
        matcher = detector.localizer
        assert isinstance(matcher, BlockMatcher)
        measurements = self._measure_calibration_pairs(detector, matcher)
        if not measurements:
            return
        candidates = (
            replace(matcher, block_threshold=block_threshold, cell_threshold=cell_threshold)
            for block_threshold, cell_threshold in product(
                _BLOCK_THRESHOLD_CANDIDATES, _CELL_THRESHOLD_CANDIDATES
            )
        )
        best = max(candidates, key=lambda candidate: _compute_mean_cell_f1(candidate, measurements))
        thresholds = {
            "block_threshold": best.block_threshold,
            "cell_threshold": best.cell_threshold,
        }
        self.metadata = replace(self.metadata, input=self.metadata.input | thresholds)

    def _measure_calibration_pairs(
        self, detector: Detector, matcher: BlockMatcher
    ) -> list[_PairDistances]:
        """Compute the distances of each calibration image whose original can be aligned."""
        cell_mask = np.full(CELL_GRID_SHAPE, "refinement" in matcher.stages)
        loader: Any = self.trainer.val_dataloaders
        measurements = []
        for example in loader.dataset.iterate_calibration_examples():
            try:
                pair = detector.align_reference(example.image.pixels, example.reference.pixels)
            except Refused:
                continue
            image, reference = map(resize_to_working_size, (pair.image, pair.reference))
            measurements.append(
                _PairDistances(
                    matcher.compute_block_distances(image, reference),
                    compute_cell_distances(image, reference, cell_mask),
                    resize_image(example.ground_truth.astype(np.float32), CELL_GRID_SHAPE),
                )
            )
        return measurements
