"""The selection of a run's training, validation and test images."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import ClassVar

import numpy as np

from forgeloc.config import TrainConfig
from forgeloc.data.dataset import AuditedDataset
from forgeloc.data.factory import (
    TrainingData,
    create_main_data,
    create_mix_data,
    create_named_datasets,
    write_problems,
)
from forgeloc.data.fingerprints import SourceSignature, flag_source_overlap, get_source_signature
from forgeloc.data.sample import AUTHENTIC, Problem, Sample
from forgeloc.data.specs import DatasetSpec, DataSpec
from forgeloc.data.split_file import write_split
from forgeloc.data.splits import describe_split
from forgeloc.data.synthesis.synthesizer import Synthesizer
from forgeloc.errors import ForgelocError
from forgeloc.evaluation.evaluator import require_originals
from forgeloc.evaluation.selection import select_test_sets
from forgeloc.runs.directory import RunDirectory

log = logging.getLogger(__name__)

# Originals are added to the authentic validation images up to this total, which bounds their cost.
MAX_CALIBRATION_AUTHENTIC_COUNT = 200


@dataclass
class TrainingSource(ABC):
    """A supply of training examples.

    Attributes:
        weight: Sampling frequency, relative to the other sources.
        samples: The image files that the source reads.
    """

    # Whether `load_example` is independent of its seed.
    is_cacheable: ClassVar[bool]

    weight: float
    samples: Sequence[Sample]

    @abstractmethod
    def load_example(self, index: int, seed: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return an image (uint8, H×W×3) and its mask (bool, H×W)."""

    @abstractmethod
    def load_example_with_original(
        self, index: int, seed: Sequence[int]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return an image, its mask and the original that it was derived from."""

    @abstractmethod
    def has_forgeries(self) -> bool:
        """Return whether the source supplies a forged image with a mask."""

    @abstractmethod
    def split_by_kind(self) -> list["TrainingSource"]:
        """Return sources of the same total weight, for `fit.balance_kinds`."""

    def split_by_member(self) -> list["TrainingSource"]:
        """Return sources of the same total weight, one per member of a training mix."""
        return [self]

    def split_by_label(self) -> list["TrainingSource"]:
        """Return sources of the same total weight that realize the dataset's `authentic_share`."""
        return [self]


@dataclass
class StoredSource(TrainingSource):
    """Examples that are read from `samples`.

    Attributes:
        authentic_share: The fraction of the weight that `split_by_label` gives to authentic images.
    """

    is_cacheable = True

    authentic_share: float | None = None

    def load_example(self, index: int, seed: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Read the image and mask of `samples[index]`."""
        return self.samples[index].load_image_and_mask()

    def load_example_with_original(
        self, index: int, seed: Sequence[int]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Read the image, mask and original of `samples[index]`."""
        original = self.samples[index].load_original()
        assert original is not None
        return *self.load_example(index, seed), original

    def has_forgeries(self) -> bool:
        """Return whether any sample has a mask."""
        return any(sample.mask for sample in self.samples)

    def split_by_kind(self) -> list[TrainingSource]:
        """Return one source per kind of sample, all of equal weight."""
        return self._split_equally(attrgetter("kind"))

    def split_by_member(self) -> list[TrainingSource]:
        """Return one source per `Sample.member`, all of equal weight."""
        sources = self._split_equally(attrgetter("member"))
        if len(sources) > 1:
            sizes = (f"{source.samples[0].member} ({len(source.samples)})" for source in sources)
            log.info("Mix members of equal weight, with their image counts: %s", ", ".join(sizes))
        return sources

    def split_by_label(self) -> list[TrainingSource]:
        """Separate forged and authentic samples, if there are both and a share is set."""
        forged = [sample for sample in self.samples if sample.is_forged]
        authentic = [sample for sample in self.samples if not sample.is_forged]
        if self.authentic_share is None or not (forged and authentic):
            return [self]
        sources: list[TrainingSource] = [
            StoredSource(self.weight * (1 - self.authentic_share), forged),
            StoredSource(self.weight * self.authentic_share, authentic),
        ]
        return [source for source in sources if source.weight]

    def _split_equally(self, get_key: Callable[[Sample], str]) -> list[TrainingSource]:
        """Divide the weight equally among the groups of samples that have the same key."""
        keys = sorted(set(map(get_key, self.samples)))
        weight = self.weight / len(keys)
        groups = ([sample for sample in self.samples if get_key(sample) == key] for key in keys)
        return [replace(self, weight=weight, samples=samples) for samples in groups]


class SyntheticSource(TrainingSource):
    """Examples that are synthesized on demand; `samples` are the synthesizer's source images."""

    is_cacheable = False

    def __init__(self, weight: float, synthesizer: Synthesizer) -> None:
        super().__init__(weight, synthesizer.source_images)
        self.synthesizer = synthesizer

    def load_example(self, index: int, seed: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Synthesize the image and mask for `seed`."""
        synthetic = self.synthesizer.generate_sample(seed)
        return synthetic.render_image(), synthetic.mask

    def load_example_with_original(
        self, index: int, seed: Sequence[int]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Synthesize the image, mask and original for `seed`."""
        synthetic = self.synthesizer.generate_sample(seed)
        return synthetic.render_image(), synthetic.mask, synthetic.original

    def has_forgeries(self) -> bool:
        """Return whether there is a source image to manipulate."""
        return bool(self.samples)

    def split_by_kind(self) -> list[TrainingSource]:
        """Return this source unchanged: the synthesizer has its own weight per kind."""
        return [self]


@dataclass(frozen=True)
class DataPlan:
    """The images of a run.

    Attributes:
        sources: The training sources, all of positive weight.
        validation_samples: The images for model selection and calibration: the validation split,
            then originals of its forgeries.
        split_samples: All samples of the main dataset, each with its `split` set.
        test_sets: The samples of each test set, by name.
    """

    sources: list[TrainingSource]
    validation_samples: list[Sample]
    split_samples: list[Sample]
    test_sets: dict[str, list[Sample]]

    def get_seen_signatures(self) -> list[SourceSignature]:
        """Return the signature of every image that training or validation reads."""
        training_samples = [sample for source in self.sources for sample in source.samples]
        # An original is covered by the signature of its forgery.
        validation_split = [sample for sample in self.split_samples if sample.split == "val"]
        return list(map(get_source_signature, training_samples + validation_split))


def select_calibration_originals(samples: Sequence[Sample]) -> list[Sample]:
    """Return originals of the validation forgeries, as further authentic validation images.

    They have no mask, so they do not affect model selection. An original is skipped if it is
    already a validation image, or if a training or test sample uses it.

    Args:
        samples: All samples of the main dataset, each with its `split` set.
    """
    validation_samples = [sample for sample in samples if sample.split == "val"]
    excluded_paths = {sample.image for sample in validation_samples}
    for sample in samples:
        if sample.split in ("train", "test"):
            excluded_paths.update(filter(None, (sample.image, sample.original)))
    paths = dict.fromkeys(sample.original for sample in validation_samples if sample.is_forged)
    originals = [Sample(path, AUTHENTIC) for path in paths if path and path not in excluded_paths]
    authentic_count = sum(not sample.is_forged for sample in validation_samples)
    return originals[: max(0, MAX_CALIBRATION_AUTHENTIC_COUNT - authentic_count)]


def _select_trainable_samples(samples: Sequence[Sample], config: TrainConfig) -> list[Sample]:
    """Select the samples that have the ground truth and original which the model requires."""
    trainable = [
        sample
        for sample in samples
        if sample.mask or (config.fit.authentic and not sample.is_forged)
    ]
    if not config.reference:
        return trainable
    require_originals(config.model.name, {"the training data": trainable})
    if excluded_count := sum(not sample.has_original for sample in trainable):
        log.info("Excluded %d training images that have no original", excluded_count)
    return [sample for sample in trainable if sample.has_original]


def _remove_held_out_overlap(data: TrainingData, held_out: Sequence[Sample]) -> TrainingData:
    """Remove the samples that have a source image in common with `held_out`, as problems."""
    dataset, synthesizer = data
    message = "has a source image in common with the run's validation or test images"
    samples, leaks = [], []
    overlap_flags = flag_source_overlap(dataset.samples, held_out)
    for sample, is_overlapping in zip(dataset.samples, overlap_flags, strict=True):
        if is_overlapping:
            leaks.append(Problem(sample.image, "split_leak", message))
        else:
            samples.append(sample)
    if leaks:
        log.info("%s: excluded %d images; each %s", dataset.name, len(leaks), message)
    return TrainingData(
        replace(dataset, samples=samples, problems=dataset.problems + leaks),
        replace(synthesizer, source_images=samples) if synthesizer else None,
    )


def _create_source(
    spec: DatasetSpec,
    samples: Sequence[Sample],
    synthesizer: Synthesizer | None,
    config: TrainConfig,
) -> TrainingSource:
    """Create a source from the synthesizer if there is one, otherwise from `samples`."""
    if synthesizer:
        return SyntheticSource(spec.weight, synthesizer)
    assert isinstance(spec, DataSpec)
    return StoredSource(
        spec.weight, _select_trainable_samples(samples, config), spec.authentic_share
    )


def _pool_donor_images(sources: Sequence[TrainingSource]) -> None:
    """Let each synthetic source paste from the source images of all of them."""
    synthetic_sources = [source for source in sources if isinstance(source, SyntheticSource)]
    donor_images = [sample for source in synthetic_sources for sample in source.samples]
    for source in synthetic_sources:
        source.synthesizer = replace(source.synthesizer, donor_images=donor_images)


def _subdivide_sources(
    sources: Sequence[TrainingSource], *, balance_kinds: bool
) -> list[TrainingSource]:
    """Divide each source's weight among its members, then its labels, then optionally its kinds."""
    parts = [part for source in sources for part in source.split_by_member()]
    parts = [part for source in parts for part in source.split_by_label()]
    return [part for source in parts for part in source.split_by_kind()] if balance_kinds else parts


def _validate_sources(
    sources: Sequence[TrainingSource], datasets: Sequence[AuditedDataset]
) -> None:
    """Require valid weights, and a forgery in each source of positive weight."""
    weights = [source.weight for source in sources]
    if min(weights) < 0 or not any(weights):
        raise ForgelocError(f"dataset weights must be non-negative and not all 0, got {weights}")
    for source, dataset in zip(sources, datasets, strict=True):
        if source.weight and not source.has_forgeries():
            raise ForgelocError(
                f"{dataset.name} has no forgery with a mask to train on "
                f"({describe_split(dataset.samples)}); see data.kinds and data.shares"
            )


def build_data_plan(config: TrainConfig, run_directory: RunDirectory) -> DataPlan:
    """Open, audit and split the datasets, and write `split.csv` and `problems.csv`.

    A resumed run restores its split from `split.csv`. Images of `config.mix` that have a source
    image in common with a validation or test image are excluded.

    Raises:
        ForgelocError: A weight is invalid, a dataset has no forgery to train on, or the model
            needs originals and a dataset has none.
    """
    split_path = run_directory.split_path
    main_dataset, synthesizer = create_main_data(config.data, run_directory.path, split_path)
    log.info("Split: %s", describe_split(main_dataset.samples))
    validation_samples = main_dataset.get_split("val")
    test_datasets = create_named_datasets(config.tests, run_directory.path)
    test_sets = select_test_sets(main_dataset, test_datasets)
    held_out = validation_samples + [sample for samples in test_sets.values() for sample in samples]

    datasets = [main_dataset]
    sources = [_create_source(config.data, main_dataset.get_split("train"), synthesizer, config)]
    for name, spec in config.mix.items():
        mix_data = create_mix_data(spec, name, run_directory.path)
        dataset, synthesizer = _remove_held_out_overlap(mix_data, held_out)
        datasets.append(dataset)
        sources.append(_create_source(spec, dataset.samples, synthesizer, config))
    write_problems(run_directory.path, datasets + test_datasets)

    _validate_sources(sources, datasets)
    if config.reference:
        require_originals(config.model.name, test_sets)
    if not test_sets:
        log.warning("There are no test images; this run only trains")
    if not any(sample.mask for sample in validation_samples):
        log.warning("No validation forgery has a mask: the last epoch's weights are used")
    if not split_path.exists():
        write_split(split_path, main_dataset.samples, main_dataset.base)

    sources = [source for source in sources if source.weight]
    _pool_donor_images(sources)
    sources = _subdivide_sources(sources, balance_kinds=config.fit.balance_kinds)
    originals = select_calibration_originals(main_dataset.samples)
    return DataPlan(sources, validation_samples + originals, main_dataset.samples, test_sets)
