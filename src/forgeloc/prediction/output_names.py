"""The names of the images that are written for each row."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from forgeloc.files import iterate_numbered_names
from forgeloc.prediction.report.layers import DISPLAY_NAME_TEMPLATES
from forgeloc.prediction.results import Row, escape_undecodable_bytes

# The relative path of each output image, by its key in a row.
OUTPUT_NAME_TEMPLATES = {
    "map": "maps/{}.png",
    "mask": "masks/{}.png",
    "source": "sources/{}.png",
    "exif_thumbnail": "exif_thumbnails/{}.jpg",
    **DISPLAY_NAME_TEMPLATES,
}
# File systems allow 255 bytes per name, which includes counters and further suffixes.
_MAX_STEM_BYTES = 200
_MAX_SUFFIX_BYTES = 16


def _truncate_text(text: str, byte_count: int) -> str:
    return text.encode()[:byte_count].decode(errors="ignore")


def iterate_candidate_names(name: PurePosixPath) -> Iterator[str]:
    """Yield `name` as valid UTF-8 of limited length, and then its numbered variants."""
    name = PurePosixPath(escape_undecodable_bytes(str(name)))
    stem = _truncate_text(name.stem, _MAX_STEM_BYTES) or "_"
    suffix = _truncate_text(name.suffix, _MAX_SUFFIX_BYTES)
    return map(str, iterate_numbered_names(name.parent / f"{stem}{suffix}"))


def get_output_names(name: str) -> dict[str, str]:
    """Return the relative path of each output image that the row `name` may get, by key."""
    return {key: template.format(name) for key, template in OUTPUT_NAME_TEMPLATES.items()}


def get_written_names(row: Row) -> dict[str, str]:
    """Return the relative path of each output image that `row` has, by key."""
    return {key: row[key] for key in OUTPUT_NAME_TEMPLATES if row.get(key)}
