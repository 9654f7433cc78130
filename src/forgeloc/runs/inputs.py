"""The digests of a job's datasets and user code, which detect that its results are stale."""

import hashlib
import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from forgeloc.config import JobConfig, TrainConfig, flatten_config, parse_stored_datasets
from forgeloc.data.dataset import open_dataset
from forgeloc.data.sample import Sample
from forgeloc.data.specs import DatasetSpec, DataSpec, SynthesisSpec
from forgeloc.data.synthesis.image_pool import open_image_pool
from forgeloc.errors import FileError, ForgelocError
from forgeloc.files import check_format_version, compute_sha256, read_json, write_json
from forgeloc.inference.registry import BASELINES, is_onnx_path, resolve_model_path
from forgeloc.models.trusted_modules import get_trusted_modules
from forgeloc.runs.directory import RunDirectory, find_checkpoint_run
from forgeloc.runs.source_code import compute_module_digests

log = logging.getLogger(__name__)

FORMAT_VERSION = 1

# The SHA-256 digest of each input, by name.
Digests = dict[str, str]


def _read_checkpoint_datasets(checkpoint: str) -> dict[str, DatasetSpec]:
    """Return the datasets of the run that contains `checkpoint`, by config key."""
    run_directory = None
    if checkpoint not in BASELINES:
        run_directory = find_checkpoint_run(resolve_model_path(checkpoint))
    if run_directory is None:
        return {}
    data, tests = parse_stored_datasets(run_directory.read_config())
    if isinstance(data, DataSpec):
        data = replace(data, split_file=None)  # The checkpoint records the split.
    return {"data": data} | {f"tests.{name}": spec for name, spec in tests.items()}


def _list_datasets(config: JobConfig) -> dict[str, DatasetSpec]:
    """Return the datasets that the job's results depend on, by config key."""
    tests = {f"tests.{name}": spec for name, spec in config.tests.items()}
    if not isinstance(config, TrainConfig):
        data = getattr(config, "data", None)
        main = {"data": data} if data else _read_checkpoint_datasets(config.to_dict()["checkpoint"])
        return main | tests
    if config.cost:
        return {}
    if config.checkpoint or config.model.name in BASELINES:
        return {"data": config.data} | tests if config.data.has_test_split else tests
    return {"data": config.data} | tests | {f"mix.{key}": spec for key, spec in config.mix.items()}


def _describe_samples(samples: list[Sample]) -> list[tuple[str, ...]]:
    """Return the name, content and labels of each sample, independent of the dataset's location."""
    # The audit does not hash an original unless it is a sample too.
    images = {sample.image for sample in samples}
    originals = {sample.original for sample in samples} - images
    original_digests = {path: compute_sha256(path) for path in originals if path}
    return [
        (
            sample.name,
            sample.identity,
            sample.kind,
            sample.split or "",
            sample.member,
            original_digests.get(sample.original, "") if sample.original else "",
        )
        for sample in samples
    ]


def _compute_dataset_sha256(spec: DatasetSpec) -> str:
    """Return a digest of the audited samples of `spec`, or of its source images for synthesis."""
    if isinstance(spec, SynthesisSpec):
        images = open_image_pool(spec.root, spec.masks, spec.source_layout).source_images
        entries = _describe_samples(images)
        mask_paths = filter(None, (image.object_mask for image in images))
        entries += [(path.name, compute_sha256(path)) for path in mask_paths]
    else:
        entries = _describe_samples(open_dataset(spec).samples)
    return hashlib.sha256(json.dumps(sorted(entries)).encode()).hexdigest()


def _compute_data_digests(config: JobConfig) -> Digests:
    """Return the digest of each dataset that can be opened. The demo dataset is generated."""
    digests = {}
    for key, spec in _list_datasets(config).items():
        try:
            if spec.layout != "demo":
                digests[key] = _compute_dataset_sha256(spec)
        except (ForgelocError, OSError) as error:
            log.debug("No digest of %s: %s", key, error)
    return digests


