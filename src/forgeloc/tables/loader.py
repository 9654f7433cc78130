"""Loading results from sweep directories, run directories and outputs of `forgeloc score`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from forgeloc.errors import FileError, ForgelocError
from forgeloc.files import check_format_version, read_json, read_text
from forgeloc.metrics.aggregation import FORMAT_VERSION, SMALL_REGION_PERCENTS
from forgeloc.runs.directory import PER_IMAGE_FILE, RunDirectory, list_example_paths
from forgeloc.runs.repetition import TRAINING_RUN_KEY, describe_repetition
from forgeloc.runs.sweep import SweepRecord, get_override_key
from forgeloc.tables.image_scores import ImageScores, read_image_scores

CLEAN = "clean"
# Overrides of these keys select a test condition or a repetition, not a method.
_CONDITION_KEYS = ("seed", "data", "attack")
# LibYAML's parser is optional in PyYAML, and about ten times as fast.
_YAML_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True)
class Result:
    """The scores of one model on one test set under one attack, or its size and speed.

    Attributes:
        directory: The directory of its `metrics.json`.
        origin: Its sweep or directory, which distinguishes methods that have the same labels.
        row_labels: The overrides, or the name, that distinguish its table row.
        overrides: All overrides of its run that the sweep has recorded.
        model_override: `model=NAME`, whether or not the user passed it.
        experiment: The run's `experiment` config key.
        metrics: The content of `metrics.json`, merged over that of `finished.json`.
        image_scores: The content of `per_image.csv`.
        max_region_percent: The size limit if `image_scores` is restricted to small regions.
        seed: The training seed of a run outside a sweep, if it is known.
        settings_sha256: With `seed`, the digest of that run's other settings and code.
    """

    directory: Path
    origin: str
    row_labels: tuple[str, ...]
    overrides: tuple[str, ...]
    model_override: str
    experiment: str | None
    metrics: dict[str, Any]
    image_scores: ImageScores
    max_region_percent: int | None = None
    seed: int | None = None
    settings_sha256: str | None = None

    @property
    def test_set(self) -> str:
        """The name of the test set."""
        return self.metrics["test_set"]

    @property
    def attack(self) -> dict[str, Any] | None:
        """The attack's `kind` and `level`; None for clean images."""
        return self.metrics.get("attack")

    @property
    def attack_label(self) -> str:
        """The attack as `KIND LEVEL`, or `clean`."""
        return f"{self.attack['kind']} {self.attack['level']:g}" if self.attack else CLEAN

    @property
    def seed_override(self) -> str:
        """`seed=N`, or the empty string if the seed is unknown or the sweep did not set it."""
        if self.seed is not None:
            return f"seed={self.seed}"
        return next((item for item in self.overrides if item.startswith("seed=")), "")

    def list_examples(self) -> list[Path]:
        """Return the paths of the example images that were saved with this result."""
        return list_example_paths(self.directory)


@dataclass
class ResultCollection:
    """The results of several directories.

    Attributes:
        missing_rows: The sweep rows without a result, each with the reason.
        commands: The overrides of each sweep, with absolute paths abbreviated.
    """

    results: list[Result] = field(default_factory=list)
    missing_rows: list[str] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)


def _load_run(
    run: RunDirectory, origin: str, row_labels: tuple[str, ...], overrides: tuple[str, ...]
) -> list[Result]:
    """Load every result of a run. Without `row_labels`, the model names the row."""
    config = yaml.load(read_text(run.config_path), _YAML_LOADER) if run.config_path.exists() else {}
    summary = read_json(run.finished_path) if run.finished_path.exists() else {}
    repetition = describe_repetition(run, config, summary.get(TRAINING_RUN_KEY))
    is_sweep_row = bool(overrides) and SweepRecord.load(run.path.parent) is not None
    if is_sweep_row or repetition["seed"] is None:
        repetition = {}
    results = []
    for path in run.list_metrics_paths():
        metrics = read_json(path)
        if not isinstance(metrics, dict) or "test_set" not in metrics:
            raise FileError(path, "not a result of a run or of `forgeloc score --out`")
        check_format_version(path, metrics.get("format_version"), FORMAT_VERSION)
        model_override = f"model={metrics['model']}"
        result = Result(
            directory=path.parent,
            origin=origin,
            row_labels=(metrics["name"],)
            if metrics.get("name")
            else row_labels or (model_override,),
            overrides=overrides,
            model_override=model_override,
            experiment=config.get("experiment", summary.get("experiment")),
            metrics=summary | metrics,
            image_scores=read_image_scores(path.with_name(PER_IMAGE_FILE), metrics),
            **repetition,
        )
        results.append(result)
    return results


def _abbreviate_path(override: str) -> str:
    """Reduce an absolute path in `override` to its last component, as tables get published."""
    key, _, value = override.partition("=")
    is_absolute = value.strip("'\"").startswith(("/", "~"))
    return f"{key}=…/{Path(value).name}" if is_absolute else override


