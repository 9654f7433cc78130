"""Public datasets other than CASIA, in the form that their authors distribute."""

import re
from collections.abc import Mapping
from pathlib import Path

from forgeloc.data.layouts.lists import resolve_listed_path
from forgeloc.data.layouts.naming import infer_mask_colour, is_mask_directory
from forgeloc.data.pairing import MASK_NAME_RULES, get_stem, pair_files, restrict_rules
from forgeloc.data.sample import (
    AUTHENTIC,
    COPY_MOVE,
    FORGED,
    REMOVAL,
    SPLICE,
    Listing,
    Problem,
    Sample,
)
from forgeloc.errors import FileError
from forgeloc.files import read_table, read_text
from forgeloc.imaging.io import find_images

_NIST16_KIND_COLUMNS = {
    "ismanipulationtypesplice": SPLICE,
    "ismanipulationtypecopyclone": COPY_MOVE,
    "ismanipulationtyperemoval": REMOVAL,
}


def _filter_by_directory(paths: list[Path], directory_name: str) -> list[Path]:
    """Return the paths whose parent is named `directory_name`, ignoring letter case."""
    return [path for path in paths if path.parent.name.lower() == directory_name]


def _filter_by_stem(paths: list[Path], pattern: str) -> list[Path]:
    """Return the paths whose normalized stem matches the regular expression `pattern`."""
    return [path for path in paths if re.fullmatch(pattern, get_stem(path))]


def _index_files(root: Path) -> dict[str, Path]:
    """Map each lower-case file name under `root` to its first path in sorted order."""
    return {path.name.lower(): path for path in sorted(root.rglob("*"), reverse=True)}


def read_columbia(root: Path) -> Listing:
    """List the Columbia splicing dataset, with its edge masks or else with binary masks."""
    paths = find_images(root)
    # Authentic images have edge masks too, and `_edgemask_3` files annotate something else.
    edge_masks = [
        path for path in _filter_by_stem(paths, r".*_edgemask") if "4cam_auth" not in path.parts
    ]
    masks = edge_masks or [path for path in paths if is_mask_directory(path.parent.name)]
    pairing = pair_files(_filter_by_directory(paths, "4cam_splc"), masks, MASK_NAME_RULES)
    samples = [Sample(path, AUTHENTIC) for path in _filter_by_directory(paths, "4cam_auth")]
    for image, mask in pairing.pairs.items():
        samples.append(Sample(image, SPLICE, mask, infer_mask_colour(mask)))
    return Listing(samples, pairing.list_problems())


def _get_image_number(path: Path) -> str:
    """Return the first run of digits in the stem."""
    return re.findall(r"\d+", path.stem)[0]


def _get_variant_key(path: Path) -> tuple[str, ...]:
    """Return the image number and the post-processing tags: `001_F_JC1` gives `001, jc1`."""
    return (_get_image_number(path), *get_stem(path).split("_")[2:])


def _read_numbered_copy_moves(
    root: Path, id_prefix: str, *, original_pattern: str, forged_pattern: str, mask_pattern: str
) -> Listing:
    """List a copy-move dataset in which a number links original, forgery and mask."""
    paths = find_images(root)
    originals = _filter_by_stem(paths, original_pattern)
    images = _filter_by_stem(paths, forged_pattern)
    original_by_variant = {_get_variant_key(path): path for path in originals}
    # All post-processed variants of a forgery use the same mask.
    masks = {_get_image_number(path): path for path in _filter_by_stem(paths, mask_pattern)}

    samples = [
        Sample(path, AUTHENTIC, host=f"{id_prefix}:{_get_image_number(path)}") for path in originals
    ]
    problems = []
    for image in images:
        number = _get_image_number(image)
        if number not in masks:
            problems.append(Problem(image, "missing_mask", "no mask has this image's number"))
            continue
        host = f"{id_prefix}:{number}"
        original = original_by_variant.get(_get_variant_key(image))
        samples.append(
            Sample(image, COPY_MOVE, masks[number], host=host, donor=host, original=original)
        )
    for number in sorted(masks.keys() - set(map(_get_image_number, images))):
        problems.append(Problem(masks[number], "orphan_mask", "no image has this mask's number"))
    return Listing(samples, problems)


def read_coverage(root: Path) -> Listing:
    """List the COVERAGE copy-move dataset."""
    return _read_numbered_copy_moves(
        root, "coverage", original_pattern=r"\d+", forged_pattern=r"\d+t", mask_pattern=r"\d+forged"
    )


def read_comofod(root: Path) -> Listing:
    """List the CoMoFoD copy-move dataset, including its post-processed variants."""
    return _read_numbered_copy_moves(
        root,
        "comofod",
        original_pattern=r"\d+_o(_\w+)?",
        forged_pattern=r"\d+_f(_\w+)?",
        mask_pattern=r"\d+_b",
    )


