"""Discovery of the input files: the images with their references, and the skipped files."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path, PurePosixPath

from forgeloc.errors import FileError, ForgelocError
from forgeloc.files import normalize_name, walk_files
from forgeloc.imaging.formats import (
    HEADER_BYTE_COUNT,
    IMAGE_SUFFIXES,
    RAW_SUFFIXES,
    describe_unsupported_content,
    detect_format,
)
from forgeloc.imaging.io import find_images
from forgeloc.prediction.output_index import INDEX_FILE_NAME, read_output_paths

_MAX_PATHS_IN_MESSAGE = 5


@dataclass(frozen=True)
class InputImage:
    """One file to run the detector on, or to list as not examined.

    Attributes:
        path: The image file, as derived from the command line.
        name: The path that the outputs are named after: relative to the input directory and,
            with several inputs, prefixed by that directory's name.
        reference: The path of its reference image, if any.
        error: Why the image cannot be processed, if that is known before it is decoded.
        is_skipped: Whether `error` is no failure: the file is hidden, or is not an image.
    """

    path: Path
    name: PurePosixPath
    reference: Path | None = None
    error: str | None = None
    is_skipped: bool = False


def _get_real_path(path: Path) -> Path:
    """Resolve symbolic links. Unlike `Path.resolve`, this does not raise on a link cycle."""
    return Path(os.path.realpath(path))


class _OutputFilter:
    """Recognizes the outputs of previous runs, reading each directory's index once."""

    def __init__(self) -> None:
        self._read_output_paths = cache(read_output_paths)

    def is_output(self, path: Path) -> bool:
        """Return whether `path` is an output index, or is listed in that of a parent directory."""
        real_path = _get_real_path(path)
        return real_path.name == INDEX_FILE_NAME or any(
            real_path in self._read_output_paths(parent) for parent in real_path.parents
        )


def _get_skip_cause(path: Path) -> str | None:
    """Return why `path` is not an image, judged by its first bytes; None if it may be one.

    A file with an image suffix is never skipped, so that a damaged photo counts as a failure.
    """
    if path.suffix.lower() in IMAGE_SUFFIXES | RAW_SUFFIXES:
        return None
    try:
        if not path.is_file():
            return "not a regular file"
        with path.open("rb") as file:
            header = file.read(HEADER_BYTE_COUNT)
    except OSError:
        return None  # Decoding reports the cause.
    return None if detect_format(header) else describe_unsupported_content(header)


def _find_hidden_files(directory: Path, visible_paths: Sequence[Path]) -> list[Path]:
    """Return the files below `directory` that `walk_files` omitted from `visible_paths`."""
    relative_parents = {
        parent for path in visible_paths for parent in path.relative_to(directory).parents
    }
    linked_directories = filter(os.path.islink, (directory / parent for parent in relative_parents))
    paths = {
        Path(parent, name)
        for root in {directory, *linked_directories}
        for parent, _, file_names in os.walk(root)
        for name in file_names
    }
    return sorted(paths.difference(visible_paths))


def _scan_input(input_path: Path, name_prefix: str) -> Iterator[InputImage]:
    """Yield the file `input_path`, or each file and unreadable directory below it."""
    if not input_path.is_dir():
        yield InputImage(input_path, PurePosixPath(input_path.name))
        return

    def get_name(path: Path) -> PurePosixPath:
        return PurePosixPath(name_prefix, *path.relative_to(input_path).parts or [path.name])

    walk_errors: list[OSError] = []
    visible_paths = list(walk_files(input_path, walk_errors.append))
    for path in visible_paths:
        cause = _get_skip_cause(path)
        yield InputImage(path, get_name(path), error=cause, is_skipped=cause is not None)
    for path in _find_hidden_files(input_path, visible_paths):
        cause = "hidden file; pass its path to examine it"
        yield InputImage(path, get_name(path), error=cause, is_skipped=True)
    for error in walk_errors:
        path = Path(error.filename)
        yield InputImage(path, get_name(path), error=error.strerror)


def _find_input_images(
    input_paths: Sequence[Path], excluded_paths: set[Path], output_filter: _OutputFilter
) -> list[InputImage]:
    """Return each file once, except previous outputs and the resolved `excluded_paths`."""
    images: list[InputImage] = []
    for input_path in input_paths:
        name_prefix = _get_real_path(input_path).name if len(input_paths) > 1 else ""
        images += _scan_input(input_path, name_prefix)
    images_by_real_path: dict[Path, InputImage] = {}
    # A hidden file is examined if it is also named explicitly or by a visible link.
    for image in sorted(images, key=lambda image: image.is_skipped):
        real_path = _get_real_path(image.path)
        if real_path not in excluded_paths and not output_filter.is_output(real_path):
            images_by_real_path.setdefault(real_path, image)
    return list(images_by_real_path.values())


