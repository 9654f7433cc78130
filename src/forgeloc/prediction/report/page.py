"""Renders the report: one HTML page with inline styles and scripts, which opens from disk."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from forgeloc.metrics.classification import VERDICTS
from forgeloc.prediction.report.entries import (
    CATEGORY_LABELS,
    Entry,
    format_percent,
    format_score,
    get_file_name,
    is_score_calibrated,
    select_numbered_regions,
)
from forgeloc.prediction.report.images import encode_data_url, link_images
from forgeloc.prediction.report.layers import THRESHOLD_LEVELS
from forgeloc.prediction.results import Row

_PACKAGE = "forgeloc.prediction.report"
_STYLESHEET_NAMES = ("base.css", "screen.css", "viewer.css", "print.css")


def _format_date(timestamp: str) -> str:
    """Format an ISO 8601 timestamp to the minute, in UTC."""
    return f"{datetime.fromisoformat(timestamp).astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def _format_photo_url(name: str) -> str:
    """Return the URL fragment that selects the photo `name`."""
    return "#photo=" + quote(name, errors="replace")


@cache
def _load_template() -> jinja2.Template:
    """Compile the page's template, with the styles and the script modules as its globals."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(_PACKAGE),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # Constant folding doubles the compilation time, at every start.
    )
    environment.filters |= {
        "date": _format_date,
        "percent": format_percent,
        "photo_url": _format_photo_url,
        "score": format_score,
    }
    package = files(_PACKAGE)
    environment.globals |= {
        "CATEGORY_LABELS": CATEGORY_LABELS,
        "THRESHOLD_LEVELS": THRESHOLD_LEVELS,
        "VERDICTS": VERDICTS,
        "get_file_name": get_file_name,
        "is_score_calibrated": is_score_calibrated,
        "select_numbered_regions": select_numbered_regions,
        "stylesheet": "".join(
            (package / "styles" / name).read_text("utf-8") for name in _STYLESHEET_NAMES
        ),
        "script_urls": {
            script.name.removesuffix(".js"): encode_data_url("text/javascript", script.read_bytes())
            for script in (package / "scripts").iterdir()
        },
    }
    return environment.get_template("page.html")


def write_report(
    path: Path,
    rows: Iterable[Row],
    models: Mapping[str, dict[str, Any]],
    pending_count: int = 0,
    get_image_urls: Callable[[Row], dict[str, str]] = link_images,
) -> None:
    """Write the report, one photo at a time. The write is not atomic.

    Args:
        path: The file to write.
        rows: See `Results`.
        models: See `Results`.
        pending_count: See `Results`.
        get_image_urls: Returns the URLs of a row's images. The default requires `path` to be in
            the output directory.
    """
    entries = sorted(map(Entry.from_row, rows))

    def load_photo(entry: Entry) -> dict[str, Any]:
        row = json.loads(entry.encoded_row)
        return {"entry": entry, "row": row, "images": get_image_urls(row)}

    chunks = _load_template().generate(
        photos=map(load_photo, entries),
        models=models,
        created_at=datetime.now(UTC).isoformat(timespec="seconds"),
        pending_count=pending_count,
        counts=Counter(entry.category for entry in entries),
        model_counts=Counter(entry.model_id for entry in entries),
        flagged_files=[entry for entry in entries if entry.is_flagged],
        unexamined_files=[entry for entry in entries if entry.category == "unexamined"],
    )
    with path.open("w", encoding="utf-8", errors="replace") as file:
        file.writelines(chunks)