def _list_target_modules(values: dict[str, Any]) -> list[str]:
    """Return the module of each `_target_` in the nested config `values`."""
    targets = [value for key, value in flatten_config(values).items() if key.endswith("_target_")]
    return [str(target).rpartition(".")[0] for target in targets]


def _list_config_modules(config: JobConfig) -> Iterable[str]:
    """Return the modules that the config's targets, or the network of its checkpoint, are in."""
    values = config.to_dict()
    modules = _list_target_modules(values)
    if values["checkpoint"]:
        modules += get_trusted_modules()
    return filter(None, modules)


def _read_record(run_directory: RunDirectory) -> tuple[Digests, Digests]:
    """Return the stored digests of the data and of the code; both are empty without a record."""
    path = run_directory.inputs_path
    if not path.exists():
        return {}, {}
    record = read_json(path)
    check_format_version(path, record.get("format_version"), FORMAT_VERSION)
    return record["data"], record["code"]


def _write_record(run_directory: RunDirectory, data: Digests, code: Digests) -> None:
    """Write `inputs.json`."""
    record = {"format_version": FORMAT_VERSION, "data": data, "code": code}
    write_json(run_directory.inputs_path, record)


def _list_changed_names(stored: Digests, current: Digests) -> list[str]:
    """Return the names that are in both mappings with different digests."""
    return [name for name, digest in stored.items() if current.get(name, digest) != digest]


def _verify_network_code(checkpoint: str | None) -> None:
    """Raise `FileError` if the user's network has changed since the run of `checkpoint`."""
    if not checkpoint or checkpoint in BASELINES:
        return
    path = resolve_model_path(checkpoint)
    training_run = find_checkpoint_run(path)
    if training_run is None or is_onnx_path(path):  # An export contains its network.
        return
    code = compute_module_digests(_list_target_modules(training_run.read_config().get("model", {})))
    if changed_modules := _list_changed_names(_read_record(training_run)[1], code):
        raise FileError(
            path,
            f"the network's code in {', '.join(changed_modules)} changed after training; restore "
            "it or train again, or, if the network computes the same outputs, delete those "
            f"modules from `code` in {training_run.inputs_path}",
        )


@contextmanager
def record_inputs(config: JobConfig, run_directory: RunDirectory) -> Iterator[None]:
    """Record the digests of the user's code before the block, and of the datasets after it.

    The datasets come last so that an invalid config fails before their audit.

    Raises:
        FileError: The network of `config.checkpoint` has changed since it was trained.
    """
    _verify_network_code(config.to_dict()["checkpoint"])
    code = compute_module_digests(_list_config_modules(config))
    changed_modules = _list_changed_names(_read_record(run_directory)[1], code)
    if changed_modules and run_directory.has_results():
        log.warning("The run resumes with changed code in %s", ", ".join(changed_modules))
    _write_record(run_directory, {}, code)
    yield
    _write_record(run_directory, _compute_data_digests(config), code)


def verify_inputs(config: JobConfig, run_directory: RunDirectory) -> None:
    """Compare a finished job's datasets and code with its record, and warn of missing ones.

    Raises:
        FileError: A dataset or a module has changed.
    """
    stored_data, stored_code = _read_record(run_directory)
    data = _compute_data_digests(config) if stored_data else {}
    code = compute_module_digests(stored_code)
    changes = [f"the dataset `{key}`" for key in _list_changed_names(stored_data, data)]
    changes += [f"the module {name}" for name in _list_changed_names(stored_code, code)]
    if changes:
        raise FileError(
            run_directory.path,
            f"its results are stale, as {' and '.join(changes)} changed after the job finished; "
            f"choose another directory, or delete {run_directory.inputs_path.name} to accept them",
        )
    if missing_names := (stored_data.keys() - data.keys()) | (stored_code.keys() - code.keys()):
        log.warning("Not found, so not checked for changes: %s", ", ".join(sorted(missing_names)))
