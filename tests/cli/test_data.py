import json
import subprocess
import sys
from collections import Counter

import pytest

from forgeloc.cli import main
from forgeloc.data.layouts import LAYOUTS
from helpers import (
    SUBPROCESS_TIMEOUT_SECONDS,
    make_image,
    read_csv_rows,
    save_image,
    write_folder_dataset,
)


@pytest.fixture
def run_data(capsys):
    """Run `forgeloc data`; return stderr on failure, otherwise stdout (parsed with --json)."""

    def run_command(*arguments, exit_code=0):
        assert main(["data", *map(str, arguments)]) == exit_code
        stdout, stderr = capsys.readouterr()
        if exit_code:
            return stderr
        return json.loads(stdout) if "--json" in arguments else stdout

    return run_command


@pytest.fixture
def root_with_missing_mask(tmp_path):
    root = write_folder_dataset(tmp_path / "dataset", range(3), [3])
    (root / "masks/0.png").unlink()
    return root


@pytest.fixture
def split_command(tmp_path):
    root = write_folder_dataset(tmp_path / "dataset", range(10))
    return ["split", "folder", root, "--out", tmp_path / "split.csv"]


@pytest.fixture(scope="module")
def synthetic_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("synth")
    for seed in range(24):
        save_image(root / f"sources/{seed}.jpg", make_image(seed, 150, 200))
    command = ["data", "synth", str(root / "sources"), "--out", str(root / "output")]
    assert main([*command, "--count", "80", "--size", "64", "--originals"]) == 0
    return root / "output"


def test_help_lists_every_layout(capsys):
    with pytest.raises(SystemExit):
        main(["data", "check", "--help"])
    assert ", ".join(LAYOUTS) in " ".join(capsys.readouterr().out.split())


def test_build_parser_does_not_import_layouts():
    script = (
        "import sys; from forgeloc.cli import build_parser; build_parser(); "
        "print('forgeloc.data.layouts' in sys.modules)"
    )
    stdout = subprocess.check_output(
        [sys.executable, "-c", script], text=True, timeout=SUBPROCESS_TIMEOUT_SECONDS
    )
    assert stdout.strip() == "False"


def test_check_rejects_unknown_layout(capsys):
    with pytest.raises(SystemExit) as exit_info:
        main(["data", "check", "casia3", "."])
    assert exit_info.value.code == 2
    assert "casia2" in capsys.readouterr().err


def test_check_writes_json_report(run_data, root_with_missing_mask, tmp_path):
    other_root = write_folder_dataset(tmp_path / "other", [2, 9])
    options = ["--against", "folder", other_root, "--json"]
    report = run_data("check", "folder", root_with_missing_mask, *options)
    assert (report["n_forged"], report["n_authentic"]) == (2, 1)
    assert [(problem["path"], problem["kind"]) for problem in report["problems"]] == [
        ("images/0.png", "missing_mask"),
        ("images/2.png", "shared_photo"),
    ]


def test_check_prints_problem_paths(run_data, root_with_missing_mask):
    assert "images/0.png" in run_data("check", "folder", root_with_missing_mask)


def test_check_describes_layout_when_dataset_is_missing(run_data, tmp_path):
    assert "Expected layout" in run_data("check", "casia2", tmp_path / "absent", exit_code=2)


def test_check_links_synthetic_images_to_their_sources(run_data, tmp_path):
    for seed in range(2):
        save_image(tmp_path / f"sources/{seed}.jpg", make_image(seed))
    output_directory = tmp_path / "output"
    run_data("synth", tmp_path / "sources", "--out", output_directory, "--count", 6, "--size", 32)
    other_root = write_folder_dataset(tmp_path / "other", range(2))
    report = run_data(
        "check", "manifest", output_directory, "--against", "folder", other_root, "--json"
    )
    assert [problem["kind"] for problem in report["problems"]].count("shared_photo") == 6


def test_split_writes_requested_proportions(run_data, split_command, tmp_path):
    run_data(*split_command, "--shares", 6, 2, 2)
    split_counts = Counter(row["split"] for row in read_csv_rows(tmp_path / "split.csv"))
    assert split_counts == {"train": 6, "val": 2, "test": 2}


def test_split_replaces_only_identical_file(run_data, split_command, tmp_path):
    run_data(*split_command, "--shares", 6, 2, 2)
    expected = (tmp_path / "split.csv").read_bytes()
    run_data(*split_command, "--shares", 6, 2, 2)
    assert "--force" in run_data(*split_command, exit_code=2)
    assert (tmp_path / "split.csv").read_bytes() == expected


def test_synth_output_passes_audit(run_data, synthetic_root):
    report = run_data("check", "manifest", synthetic_root, "--json")
    assert (report["n_forged"] + report["n_authentic"], report["problems"]) == (80, [])
    assert set(report["kinds"]) == {"splice", "copy-move", "removal"}


def test_synth_output_splits_without_unused_forgeries(run_data, synthetic_root, tmp_path):
    stdout = run_data("split", "manifest", synthetic_root, "--out", tmp_path / "split.csv")
    assert "unused 0 forged" in stdout


def test_synth_rejects_nonempty_output_directory(run_data, synthetic_root):
    source_directory = synthetic_root.parent / "sources"
    assert "not empty" in run_data("synth", source_directory, "--out", synthetic_root, exit_code=2)
