"""How the report classifies, labels and orders the rows of an output directory."""

import json
from pathlib import PurePath
from typing import NamedTuple, Self

from forgeloc.prediction.results import Row, escape_undecodable_bytes

# A row's category is its verdict, or "unexamined" if it has none.
CATEGORY_LABELS = {
    "forged": "Forged",
    "inconclusive": "Inconclusive",
    "authentic": "Authentic",
    "unexamined": "Not examined",
}
_MAX_NUMBERED_REGION_COUNT = 8


def is_score_calibrated(row: Row, model: dict) -> bool:
    """Return whether the score of `row` is a probability; otherwise it only ranks photos."""
    return row["format_version"] > 1 and bool(model.get("calibration"))


def select_numbered_regions(row: Row, model: dict) -> list[dict]:
    """Return the strongest region, and the next ones that alone would not be "authentic"."""
    regions = (row["regions"] or [])[:_MAX_NUMBERED_REGION_COUNT]
    threshold = model["calibration"]["authentic_threshold"] if model.get("calibration") else 0
    return regions[:1] + [region for region in regions[1:] if region["confidence"] >= threshold]


def get_file_name(row: Row) -> str:
    """Return the name of the input file, to which the row's unique `name` may add a counter."""
    return escape_undecodable_bytes(PurePath(row["path"]).name)


def format_percent(fraction: float) -> str:
    """Format with one decimal, without rounding to 0% or 100%."""
    if 0 < fraction < 0.001:
        return "under 0.1%"
    return "over 99.9%" if 0.999 < fraction < 1 else f"{fraction:.1%}"


def format_score(score: float) -> str:
    """Format with two decimals, without rounding to certainty."""
    if score < 0.01:
        return "< 0.01"
    return "> 0.99" if score > 0.99 else f"{score:.2f}"


class Entry(NamedTuple):
    """One row, as the list and the summary show it.

    Attributes:
        sort_key: Ascending from the most suspicious photo.
        name: The row's unique name.
        category: A key of `CATEGORY_LABELS`.
        label: The category, with the score or the declared origin.
        is_flagged: Whether the photo needs review, and is therefore printed.
        error: Why the file was not examined, or None.
        model_id: The model that examined the photo, or None.
        encoded_row: The row as JSON, which takes a fraction of a dictionary's memory.
    """

    sort_key: tuple[int, bool, float]
    name: str
    category: str
    label: str
    is_flagged: bool
    error: str | None
    model_id: str | None
    encoded_row: str

    @classmethod
    def from_row(cls, row: Row) -> Self:
        """Classify a row of `read_results`."""
        category, origin = row["verdict"] or "unexamined", row["declared_origin"]
        label = CATEGORY_LABELS[category]
        if origin:
            label += f", declared {origin}"
        elif row["verdict"]:
            label += f", score {format_score(row['score'])}"
        return cls(
            sort_key=(list(CATEGORY_LABELS).index(category), not origin, -(row["score"] or 0)),
            name=row["name"],
            category=category,
            label=label,
            is_flagged=category in ("forged", "inconclusive"),
            error=row["error"],
            model_id=row["model_id"] if row["verdict"] else None,
            encoded_row=json.dumps(row),
        )
