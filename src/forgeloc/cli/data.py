"""The `forgeloc data` subcommands: check, split and synth."""

import json
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from forgeloc.cli.arguments import LazyChoices, add_dataset_arguments, open_dataset_from_arguments
from forgeloc.errors import FileError, ForgelocError

if TYPE_CHECKING:
    from forgeloc.data.dataset import AuditedDataset

_MAX_PRINTED_PROBLEMS_PER_KIND = 20


def _add_check_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `data check`."""
    add_dataset_arguments(parser)
    parser.add_argument(
        "--against",
        nargs=2,
        metavar=("LAYOUT", "ROOT"),
        help="report the images whose source images also occur in this dataset",
    )
    parser.add_argument("--json", action="store_true", help="print every problem, as JSON")


def _add_overlap_problems(dataset: "AuditedDataset", layout: str, root: str) -> "AuditedDataset":
    """Add a problem for each sample with a source image in the dataset at `root`."""
    from forgeloc.data.dataset import open_dataset, require_samples
    from forgeloc.data.fingerprints import flag_source_overlap
    from forgeloc.data.sample import ACTION_RETAINED, Problem
    from forgeloc.data.specs import DataSpec

    other_dataset = require_samples(open_dataset(DataSpec(layout, root)))
    message = f"has a source image in common with {other_dataset.name} at {other_dataset.base}"
    overlap_flags = flag_source_overlap(dataset.samples, other_dataset.samples)
    problems = [
        Problem(sample.image, "shared_photo", message, ACTION_RETAINED)
        for sample, overlaps in zip(dataset.samples, overlap_flags, strict=True)
        if overlaps
    ]
    return replace(dataset, problems=dataset.problems + problems)


def _print_problems(dataset: "AuditedDataset") -> None:
    """Print the first problems of each kind."""
    kind_counts = Counter[str]()
    for problem in dataset.problems:
        kind_counts[problem.kind] += 1
        if kind_counts[problem.kind] <= _MAX_PRINTED_PROBLEMS_PER_KIND:
            print(problem.format_line(dataset.base))
    if max(kind_counts.values(), default=0) > _MAX_PRINTED_PROBLEMS_PER_KIND:
        print(
            f"Only the first {_MAX_PRINTED_PROBLEMS_PER_KIND} of each kind are shown; "
            "--json lists all."
        )


def run_check(arguments: Namespace) -> int:
    """Audit a dataset, print its sample counts and problems, and return the exit code."""
    dataset = open_dataset_from_arguments(arguments)
    if arguments.against:
        dataset = _add_overlap_problems(dataset, *arguments.against)
    forgeries = [sample for sample in dataset.samples if sample.is_forged]
    masked_count = sum(sample.mask is not None for sample in forgeries)
    label_only_count = len(forgeries) - masked_count
    authentic_count = len(dataset.samples) - len(forgeries)
    if arguments.json:
        report = {
            "n_forged": masked_count,
            "n_authentic": authentic_count,
            "n_forged_label_only": label_only_count,
            "kinds": Counter(sample.kind for sample in forgeries),
            "problems": dataset.get_problem_rows(),
        }
        print(json.dumps(report, indent=2))
        return 0
    _print_problems(dataset)
    label_only_text = f", {label_only_count} forged with a label only" if label_only_count else ""
    print(
        f"Usable: {masked_count} forged with a mask{label_only_text}, {authentic_count} authentic"
    )
    print(f"Found: {dataset.format_problem_summary()}")
    return 0


def _add_split_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `data split`."""
    add_dataset_arguments(parser)
    parser.add_argument("--out", metavar="FILE.csv", type=Path, required=True)
    metavars = ("TRAIN", "VAL", "TEST")
    sizes = parser.add_mutually_exclusive_group()
    sizes.add_argument("--shares", nargs=3, type=float, metavar=metavars, help="proportions")
    sizes.add_argument("--counts", nargs=3, type=int, metavar=metavars, help="numbers of forgeries")
    parser.add_argument(
        "--kinds", nargs="+", metavar="KIND", help="all, splice, copy-move, removal, forged"
    )
    parser.add_argument("--seed", metavar="N", type=int, default=0)
    parser.add_argument("--force", action="store_true", help="replace a different file at --out")


def run_split(arguments: Namespace) -> int:
    """Split a dataset, write the split file and return the exit code.

    Raises:
        FileError: `--out` exists with different content, and `--force` is not set.
    """
    from forgeloc.data.dataset import require_samples, split_dataset
    from forgeloc.data.split_file import write_split
    from forgeloc.data.splits import describe_split

    dataset = open_dataset_from_arguments(
        arguments,
        kinds=arguments.kinds,
        shares=arguments.shares,
        counts=arguments.counts,
        split_seed=arguments.seed,
    )
    dataset = split_dataset(require_samples(dataset))
    if arguments.out.exists() and not arguments.force:
        with TemporaryDirectory() as temporary_directory:
            temporary_path = Path(temporary_directory, "split.csv")
            write_split(temporary_path, dataset.samples, dataset.base)
            if temporary_path.read_bytes() != arguments.out.read_bytes():
                raise FileError(arguments.out, "exists with different content; --force replaces it")
    write_split(arguments.out, dataset.samples, dataset.base)
    if dataset.problems:
        print(f"Found: {dataset.format_problem_summary()}; `forgeloc data check` lists the files")
    print(f"{arguments.out}: {describe_split(dataset.samples)}")
    return 0