def _format_command(record: SweepRecord) -> str:
    """Format a sweep's overrides as they would be typed."""
    arguments = []
    for key, overrides in record.overrides.items():
        values = [_abbreviate_path(override).partition("=")[2] for override in overrides]
        arguments.append(f"{key}={','.join(values)}")
    return " ".join(arguments)


def _add_sweep_row(
    collection: ResultCollection,
    run: RunDirectory,
    varied_overrides: tuple[str, ...],
    fixed_overrides: tuple[str, ...] = (),
) -> None:
    """Add the results of one subdirectory of a sweep, or the reason that they are missing."""
    if SweepRecord.load(run.path):  # `evaluate -m` with a sweep as its checkpoint
        _add_sweep(collection, run.path)
        return
    row_labels = tuple(
        _abbreviate_path(override)
        for override in varied_overrides
        if "=" not in override or get_override_key(override.lstrip("+")) not in _CONDITION_KEYS
    )
    data_overrides = [item for item in varied_overrides if item.startswith("data=")]
    origin = " ".join([run.path.parent.name, *data_overrides])
    results = _load_run(run, origin, row_labels, (*varied_overrides, *fixed_overrides))
    if run.error_path.exists():
        collection.missing_rows.append(f"{run.path.name} (failed; see its {run.error_path.name})")
    elif not results:
        collection.missing_rows.append(f"{run.path.name} (no test results yet)")
    collection.results += results


def _add_sweep(collection: ResultCollection, directory: Path) -> None:
    """Add the recorded rows of a sweep, then any other results in its subdirectories."""
    recorded_rows = {}
    if record := SweepRecord.load(directory):
        collection.commands.append(_format_command(record))
        recorded_rows = record.list_rows()
        fixed_overrides = tuple(items[0] for items in record.overrides.values() if len(items) == 1)
        for name, overrides in recorded_rows.items():
            _add_sweep_row(collection, RunDirectory(directory / name), overrides, fixed_overrides)
    for path in sorted(directory.iterdir()):
        run = RunDirectory(path)
        if path.name not in recorded_rows and run.is_table_source():
            _add_sweep_row(collection, run, (path.name,))


def load_results(directories: Sequence[Path]) -> ResultCollection:
    """Load the results of sweep directories, run directories and outputs of `forgeloc score`.

    Raises:
        FileError: A directory does not exist, has no results, or has an unreadable one.
    """
    collection = ResultCollection()
    for directory in dict.fromkeys(path.absolute() for path in directories):
        if not directory.is_dir():
            raise FileError(directory, "no such directory")
        previous_count = len(collection.results)
        run = RunDirectory(directory)
        if run.is_table_source():
            row_labels = (directory.name,) if len(directories) > 1 else ()
            collection.results += _load_run(run, directory.name, row_labels, ())
        else:
            _add_sweep(collection, directory)
        if len(collection.results) == previous_count:
            raise FileError(directory, "contains no test results")
    # A sweep and its evaluations have the same command and the same missing rows.
    collection.commands = list(dict.fromkeys(collection.commands))
    collection.missing_rows = list(dict.fromkeys(collection.missing_rows))
    return collection


def _select_small_regions(results: Sequence[Result], max_percent: int) -> Result:
    """Pool the test sets of one run, retaining the regions under `max_percent` of the image."""
    pooled = ImageScores.concatenate_scores(
        [(result.test_set, result.image_scores) for result in results]
    )
    context_keys = ("budget", "part", "needs_reference", "external", "evaluation_size")
    metrics = {key: results[0].metrics.get(key) for key in context_keys}
    metrics["n_overlap"] = sum(result.metrics.get("n_overlap", 0) for result in results)
    test_sets = " + ".join(result.test_set for result in results)
    metrics["test_set"] = f"{test_sets}, under {max_percent}%"
    image_scores = pooled.select_small_regions(max_percent)
    return replace(
        results[0], metrics=metrics, image_scores=image_scores, max_region_percent=max_percent
    )


def split_by_region_size(results: Sequence[Result]) -> list[Result]:
    """Return one result per run and limit in `SMALL_REGION_PERCENTS`, from the clean results.

    Raises:
        ForgelocError: Every result is under an attack.
    """
    results_by_run: dict[object, dict[str, Result]] = defaultdict(dict)
    for result in results:
        if not result.attack:
            key = (result.origin, result.row_labels, result.overrides, result.model_override)
            results_by_run[key].setdefault(result.test_set, result)
    if not results_by_run:
        raise ForgelocError("scores by region size need a result without an attack, found none")
    return [
        _select_small_regions(list(run_results.values()), max_percent)
        for run_results in results_by_run.values()
        for max_percent in SMALL_REGION_PERCENTS
    ]