def read_imd2020(root: Path) -> Listing:
    """List the IMD2020 dataset, which has one directory per source image."""
    paths = find_images(root)
    originals = _filter_by_stem(paths, r".*_orig")
    masks = _filter_by_stem(paths, r".*_mask")
    images = sorted(set(paths) - set(originals) - set(masks))
    pairing = pair_files(images, masks, restrict_rules(MASK_NAME_RULES, lambda path: path.parent))
    original_by_directory = {path.parent: path for path in originals}
    samples = [Sample(path, AUTHENTIC, host=f"imd2020:{path.parent.name}") for path in originals]
    for image, mask in pairing.pairs.items():
        host = f"imd2020:{image.parent.name}"
        original = original_by_directory.get(image.parent)
        samples.append(Sample(image, FORGED, mask, host=host, original=original))
    return Listing(samples, pairing.list_problems())


def _get_korus_source_id(path: Path) -> str:
    """Return an ID that consists of the camera directory and the stem."""
    return f"korus:{path.parent.parent.name}/{get_stem(path)}"


def read_korus(root: Path) -> Listing:
    """List the Realistic Tampering dataset by Korus and Huang."""
    paths = find_images(root)
    originals = {
        _get_korus_source_id(path): path for path in _filter_by_directory(paths, "pristine")
    }
    pairing = pair_files(
        _filter_by_directory(paths, "tampered-realistic"),
        _filter_by_directory(paths, "ground-truth"),
        [(_get_korus_source_id, _get_korus_source_id)],
    )
    samples = [Sample(path, AUTHENTIC, host=host) for host, path in originals.items()]
    for image, mask in pairing.pairs.items():
        host = _get_korus_source_id(image)
        samples.append(Sample(image, FORGED, mask, host=host, original=originals.get(host)))
    return Listing(samples, pairing.list_problems())


def read_dso1(root: Path) -> Listing:
    """List the DSO-1 dataset, whose masks show the forged region in black."""
    paths = find_images(root)
    splicing_paths = _filter_by_stem(paths, r"splicing-\d+")
    masks = [path for path in splicing_paths if is_mask_directory(path.parent.name)]
    images = [path for path in splicing_paths if path not in masks]
    pairing = pair_files(images, masks, MASK_NAME_RULES)
    samples = [Sample(path, AUTHENTIC) for path in _filter_by_stem(paths, r"normal-\d+")]
    samples += [Sample(image, SPLICE, mask, "black") for image, mask in pairing.pairs.items()]
    return Listing(samples, pairing.list_problems())


def _read_nist16_donors(table_path: Path) -> dict[str, str]:
    """Map the probe file names in the splice table to donor IDs."""
    return {
        row["probefilename"]: f"nist16:{row['donorfilename']}"
        for _, row in read_table(table_path, ["probefilename", "donorfilename", "istarget"])
        # Each donor is listed a second time as a rescaled copy.
        if row["istarget"] == "Y" and row.get("donorpostprocessed") != "rescale"
    }


def _create_nist16_forgery(row: Mapping[str, str], base: Path, donor: str | None) -> Sample:
    """Create the sample of a target row of the manipulation table."""
    kinds = (kind for column, kind in _NIST16_KIND_COLUMNS.items() if row.get(column) == "Y")
    original = resolve_listed_path(row["basefilename"], base)
    return Sample(
        image=resolve_listed_path(row["probefilename"], base),
        kind=next(kinds, FORGED),
        mask=resolve_listed_path(row["probemaskfilename"], base),
        mask_colour="black",
        host=f"nist16:{row['basefilename']}",
        donor=donor,
        original=original if original.is_file() else None,
    )


def read_nist16(root: Path) -> Listing:
    """List the NIST Nimble 2016 dataset from its reference tables."""
    paths_by_name = _index_files(root)
    table_path = paths_by_name.get("nc2016-manipulation-ref.csv")
    if table_path is None:
        return Listing()
    base = table_path.parents[2]
    required_columns = ["probefilename", "probemaskfilename", "istarget", "basefilename"]
    rows = [row for _, row in read_table(table_path, required_columns)]
    splice_table_path = paths_by_name.get("nc2016-splice-ref.csv")
    donors = _read_nist16_donors(splice_table_path) if splice_table_path else {}
    # A control probe is the unedited version of a base image.
    control_hosts = {row.get("correspondingcontrolfilename"): row["basefilename"] for row in rows}
    samples = []
    for row in rows:
        probe = row["probefilename"]
        if row["istarget"] == "Y":
            samples.append(_create_nist16_forgery(row, base, donors.get(probe)))
        else:
            host = f"nist16:{control_hosts.get(probe) or probe}"
            samples.append(Sample(resolve_listed_path(probe, base), AUTHENTIC, host=host))
    return Listing(samples)


def read_micc_f220(root: Path) -> Listing:
    """List the MICC-F220 dataset, which has image-level labels and no masks."""
    table_path = _index_files(root).get("groundtruthdb_220.txt")
    if table_path is None:
        return Listing()
    samples = []
    for line_number, line in enumerate(read_text(table_path).splitlines(), 1):
        if not line.strip():
            continue
        row = re.fullmatch(r"\s*(?P<image>.+?)\s+(?P<label>[01])\s*", line)
        if row is None:
            raise FileError(
                table_path, f"line {line_number}: expected `image 0|1`, got {line[:80]!r}"
            )
        image = resolve_listed_path(row["image"], table_path.parent)
        host = "micc:" + re.sub(r"_?(tamp\d*|scale)$", "", get_stem(image))
        samples.append(Sample(image, COPY_MOVE if row["label"] == "1" else AUTHENTIC, host=host))
    return Listing(samples)
