"""The selection of the samples that a model is tested on."""

import logging
from collections.abc import Sequence
from pathlib import Path

from forgeloc.config import parse_stored_datasets
from forgeloc.data.dataset import AuditedDataset, select_test_samples, split_dataset
from forgeloc.data.factory import (
    create_dataset,
    group_test_sets,
    remove_split_file,
    resolve_generated_dataset,
)
from forgeloc.data.sample import Sample
from forgeloc.data.specs import DatasetSpec
from forgeloc.errors import ForgelocError
from forgeloc.inference.detector import Detector
from forgeloc.inference.metadata import ModelMetadata
from forgeloc.runs.directory import RunDirectory, find_checkpoint_run

log = logging.getLogger(__name__)


def _is_training_dataset(dataset: AuditedDataset, metadata: ModelMetadata) -> bool:
    """Return whether `dataset` has, by content, most forgeries of one of the model's splits."""
    dataset_digests = {sample.digest for sample in dataset.samples if sample.is_forged}
    for entries in metadata.split.values():
        # Authentic images are no evidence: CASIA v1 and v2 have many in common.
        digest_pairs = (identity.split("/") for identity, _ in entries)
        forged_digests = [image_digest for image_digest, mask_digest in digest_pairs if mask_digest]
        match_count = sum(digest in dataset_digests for digest in forged_digests)
        if match_count > len(forged_digests) / 2:
            return True
    return False


def _select_recorded_split(
    dataset: AuditedDataset, metadata: ModelMetadata, split: str
) -> list[Sample]:
    """Find the samples of the model's recorded `split` by content, and among equals by name."""
    entries = metadata.split[split]
    by_identity = {sample.identity: sample for sample in dataset.samples}
    by_identity_and_name = {(sample.identity, sample.name): sample for sample in dataset.samples}
    if missing_names := [name for identity, name in entries if identity not in by_identity]:
        raise ForgelocError(
            f"{len(missing_names)} of the run's {split} images or their masks are missing or "
            f"changed, first {missing_names[0]}; restore them, or pass part=all or "
            "data.split_file=…"
        )
    log.info("Using the run's recorded %s split", split)
    samples = [
        by_identity_and_name.get((identity, name), by_identity[identity])
        for identity, name in entries
    ]
    kinds = dataset.spec.get_forged_kinds(whole_dataset=True)
    return [sample for sample in samples if not sample.is_forged or sample.kind in kinds]


def get_part_name(part: str) -> str:
    """Return the split that the config value `part` denotes, or "all"."""
    return "test" if part == "auto" else part


def _select_main_samples(
    dataset: AuditedDataset, metadata: ModelMetadata | None, part: str, *, is_run_dataset: bool
) -> list[Sample]:
    """Select `part` of the main dataset; see `select_test_sets`."""
    if part == "all":
        return dataset.get_all_samples()
    split = get_part_name(part)
    if metadata is None:
        return dataset.get_split(split)
    requests_split = dataset.spec.requests_split
    if is_run_dataset or (not requests_split and _is_training_dataset(dataset, metadata)):
        return _select_recorded_split(dataset, metadata, split)
    if part == "auto" and not requests_split:
        return select_test_samples(dataset)
    return split_dataset(dataset).get_split(split)


def select_test_sets(
    main_dataset: AuditedDataset | None,
    test_datasets: Sequence[AuditedDataset],
    metadata: ModelMetadata | None = None,
    part: str = "test",
    *,
    is_run_dataset: bool = False,
    include_authentic: bool = True,
) -> dict[str, list[Sample]]:
    """Return the samples of each non-empty test set, by name.

    Args:
        main_dataset: The dataset of the config's `data` section, if there is one.
        test_datasets: The datasets of `tests`. Each contributes its predefined test split if it
            has one, and otherwise all of its samples.
        metadata: The metadata of an existing model. Its recorded split applies if the model was
            trained on `main_dataset` and the config requests no other split. None in a training
            job, whose `main_dataset` is already split.
        part: The split of `main_dataset`, or "all". With "auto", a dataset that has neither a
            recorded nor a requested split is treated like `test_datasets`.
        is_run_dataset: `main_dataset` comes from the model's run, so its recorded split applies.
        include_authentic: If false, only forged samples are selected.

    Raises:
        ForgelocError: An image of the recorded split is missing, or two test sets have one name.
    """
    selections = []
    if main_dataset is not None:
        samples = _select_main_samples(main_dataset, metadata, part, is_run_dataset=is_run_dataset)
        selections.append((main_dataset, samples))
    selections += [(dataset, select_test_samples(dataset)) for dataset in test_datasets]
    if not include_authentic:
        selections = [
            (dataset, [sample for sample in samples if sample.is_forged])
            for dataset, samples in selections
        ]
    return group_test_sets(selections)


def read_run_datasets(run_directory: RunDirectory) -> tuple[DatasetSpec, dict[str, DatasetSpec]]:
    """Return `data` and `tests` of a training run.

    `data.split_file` is removed: the checkpoint records the split, and the file may have moved.
    """
    main_spec, test_specs = parse_stored_datasets(run_directory.read_config())
    return resolve_generated_dataset(remove_split_file(main_spec), run_directory.path), test_specs


def select_validation_samples(checkpoint_path: Path, data_directory: Path) -> list[Sample]:
    """Return the validation samples of the run that contains a checkpoint; none outside a run.

    Args:
        checkpoint_path: The checkpoint.
        data_directory: Receives the images of a generated dataset.
    """
    run_directory = find_checkpoint_run(checkpoint_path)
    if run_directory is None:
        return []
    main_spec, _ = read_run_datasets(run_directory)
    dataset = create_dataset(main_spec, data_directory)
    return _select_recorded_split(dataset, Detector.load(checkpoint_path, "cpu").metadata, "val")