def _rank_reference(image: InputImage, relative_path: Path) -> tuple[int, bool, bool, bool]:
    """Rank a candidate by matching parent directories, innermost first, then by name and type."""
    reference_parts = relative_path.parent.parts
    match_count = 0
    for image_part, reference_part in zip(
        reversed(image.name.parent.parts), reversed(reference_parts), strict=False
    ):
        if normalize_name(image_part) != normalize_name(reference_part):
            break
        match_count += 1
    has_same_name = normalize_name(relative_path.name) == normalize_name(image.path.name)
    is_developed = relative_path.suffix.lower() not in RAW_SUFFIXES
    return match_count, match_count == len(reference_parts), has_same_name, is_developed


def _select_reference(
    image: InputImage, candidates: Sequence[Path], reference_directory: Path
) -> InputImage:
    """Set `reference` to the best-ranked candidate, if any, or `error` if there is a tie."""
    real_path = _get_real_path(image.path)
    ranks = {
        path: _rank_reference(image, path.relative_to(reference_directory))
        for path in candidates
        if _get_real_path(path) != real_path
    }
    if image.error or not ranks:
        return image
    best_rank = max(ranks.values())
    best_paths = [path for path, rank in ranks.items() if rank == best_rank]
    if len(best_paths) > 1:
        names = (path.relative_to(reference_directory).as_posix() for path in best_paths[:2])
        return replace(image, error=f"ambiguous reference: both {' and '.join(names)} match")
    return replace(image, reference=best_paths[0])


def _pair_references_by_stem(
    images: Iterable[InputImage], reference_files: Sequence[Path], reference_directory: Path
) -> list[InputImage]:
    """Select each image's reference among the `reference_files` that have the same stem."""
    files_by_stem = defaultdict(list)
    for path in reference_files:
        files_by_stem[normalize_name(path.stem)].append(path)
    return [
        _select_reference(
            image, files_by_stem[normalize_name(image.path.stem)], reference_directory
        )
        for image in images
    ]


def _find_reference_files(reference_path: Path | None, output_filter: _OutputFilter) -> list[Path]:
    """Return the images that `--reference` names, except previous outputs in a directory."""
    if reference_path is None:
        return []
    if not reference_path.is_dir():
        return [reference_path]
    paths = find_images(reference_path, is_image=lambda path: _get_skip_cause(path) is None)
    return [path for path in paths if not output_filter.is_output(path)]


def collect_inputs(input_paths: Sequence[Path], reference_path: Path | None) -> list[InputImage]:
    """List each input file once: the images with their references, then the skipped files.

    Outputs of previous runs are excluded. So are the references, unless `input_paths` names them.

    Args:
        input_paths: Image files, and directories to search recursively.
        reference_path: One reference for all images, or a directory of references that are
            paired with the images by name. An image without a match has no `reference`.

    Raises:
        ForgelocError: `reference_path` or all of `input_paths` do not exist, or hold no image.
    """
    if reference_path and not reference_path.exists():
        raise FileError(reference_path, "no such file or directory")
    if not any(path.exists() for path in input_paths):
        raise FileError(input_paths[0], "no such file or directory")
    output_filter = _OutputFilter()
    reference_files = _find_reference_files(reference_path, output_filter)
    excluded_paths = set(map(_get_real_path, reference_files))
    excluded_paths -= set(map(_get_real_path, input_paths))
    images = _find_input_images(input_paths, excluded_paths, output_filter)
    if all(image.is_skipped for image in images):
        listed_paths = ", ".join(map(str, input_paths[:_MAX_PATHS_IN_MESSAGE]))
        exclusions = " besides the references and previous outputs" if reference_path else ""
        causes = "".join(
            f"\n  {image.name}: {image.error}" for image in images[:_MAX_PATHS_IN_MESSAGE]
        )
        raise ForgelocError(f"no image found in {listed_paths}{exclusions}{causes}")
    if reference_path and reference_path.is_dir():
        return _pair_references_by_stem(images, reference_files, reference_path)
    return [image if image.error else replace(image, reference=reference_path) for image in images]
