"""Opening, auditing and splitting a dataset that is stored on disk."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from forgeloc.data.audit import audit_samples
from forgeloc.data.layouts import get_layout
from forgeloc.data.mask_audit import audit_mask
from forgeloc.data.sample import AUTHENTIC, Problem, Sample
from forgeloc.data.specs import DataSpec
from forgeloc.data.split_file import apply_split
from forgeloc.data.splits import DEFAULT_PROPORTIONS, UNUSED, draw_split, remove_split_leaks
from forgeloc.errors import ForgelocError
from forgeloc.files import get_absolute_path

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AuditedDataset:
    """The usable samples of a dataset and the problems that its audit detected.

    Attributes:
        spec: The settings that the dataset was opened with.
        base: Directory that the sample names are relative to.
        samples: The usable samples of every kind and split.
        problems: The files that were repaired, excluded or retained with a warning.
    """

    spec: DataSpec
    base: Path
    samples: list[Sample]
    problems: list[Problem]

    @property
    def name(self) -> str:
        """The configured name, or else the layout."""
        return self.spec.name or self.spec.layout

    @property
    def has_predefined_split(self) -> bool:
        """Whether any sample is already assigned to a split."""
        return any(sample.split for sample in self.samples)

    def get_split(self, split: str) -> list[Sample]:
        """Return the samples that are assigned to `split`."""
        return [sample for sample in self.samples if sample.split == split]

    def get_all_samples(self) -> list[Sample]:
        """Return the authentic images and the forgeries of the configured kinds, in any split."""
        kinds = {AUTHENTIC, *self.spec.get_forged_kinds(whole_dataset=True)}
        return [sample for sample in self.samples if sample.kind in kinds]

    def get_problem_rows(self) -> list[dict[str, str]]:
        """Return the problems as dictionaries, with paths relative to `base`."""
        return [problem.to_dict(self.base) for problem in self.problems]

    def format_problem_summary(self) -> str:
        """Return the number of problems per kind and action as one line of text."""
        counts = Counter(problem.format_category() for problem in self.problems)
        summary = ", ".join(f"{count} {category}" for category, count in counts.items())
        return summary or "no problems"


def _make_not_found_error(layout_name: str, root: Path | None) -> ForgelocError:
    """Create an error that says where to obtain the dataset and which files are expected."""
    layout = get_layout(layout_name)
    lines = [f"found no {layout_name} dataset at {root}"]
    if layout.download_source:
        lines.append(f"Get it from: {layout.download_source}")
    lines.append(f"Expected layout: {layout.expected_files}")
    lines.append("Set data.root=PATH, or set FORGELOC_DATA to the directory that contains it.")
    return ForgelocError("\n  ".join(lines))


def _clean_predefined_split(samples: Sequence[Sample]) -> tuple[list[Sample], list[Problem]]:
    """Exclude the samples that have no split or that leak a source image between splits."""
    problems = [
        Problem(sample.image, "no_split", "has no split, but other images have one")
        for sample in samples
        if sample.split is None
    ]
    disjoint_samples, leaks = remove_split_leaks(
        [replace(sample, split=sample.split or UNUSED) for sample in samples]
    )
    return disjoint_samples, problems + leaks


def open_dataset(spec: DataSpec, *, use_cache: bool = True) -> AuditedDataset:
    """List and audit a dataset. A predefined split is applied and made source-disjoint.

    Args:
        spec: The dataset and its settings.
        use_cache: Read and write the audit cache; false for a dataset that one run generates.

    Raises:
        ForgelocError: The layout is unknown, `spec.root` contains no such dataset, or a list or
            split file is malformed.
    """
    layout = get_layout(spec.layout)
    if spec.root is None:
        raise _make_not_found_error(spec.layout, None)
    root = get_absolute_path(spec.root)
    default_base = root if root.is_dir() else root.parent
    base = get_absolute_path(spec.base) if spec.base else default_base
    listing = layout.list_samples(root, base)
    if not listing.samples and not listing.problems:
        raise _make_not_found_error(spec.layout, root)

    samples = listing.samples
    if spec.mask_colour:
        samples = [replace(sample, mask_colour=spec.mask_colour) for sample in samples]
    validate_sample = partial(
        audit_mask, trust_masks=spec.trust_masks, allow_empty_masks=layout.allows_empty_masks
    )
    cache_name = f"{spec.layout} {root} {base} {spec.mask_colour} {spec.trust_masks}"
    audited = audit_samples(samples, base, validate_sample, cache_name if use_cache else None)
    samples = audited.samples
    problems = listing.problems + audited.problems

    if spec.shares or spec.counts:
        samples = [replace(sample, split=None) for sample in samples]
    if spec.split_file:
        samples, row_problems = apply_split(get_absolute_path(spec.split_file), samples, base)
        problems += row_problems
    if any(sample.split for sample in samples):
        samples, split_problems = _clean_predefined_split(samples)
        problems += split_problems
    return AuditedDataset(spec, base, samples, problems)


def require_samples(dataset: AuditedDataset) -> AuditedDataset:
    """Return `dataset`, or raise `ForgelocError` if it has no usable sample."""
    if not dataset.samples:
        problem = dataset.get_problem_rows()[0]
        raise ForgelocError(
            f"{dataset.base} contains no usable image: {dataset.format_problem_summary()}\n"
            f"  First problem: {problem['path']}: {problem['message']}\n"
            f"  Expected layout: {get_layout(dataset.spec.layout).expected_files}"
        )
    return dataset


def _get_exact_counts(spec: DataSpec) -> Sequence[int] | None:
    """Return the configured counts, or the published ones if the protocol is not overridden."""
    if spec.counts or spec.shares or spec.kinds is not None:
        return spec.counts
    return get_layout(spec.layout).default_counts


def split_dataset(dataset: AuditedDataset) -> AuditedDataset:
    """Draw a split unless one is predefined. Forgeries of unselected kinds become `UNUSED`."""
    spec = dataset.spec
    forged_kinds = spec.get_forged_kinds()
    kinds = {AUTHENTIC, *forged_kinds}
    selected = [sample for sample in dataset.samples if sample.kind in kinds]
    excluded = [
        replace(sample, split=UNUSED) for sample in dataset.samples if sample.kind not in kinds
    ]
    if excluded:
        log.info("Excluded %d forgeries not of kind %s", len(excluded), ", ".join(forged_kinds))
    if dataset.has_predefined_split:
        log.info("Using the predefined split")
    elif counts := _get_exact_counts(spec):
        selected = draw_split(selected, counts, exact=True, seed=spec.split_seed)
    else:
        selected = draw_split(selected, spec.shares or DEFAULT_PROPORTIONS, seed=spec.split_seed)
    return replace(dataset, samples=sorted(selected + excluded, key=lambda sample: sample.name))


def select_test_samples(dataset: AuditedDataset) -> list[Sample]:
    """Return the predefined test split of a test-only dataset, or all samples if it has none.

    Raises:
        ForgelocError: No sample is selected.
    """
    samples = dataset.get_all_samples()
    if dataset.has_predefined_split:
        samples = [sample for sample in samples if sample.split == "test"]
    if not samples:
        kinds = ", ".join(dataset.spec.get_forged_kinds(whole_dataset=True))
        raise ForgelocError(f"{dataset.name} has no test images of the selected kinds ({kinds})")
    return samples
