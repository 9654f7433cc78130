"""Creation of the datasets that a config selects, for every value of `layout`."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from forgeloc.data.dataset import AuditedDataset, open_dataset, require_samples, split_dataset
from forgeloc.data.layouts import LAYOUTS
from forgeloc.data.sample import Sample
from forgeloc.data.specs import DatasetSpec, DataSpec, SynthesisSpec
from forgeloc.data.split_file import restore_split
from forgeloc.data.splits import SPLIT_NAMES, draw_split
from forgeloc.data.synthesis.image_pool import open_image_pool
from forgeloc.data.synthesis.synthesizer import MIN_SOURCE_IMAGES, Synthesizer
from forgeloc.data.synthesis.writer import write_dataset, write_demo_dataset
from forgeloc.errors import ForgelocError
from forgeloc.files import get_absolute_path, write_table

log = logging.getLogger(__name__)

# Train, val and test proportions of the source images of a synthetic dataset.
_SOURCE_IMAGE_PROPORTIONS = (8, 1, 1)
# Where each generated dataset is written, relative to the output directory.
_GENERATED_MANIFESTS = {"demo": "demo_data/manifest.csv", "synthetic": "made_data/manifest.csv"}


class TrainingData(NamedTuple):
    """A dataset and, if its training images are generated on demand, their synthesizer."""

    dataset: AuditedDataset
    synthesizer: Synthesizer | None = None


class DatasetFactory(Protocol):
    """Implements the module-level `create_*` functions for one class of layouts."""

    @property
    def spec_class(self) -> type[DatasetSpec]:
        """The class of the `spec` arguments."""

    def create_dataset(self, spec: Any, output_directory: Path) -> AuditedDataset:
        """Return the audited dataset."""

    def create_main_data(
        self, spec: Any, output_directory: Path, saved_split_file: Path
    ) -> TrainingData:
        """Return the dataset with every sample assigned to a split."""

    def create_mix_data(self, spec: Any, output_directory: Path) -> TrainingData:
        """Return the part of the dataset that may be used for training."""


def _open_nonempty_dataset(spec: DataSpec, *, use_cache: bool = True) -> AuditedDataset:
    """Open a dataset, require a usable sample and log the audit summary."""
    dataset = require_samples(open_dataset(spec, use_cache=use_cache))
    summary = dataset.format_problem_summary()
    log.info("%s: %d usable images; %s", dataset.name, len(dataset.samples), summary)
    return dataset


class _StoredDatasetFactory:
    """Reads a dataset in one of the `LAYOUTS`."""

    spec_class = DataSpec

    def create_dataset(self, spec: DataSpec, output_directory: Path) -> AuditedDataset:
        return _open_nonempty_dataset(spec)

    def create_main_data(
        self, spec: DataSpec, output_directory: Path, saved_split_file: Path
    ) -> TrainingData:
        dataset = self.create_dataset(spec, output_directory)
        if not saved_split_file.exists():
            return TrainingData(split_dataset(dataset))
        samples = restore_split(saved_split_file, dataset.samples, dataset.base)
        return TrainingData(replace(dataset, samples=samples))

    def create_mix_data(self, spec: DataSpec, output_directory: Path) -> TrainingData:
        dataset = self.create_dataset(spec, output_directory)
        samples = [
            sample for sample in dataset.get_all_samples() if sample.split in (None, "train")
        ]
        return TrainingData(replace(dataset, samples=samples))


class _DemoDatasetFactory(_StoredDatasetFactory):
    """Writes the demo dataset, then reads it like a stored one."""

    def create_dataset(self, spec: DataSpec, output_directory: Path) -> AuditedDataset:
        manifest_path = output_directory / _GENERATED_MANIFESTS["demo"]
        # A resumed run keeps its images, which another release would generate differently.
        if not manifest_path.exists():
            write_demo_dataset(manifest_path.parent)
        return _open_nonempty_dataset(
            replace(spec, layout="manifest", root=manifest_path), use_cache=False
        )


class _SyntheticDatasetFactory:
    """Synthesizes training images on demand, and writes the validation and test images."""

    spec_class = SynthesisSpec

    def create_dataset(self, spec: SynthesisSpec, output_directory: Path) -> AuditedDataset:
        return self._write_held_out_images(spec, output_directory).dataset

    def create_main_data(
        self, spec: SynthesisSpec, output_directory: Path, saved_split_file: Path
    ) -> TrainingData:
        # The split is a function of the source images, so there is nothing to restore.
        is_resumed = saved_split_file.exists()
        return self._write_held_out_images(spec, output_directory, is_resumed=is_resumed)

    def create_mix_data(self, spec: SynthesisSpec, output_directory: Path) -> TrainingData:
        return TrainingData(*self._open_sources(spec))

    def _open_sources(self, spec: SynthesisSpec) -> tuple[AuditedDataset, Synthesizer]:
        """Return the source images as a dataset, and a synthesizer that uses all of them."""
        images, problems = open_image_pool(spec.root, spec.masks, spec.source_layout)
        sources = AuditedDataset(
            DataSpec("folder", spec.root, spec.name), get_absolute_path(spec.root), images, problems
        )
        summary = sources.format_problem_summary()
        log.info("%s: synthesis from %d source images; %s", spec.name, len(images), summary)
        return sources, Synthesizer(
            images, size=spec.size, kind_weights=spec.kinds, area_range=spec.area
        )

    def _write_held_out_images(
        self, spec: SynthesisSpec, output_directory: Path, *, is_resumed: bool = False
    ) -> TrainingData:
        """Split the source images, write val and test, and return a synthesizer for train."""
        sources, synthesizer = self._open_sources(spec)
        sources = replace(sources, samples=draw_split(sources.samples, _SOURCE_IMAGE_PROPORTIONS))
        if any(len(sources.get_split(split)) < MIN_SOURCE_IMAGES for split in SPLIT_NAMES):
            raise ForgelocError(
                f"{sources.base} has too few source images for {MIN_SOURCE_IMAGES} per split: "
                f"got {len(sources.samples)}, and 20 distinct ones are enough"
            )
        synthesizers = {
            split: replace(synthesizer, source_images=sources.get_split(split))
            for split in SPLIT_NAMES
        }
        samples = (
            (synthesizers[split].generate_sample([seed, index]), split)
            for seed, split in enumerate(("val", "test"))
            for index in range(spec.held_out)
        )
        manifest_path = output_directory / _GENERATED_MANIFESTS["synthetic"]
        if not (is_resumed and manifest_path.exists()):
            write_dataset(manifest_path.parent, samples, save_originals=True)
        dataset = _open_nonempty_dataset(
            DataSpec("manifest", manifest_path, sources.name), use_cache=False
        )
        dataset = replace(dataset, problems=sources.problems + dataset.problems)
        return TrainingData(dataset, synthesizers["train"])


DATASET_FACTORIES: dict[str, DatasetFactory] = {
    **dict.fromkeys(LAYOUTS, _StoredDatasetFactory()),
    "demo": _DemoDatasetFactory(),
    "synthetic": _SyntheticDatasetFactory(),
}


def _get_factory(layout: str) -> DatasetFactory:
    """Look up `layout` in `DATASET_FACTORIES`."""
    if layout not in DATASET_FACTORIES:
        raise ForgelocError(f"layout must be one of {', '.join(DATASET_FACTORIES)}, got {layout!r}")
    return DATASET_FACTORIES[layout]


def get_spec_class(layout: str) -> type[DatasetSpec]:
    """Return the dataclass for the settings of `layout`; raise `ForgelocError` if it is unknown."""
    return _get_factory(layout).spec_class


def remove_split_file(spec: DatasetSpec) -> DatasetSpec:
    """Return `spec` without its `split_file`, for callers that already know the split."""
    return replace(spec, split_file=None) if isinstance(spec, DataSpec) else spec


def resolve_generated_dataset(spec: DatasetSpec, run_directory: Path) -> DatasetSpec:
    """Return the spec of the images that a run generated for `spec`, or else `spec`.

    Another release would generate different images from the same settings.
    """
    manifest_name = _GENERATED_MANIFESTS.get(spec.layout)
    if manifest_name and (run_directory / manifest_name).exists():
        return DataSpec("manifest", run_directory / manifest_name, spec.name)
    return spec


def create_dataset(spec: DatasetSpec, output_directory: Path) -> AuditedDataset:
    """Open and audit a dataset. Generated datasets are first written under `output_directory`.

    Raises:
        ForgelocError: The dataset does not exist or has no usable sample.
    """
    return _get_factory(spec.layout).create_dataset(spec, output_directory)


def create_named_datasets(
    specs: Mapping[str, DatasetSpec], output_directory: Path
) -> list[AuditedDataset]:
    """Call `create_dataset` for each spec, with its key as the dataset name."""
    return [
        create_dataset(replace(spec, name=name), output_directory) for name, spec in specs.items()
    ]


def create_main_data(
    spec: DatasetSpec, output_directory: Path, saved_split_file: Path
) -> TrainingData:
    """Create the main dataset of a run, with every sample assigned to a split.

    Args:
        spec: The `data` section of the config.
        output_directory: Directory under which generated datasets are written.
        saved_split_file: If this file exists, the split is restored from it and not drawn again.

    Returns:
        The dataset. A synthetic one holds only validation and test samples, and comes with a
        synthesizer that uses the remaining source images.
    """
    return _get_factory(spec.layout).create_main_data(spec, output_directory, saved_split_file)


def create_mix_data(spec: DatasetSpec, name: str, output_directory: Path) -> TrainingData:
    """Create the additional training dataset `mix.<name>`.

    Returns:
        A dataset of the samples outside any predefined val, test or unused split. For a synthetic
        dataset, the samples are the source images of the returned synthesizer.
    """
    return _get_factory(spec.layout).create_mix_data(replace(spec, name=name), output_directory)


def group_test_sets(
    selections: Sequence[tuple[AuditedDataset, Sequence[Sample]]],
) -> dict[str, list[Sample]]:
    """Group the selected samples into one test set per dataset or per member of a test suite.

    Raises:
        ForgelocError: Two test sets have the same name.
    """
    test_sets: dict[str, list[Sample]] = {}
    for dataset, samples in selections:
        subsets = defaultdict(list)
        for sample in samples:
            subsets[sample.subset or dataset.name].append(sample)
        if duplicate_names := test_sets.keys() & subsets.keys():
            raise ForgelocError(f"two test sets are named {min(duplicate_names)}; rename one")
        test_sets |= subsets
    return test_sets


def write_problems(output_directory: Path, datasets: Sequence[AuditedDataset]) -> None:
    """Write the problems of all `datasets` to problems.csv in `output_directory`."""
    path = output_directory / "problems.csv"
    rows = [
        {"dataset": dataset.name, **row}
        for dataset in datasets
        for row in dataset.get_problem_rows()
    ]
    write_table(path, ["dataset", "path", "kind", "action", "message"], rows)
    if rows:
        log.info("Repaired and excluded files are listed in %s", path)
