"""The audit that decides which samples are usable, for `data check`, training and evaluation."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from forgeloc.data.audit_cache import AuditCache, compute_sample_key
from forgeloc.data.fingerprints import compute_digest, compute_fingerprint, group_near_duplicates
from forgeloc.data.sample import ACTION_RETAINED, Listing, Problem, Sample, get_relative_name
from forgeloc.data.sample import ValidationResult as ValidationResult
from forgeloc.errors import FileError
from forgeloc.imaging.io import convert_to_rgb, open_image

# Decoding releases the GIL; more threads would only hold more large images in memory.
_MAX_THREADS = 8


# Takes a sample, its RGB pixels and the name of the EXIF transform that was applied to them.
SampleValidator = Callable[[Sample, np.ndarray, str | None], ValidationResult]


def _inspect_sample(sample: Sample, validate_sample: SampleValidator) -> ValidationResult:
    """Decode and hash the image of `sample`, then validate the sample."""
    for path, kind in ((sample.image, "missing_image"), (sample.mask, "missing_mask")):
        if path and not os.path.lexists(path):
            return ValidationResult(None, Problem(path, kind, "listed, but does not exist"))
    try:
        pil_image, exif_transform = open_image(sample.image)
        image = convert_to_rgb(pil_image, sample.image)
        sample = replace(
            sample, digest=compute_digest(image), fingerprint=compute_fingerprint(image)
        )
        return validate_sample(sample, image, exif_transform)
    except FileError as error:
        return ValidationResult(None, Problem(Path(error.path), "unreadable", error.cause))


def _inspect_samples(
    samples: Sequence[Sample], validate_sample: SampleValidator
) -> Iterator[ValidationResult]:
    """Yield the results of `_inspect_sample` in order, from a thread pool."""
    with ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1)) as executor:
        results = executor.map(lambda sample: _inspect_sample(sample, validate_sample), samples)
        yield from tqdm(results, "Checking", len(samples), leave=False, disable=None, delay=1)


def _inspect_samples_with_cache(
    samples: Sequence[Sample], validate_sample: SampleValidator, cache: AuditCache
) -> list[ValidationResult]:
    """Inspect the samples that `cache` lacks, and save their results even if interrupted."""
    # The keys precede the decoding, so a file that changes during the audit is read again.
    samples_by_key = {compute_sample_key(sample): sample for sample in samples}
    results = {
        key: result
        for key, sample in samples_by_key.items()
        if (result := cache.get_result(key, sample))
    }
    missing = {key: sample for key, sample in samples_by_key.items() if key not in results}
    try:
        new_results = _inspect_samples(list(missing.values()), validate_sample)
        for key, result in zip(missing, new_results, strict=True):
            results[key] = result
            cache.add_result(key, missing[key], result)
    finally:
        cache.save_results(samples_by_key)
    return [results[key] for key in samples_by_key]


def _remove_repeated_rows(samples: Iterable[Sample]) -> Listing:
    """Sort by subset and name, merge identical rows and exclude conflicting ones."""
    rows_by_name = defaultdict(list)
    for sample in samples:
        rows_by_name[sample.subset, sample.name].append(sample)
    listing = Listing()
    for _, (sample, *repeats) in sorted(rows_by_name.items()):
        if any(repeat != sample for repeat in repeats):
            message = "listed more than once, with conflicting values"
            listing.problems.append(Problem(sample.image, "repeated_row", message))
            continue
        if repeats:
            message = "listed more than once; counted once"
            listing.problems.append(Problem(sample.image, "repeated_row", message, ACTION_RETAINED))
        listing.samples.append(sample)
    return listing


def _check_labels_and_originals(samples: Sequence[Sample]) -> Listing:
    """Exclude forgeries that equal an authentic image, and drop the paths of missing originals."""
    authentic_by_digest = {sample.digest: sample for sample in samples if not sample.is_forged}
    listing = Listing()
    for sample in samples:
        authentic = authentic_by_digest.get(sample.digest)
        if sample.is_forged and authentic and sample.host in (None, authentic.host):
            message = f"labelled forged, but has the same pixels as the authentic {authentic.name}"
            listing.problems.append(Problem(sample.image, "contradictory_label", message))
        elif sample.original and not sample.original.is_file():
            message = f"listed as the original of {sample.name}, but does not exist"
            listing.problems.append(
                Problem(sample.original, "missing_original", message, ACTION_RETAINED)
            )
            listing.samples.append(replace(sample, original=None))
        else:
            listing.samples.append(sample)
    return listing


def _has_common_source_id(sample: Sample, other: Sample) -> bool:
    """Return whether the two samples have a host or donor ID in common."""
    return any({sample.host, sample.donor} & {other.host, other.donor})


def _find_duplicates(samples: Sequence[Sample]) -> list[Problem]:
    """Report exact duplicates, and near-duplicates that the source IDs do not explain."""
    first_by_digest: dict[str, Sample] = {}
    first_by_group: dict[int, Sample] = {}
    groups = group_near_duplicates([sample.fingerprint for sample in samples])
    problems = []
    for sample, group in zip(samples, groups, strict=True):
        identical = first_by_digest.setdefault(sample.digest, sample)
        similar = first_by_group.setdefault(group, sample)
        if identical.image != sample.image:
            message = f"has the same pixels as {identical.name}"
            problems.append(Problem(sample.image, "duplicate", message, ACTION_RETAINED))
        elif similar.image != sample.image and not _has_common_source_id(sample, similar):
            message = f"is a near-duplicate of {similar.name}"
            problems.append(Problem(sample.image, "near_duplicate", message, ACTION_RETAINED))
    return problems


def audit_samples(
    samples: Iterable[Sample],
    base: Path,
    validate_sample: SampleValidator,
    cache_name: str | None = None,
) -> Listing:
    """Read each sample's files once, and check the samples individually and against each other.

    Args:
        samples: Samples as a layout lists them.
        base: Directory that the sample names are relative to.
        validate_sample: The check for one decoded sample. It is called from several threads.
        cache_name: If set, results are cached on disk under this name, which must identify the
            dataset, `validate_sample` and its settings. Only new and changed files are then read.

    Returns:
        The usable samples, with names and hashes and sorted by subset and name, and all problems.
    """
    unique = _remove_repeated_rows(
        replace(sample, name=get_relative_name(sample.image, base)) for sample in samples
    )
    if cache_name:
        cache = AuditCache(cache_name)
        results = _inspect_samples_with_cache(unique.samples, validate_sample, cache)
    else:
        results = list(_inspect_samples(unique.samples, validate_sample))
    valid = Listing(
        [result.sample for result in results if result.sample],
        [result.problem for result in results if result.problem],
    )
    usable = _check_labels_and_originals(valid.samples)
    duplicates = _find_duplicates(usable.samples)
    return Listing(usable.samples, unique.problems + valid.problems + usable.problems + duplicates)
