"""Runs `forgeloc predict` and inspects its output directory."""

import json
from pathlib import Path

from forgeloc.cli import main
from forgeloc.prediction.output_names import get_written_names
from helpers import (
    make_image,
    read_csv_rows,
    save_image,
)

SUMMARY_NAMES = ["results.jsonl", "results.csv", "report.html", "models.json"]


def read_rows(directory="out"):
    """Return the rows of `results.jsonl` by name."""
    rows = list(map(json.loads, Path(directory, "results.jsonl").read_text().splitlines()))
    assert len({row["name"] for row in rows}) == len(rows)
    return {row["name"]: row for row in rows}


def run_predict(*arguments, directory="out", model="cfa", expected_exit_code=0):
    """Run the command; return `read_rows`, or None for the exit code 2."""
    exit_code = main(["predict", *map(str, arguments), "--model", model, "--out", str(directory)])
    assert exit_code == expected_exit_code
    return None if exit_code == 2 else read_rows(directory)


def save_images(seeds):
    for seed in seeds:
        save_image(f"in/{seed}.png", make_image(seed))


def list_files(directory="out"):
    paths = Path(directory).rglob("*")
    return {path.relative_to(directory).as_posix() for path in paths if path.is_file()}


def assert_consistent(directory):
    """Assert that the directory has the images of its rows, and no other or temporary file."""
    rows = read_rows(directory)
    image_names = {name for row in rows.values() for name in get_written_names(row).values()}
    names = {name for name in list_files(directory) if not name.startswith(".forgeloc_")}
    assert names == {*image_names, *SUMMARY_NAMES}
    assert [row["name"] for row in read_csv_rows(Path(directory, "results.csv"))] == list(rows)