def _load_synthesis_kinds() -> Iterable[str]:
    """Import the kinds of image that the synthesizer generates."""
    from forgeloc.data.synthesis.synthesizer import DEFAULT_KIND_WEIGHTS

    return DEFAULT_KIND_WEIGHTS


def _add_synth_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `data synth`."""
    parser.add_argument(
        "source_directory", metavar="PHOTOS", type=Path, help="directory of source images"
    )
    parser.add_argument(
        "--out", metavar="DIR", type=Path, required=True, help="a new or empty directory"
    )
    parser.add_argument(
        "--masks", metavar="DIR", type=Path, help="object masks, named like the source images"
    )
    parser.add_argument(
        "--layout", default="photos", help="layout of PHOTOS, such as voc (default: %(default)s)"
    )
    parser.add_argument("--count", metavar="N", type=int, default=1000, help="default: %(default)s")
    parser.add_argument("--size", metavar="PX", type=int, default=256, help="default: %(default)s")
    parser.add_argument(
        "--kinds",
        nargs="+",
        metavar="KIND",
        choices=LazyChoices(_load_synthesis_kinds),
        help="some of %(choices)s (default: all)",
    )
    parser.add_argument(
        "--originals", action="store_true", help="also save each host before its edit"
    )
    parser.add_argument("--seed", metavar="N", type=int, default=0)


def _check_synth_arguments(arguments: Namespace) -> None:
    """Raise `ForgelocError` for an invalid count, seed or output directory."""
    from forgeloc.files import require_empty_directory

    if arguments.count < 1:
        raise ForgelocError(f"--count must be positive, got {arguments.count}")
    if arguments.seed < 0:
        raise ForgelocError(f"--seed must be non-negative, got {arguments.seed}")
    require_empty_directory(arguments.out)
    if arguments.out.resolve().is_relative_to(arguments.source_directory.resolve()):
        raise ForgelocError(
            f"--out must be outside PHOTOS ({arguments.source_directory}), got {arguments.out}; "
            "a later run would read the forgeries as source images"
        )


def run_synth(arguments: Namespace) -> int:
    """Synthesize a dataset in the `manifest` layout and return the exit code."""
    from tqdm import tqdm

    from forgeloc.data.synthesis.image_pool import open_image_pool
    from forgeloc.data.synthesis.synthesizer import DEFAULT_KIND_WEIGHTS, Synthesizer
    from forgeloc.data.synthesis.writer import generate_in_groups, write_dataset

    _check_synth_arguments(arguments)
    pool = open_image_pool(arguments.source_directory, arguments.masks, arguments.layout)
    for problem in pool.problems:
        print(problem.format_line(arguments.source_directory.absolute()))
    kinds = arguments.kinds or DEFAULT_KIND_WEIGHTS
    kind_weights = {kind: DEFAULT_KIND_WEIGHTS[kind] for kind in kinds}
    synthesizer = Synthesizer(pool.source_images, size=arguments.size, kind_weights=kind_weights)
    samples = generate_in_groups(synthesizer, arguments.count, arguments.seed)
    progress_bar = tqdm(samples, "Generating", arguments.count, leave=False, disable=None)
    samples_with_splits = ((sample, None) for sample in progress_bar)
    write_dataset(arguments.out, samples_with_splits, save_originals=arguments.originals)
    mask_count = sum(image.object_mask is not None for image in pool.source_images)
    print(
        f"Generated {arguments.count} images from {len(pool.source_images)} source images, "
        f"{mask_count} with object masks."
    )
    print(f"Train on them with data=manifest data.root={arguments.out}")
    return 0


def add_subcommands(data_parser: ArgumentParser) -> None:
    """Add check, split and synth to `data_parser`; each sets `run` to its handler."""
    subparsers = data_parser.add_subparsers(required=True, metavar="COMMAND")
    for name, description, add_arguments, run_command in (
        (
            "check",
            "Audit a dataset: masks, unreadable files, duplicates and leaks.",
            _add_check_arguments,
            run_check,
        ),
        (
            "split",
            "Write a source-disjoint train/val/test split as CSV.",
            _add_split_arguments,
            run_split,
        ),
        (
            "synth",
            "Synthesize splices, copy-moves, removals and authentic images from source images.",
            _add_synth_arguments,
            run_synth,
        ),
    ):
        parser = subparsers.add_parser(name, help=description, description=description)
        add_arguments(parser)
        parser.set_defaults(run=run_command)
