"""Score any tool's saved maps against masks, paired by name."""

import json
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from forgeloc.cli.arguments import (
    LAYOUT_CHOICES,
    add_reading_arguments,
    open_dataset_from_arguments,
)
from forgeloc.errors import ForgelocError

if TYPE_CHECKING:
    from forgeloc.evaluation.saved_maps import SavedMapScores

# The scale of the maps that `save_maps=true` writes, however low their values are.
_SAVED_MAP_MAX_VALUE = 255
_SCORE_DESCRIPTIONS = {"tool": "the tool's image scores", "map": "scores computed from the maps"}


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `forgeloc score`."""
    parser.add_argument(
        "--maps",
        metavar="DIR",
        type=Path,
        required=True,
        help="greyscale images, .npy or .npz files; high values are forged",
    )
    parser.add_argument(
        "--masks",
        metavar="DIR",
        type=Path,
        required=True,
        help="ground-truth masks; an empty mask denotes an authentic image",
    )
    parser.add_argument(
        "--layout",
        metavar="LAYOUT",
        choices=LAYOUT_CHOICES,
        help="read --masks as a whole dataset, with its repairs; one of %(choices)s",
    )
    add_reading_arguments(parser)
    parser.add_argument(
        "--scores",
        metavar="FILE",
        type=Path,
        help="the tool's image scores, as CSV with the columns image and score "
        "(default: `score` in .npz maps, or else computed from the maps)",
    )
    parser.add_argument(
        "--threshold",
        metavar="SCORE",
        type=float,
        help="an image is forged above this score "
        "(default: 0.5 for the tool's scores, 0.75 for computed ones)",
    )
    parser.add_argument(
        "--max-value",
        metavar="VALUE",
        type=float,
        help="the map value that means forged (default: 255 in 8 bits, 65535 in 16 bits, else 1)",
    )
    parser.add_argument(
        "--evaluation-size",
        metavar="PIXELS",
        type=int,
        help="resize maps and masks to this square size before scoring",
    )
    parser.add_argument("--name", help="the method's name in tables (default: the name of --out)")
    parser.add_argument(
        "--test-set",
        metavar="NAME",
        help="the test set's name in tables (default: LAYOUT, or the name of --masks)",
    )
    parser.add_argument(
        "--attack",
        metavar="KIND=LEVEL",
        help="the attack that the tool's input images had, such as jpeg=70",
    )
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        help="also save the scores, as a row for `forgeloc table`",
    )
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")


def _parse_attack(text: str) -> dict[str, Any] | None:
    """Convert `KIND=LEVEL`, or `clean`, to the `attack` entry of `metrics.json`."""
    from forgeloc.imaging.attacks import Attack

    if text == Attack().name:
        return None
    kind, _, level_text = text.partition("=")
    try:
        level = float(level_text)
    except ValueError as error:
        message = f"--attack must be KIND=LEVEL, such as jpeg=70, or clean, got {text!r}"
        raise ForgelocError(message) from error
    return Attack(kind, int(level) if level.is_integer() else level).to_dict()


def _find_evaluation_output(path: Path, name: str) -> tuple[Path | None, dict[str, Any]]:
    """Return the directory `name` of the evaluation that saved `path`, and its `metrics.json`.

    They are None and empty if no evaluation saved `path`.
    """
    from forgeloc.files import get_absolute_path, read_json
    from forgeloc.runs.directory import METRICS_FILE

    path = get_absolute_path(path)
    for directory in (path, path.parent):
        metrics_path = directory.parent / METRICS_FILE
        if directory.name == name and metrics_path.is_file():
            metrics = read_json(metrics_path)
            if "test_set" in metrics and not metrics.get("external"):
                return directory, metrics
    return None, {}


def _describe_condition(arguments: Namespace, stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the test set, attack and evaluation size, by default those of the `stored` metrics."""
    default_test_set = stored.get("test_set") or arguments.layout or arguments.masks.absolute().name
    size = arguments.evaluation_size
    return {
        "test_set": arguments.test_set or default_test_set,
        "attack": _parse_attack(arguments.attack) if arguments.attack else stored.get("attack"),
        "evaluation_size": stored.get("evaluation_size") if size is None else size,
    }


def _compute_scores(arguments: Namespace, evaluation_size: int | None) -> "SavedMapScores":
    """Score `--maps` against a dataset if `--layout` is set, otherwise against masks alone."""
    from forgeloc.data.dataset import require_samples, select_test_samples
    from forgeloc.evaluation.saved_maps import (
        ToolOutput,
        score_maps_against_masks,
        score_maps_against_samples,
    )
    from forgeloc.runs.directory import MAPS_DIRECTORY

    max_value = arguments.max_value
    saved_map_directory, _ = _find_evaluation_output(arguments.maps, MAPS_DIRECTORY)
    if max_value is None and saved_map_directory:
        max_value = _SAVED_MAP_MAX_VALUE
    output = ToolOutput(
        arguments.maps, arguments.scores, arguments.threshold, max_value, evaluation_size
    )
    if arguments.layout:
        dataset = require_samples(open_dataset_from_arguments(arguments, root=arguments.masks))
        scores = score_maps_against_samples(output, select_test_samples(dataset))
        return replace(scores, problem_rows=dataset.get_problem_rows() + scores.problem_rows)
    if arguments.split_file or arguments.base:
        raise ForgelocError("--split-file and --base describe a dataset, so they need --layout")
    return score_maps_against_masks(output, arguments.masks, arguments.mask_colour)


def _print_problems(problem_rows: Sequence[Mapping[str, str]]) -> None:
    """Print the first problem of each kind, with the number of further ones."""
    rows_by_kind = defaultdict(list)
    for row in problem_rows:
        rows_by_kind[row["kind"]].append(row)
    for kind, (first_row, *further_rows) in rows_by_kind.items():
        suffix = f" (and {len(further_rows)} more; --json lists all)" if further_rows else ""
        print(f"{kind}: {first_row['path']}: {first_row['message']}{suffix}")


def run_command(arguments: Namespace) -> int:
    """Score the maps, print the metrics, save them if `--out` is set, and return the exit code."""
    from forgeloc.evaluation.result_writer import restore_source_names
    from forgeloc.evaluation.results import format_metrics, save_metrics, write_per_image_table
    from forgeloc.files import require_empty_directory
    from forgeloc.runs.directory import ATTACKED_DIRECTORY

    if arguments.out:
        require_empty_directory(arguments.out)
    attacked_directory, stored = _find_evaluation_output(arguments.masks, ATTACKED_DIRECTORY)
    condition = _describe_condition(arguments, stored)
    scores = _compute_scores(arguments, condition["evaluation_size"])
    metrics = scores.metrics | {"problems": scores.problem_rows}
    if arguments.out:
        context = {
            "model": arguments.name or arguments.out.name,
            "name": arguments.name,
            "budget": None,
            "external": True,
            **condition,
        }
        evaluated_samples = scores.evaluated_samples
        if attacked_directory:
            evaluated_samples = restore_source_names(attacked_directory, evaluated_samples)
        write_per_image_table(arguments.out, evaluated_samples)
        save_metrics(arguments.out, metrics | context)
    if arguments.json:
        print(json.dumps(metrics, indent=2))
    else:
        print(format_metrics(metrics))
        description = _SCORE_DESCRIPTIONS[scores.metrics["score_source"]]
        print(f"Verdicts compare {description} with the threshold")
        _print_problems(scores.problem_rows)
    return 0
