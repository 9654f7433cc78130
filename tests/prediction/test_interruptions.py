"""Recovery of `forgeloc predict` from a kill or a full disk."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from forgeloc.prediction.results import read_results
from helpers import (
    SUBPROCESS_TIMEOUT_SECONDS,
)
from predict_helpers import (
    assert_consistent,
    read_rows,
    run_predict,
    save_images,
)

pytestmark = pytest.mark.usefixtures("use_temporary_directory")


@pytest.mark.slow
@pytest.mark.parametrize(("options", "is_after_rename"), [([], False), (["--overwrite"], True)])
def test_rerun_recovers_from_kill_at_each_write(
    options, is_after_rename, monkeypatch, predicted_names
):
    save_images(range(2))
    run_predict("in/0.png", model="noi")
    snapshots = []
    replace_path = Path.replace

    def take_snapshot():
        """Copy the directory: a kill at this moment leaves the same files."""
        snapshots.append(shutil.copytree("out", f"snapshot{len(snapshots)}"))

    def replace_with_snapshot(path, target):
        if not is_after_rename:
            take_snapshot()
        replace_path(path, target)
        if is_after_rename:
            take_snapshot()

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_with_snapshot)
        expected_rows = run_predict("in", *options)
    assert len(snapshots) > 10
    for snapshot in snapshots:
        done_names = {
            row["name"] for row in read_results(Path(snapshot)).rows if row["model"] == "cfa"
        }
        predicted_names.clear()
        rows = run_predict("in", directory=snapshot)
        assert [row["score"] for row in rows.values()] == [
            row["score"] for row in expected_rows.values()
        ]
        assert done_names.isdisjoint(predicted_names)
        assert_consistent(snapshot)


@pytest.mark.parametrize("successful_write_count", [0, 2, 5, 14, 20])
def test_rerun_recovers_from_full_disk(
    successful_write_count, monkeypatch, predicted_names, capsys
):
    save_images(range(3))
    write_counter = itertools.count()

    def flush_file(descriptor):
        if next(write_counter) >= successful_write_count:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", flush_file)
        run_predict("in", expected_exit_code=2)
    assert "No space left on device; completed results are kept" in capsys.readouterr().err
    done_names = read_rows().keys() if Path("out/results.jsonl").exists() else set()
    assert bool(done_names) == (successful_write_count >= 14)
    predicted_names.clear()
    assert len(run_predict("in")) == 3
    assert done_names.isdisjoint(predicted_names)
    assert_consistent("out")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("signal_number", "expected_exit_code"),
    [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 128 + signal.SIGTERM)],
)
def test_rerun_continues_after_signal(signal_number, expected_exit_code, predicted_names):
    save_images(range(20))
    jsonl_path = Path("out/results.jsonl")
    command = [sys.executable, "-m", "forgeloc", "predict", "in", "--model", "cfa", "--out", "out"]
    with subprocess.Popen(command) as process:
        deadline = time.monotonic() + SUBPROCESS_TIMEOUT_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            if jsonl_path.exists() and jsonl_path.read_bytes().count(b"\n") >= 5:
                break
            time.sleep(0.005)
        process.send_signal(signal_number)
        assert process.wait(SUBPROCESS_TIMEOUT_SECONDS) == expected_exit_code
    done_names = read_rows().keys()
    assert "0.png" in Path("out/report.html").read_text()
    if signal_number == signal.SIGTERM:
        assert_consistent("out")
    assert len(run_predict("in")) == 20
    assert done_names.isdisjoint(predicted_names)
    assert_consistent("out")
