"""IMDL-BenCo's directory format, which pairs `Tp/` and `Gt/` by sorted order and not by name."""

import logging
from pathlib import Path

from forgeloc.data.layouts.casia import add_casia_sources
from forgeloc.data.layouts.folder import read_folder_layout
from forgeloc.data.sample import ACTION_RETAINED, FORGED, Listing, Problem, Sample
from forgeloc.imaging.pillow_settings import read_header

log = logging.getLogger(__name__)


def _read_stored_size(path: Path) -> tuple[int, int] | None:
    """Return (width, height) before any EXIF rotation, or None if the header is unreadable."""
    try:
        return read_header(path.read_bytes()).size
    except Exception:  # Pillow raises many classes; the audit reports the file with its cause.
        return None


def _describe_mismatch(images: list[Path], masks: list[Path]) -> str | None:
    """Return the reason why `images` and `masks` cannot be paired by index, if there is one."""
    if len(images) != len(masks):
        return f"Tp has {len(images)} images and Gt has {len(masks)} masks"
    for image, mask in zip(images, masks, strict=True):
        image_size, mask_size = _read_stored_size(image), _read_stored_size(mask)
        if image_size and mask_size and image_size != mask_size:
            return (
                f"{image.name} is {image_size[0]}×{image_size[1]} "
                f"and {mask.name} is {mask_size[0]}×{mask_size[1]}"
            )
    return None


def _list_unpaired_files(listing: Listing, directory: Path, problem_kind: str) -> list[Path]:
    """Return the files in `directory` that have a problem of `problem_kind`, sorted by name."""
    paths = [
        problem.path
        for problem in listing.problems
        if problem.kind == problem_kind and problem.path.parent == directory
    ]
    return sorted(paths, key=lambda path: path.name)


def read_imdlbenco_directory(root: Path) -> Listing:
    """List `root` as the `folder` layout does or, if no names match, in sorted order.

    Pairing by order requires equal file counts in `Tp/` and `Gt/`, and equal sizes in each pair.
    """
    listing = read_folder_layout(root)
    images = _list_unpaired_files(listing, root / "Tp", "missing_mask")
    masks = _list_unpaired_files(listing, root / "Gt", "orphan_mask")
    has_matching_names = any(sample.mask for sample in listing.samples) or any(
        problem.kind == "ambiguous_mask" for problem in listing.problems
    )
    if has_matching_names or not images or not masks:
        return listing
    if mismatch := _describe_mismatch(images, masks):
        message = f"no file names match, and pairing by sorted order is not possible: {mismatch}"
        listing.problems.insert(0, Problem(root / "Gt", "ambiguous_mask", message))
        return listing

    message = (
        f"no file names match, so {len(images)} images and masks are paired by sorted order, "
        f"from {images[0].name} with {masks[0].name} to {images[-1].name} with {masks[-1].name}"
    )
    log.warning("%s: %s", root, message)
    paired_paths = {*images, *masks}
    problems = [problem for problem in listing.problems if problem.path not in paired_paths]
    problems.append(Problem(root / "Gt", "paired_by_order", message, ACTION_RETAINED))
    forgeries = [
        add_casia_sources(Sample(image, FORGED, mask))
        for image, mask in zip(images, masks, strict=True)
    ]
    return Listing(listing.samples + forgeries, problems)
