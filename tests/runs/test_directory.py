import json
import logging

import pytest
from filelock import FileLock

from forgeloc.errors import FileError
from forgeloc.files import write_json
from forgeloc.runs.directory import RunDirectory, find_checkpoint_run


@pytest.mark.parametrize(
    ("test_set", "attack_name", "expected"),
    [
        (None, None, "."),
        (None, "jpeg_50", "jpeg_50"),
        ("casia 1", None, "test/casia_1"),
        ("test", "jpeg_50", "test/test/jpeg_50"),
    ],
)
def test_run_directory_lists_metrics_of_each_result_directory(
    test_set, attack_name, expected, tmp_path
):
    run = RunDirectory(tmp_path)
    write_json(run.get_result_directory(test_set, attack_name) / "metrics.json", {})
    assert run.list_metrics_paths() == [tmp_path / expected / "metrics.json"]
    assert run.has_results()


def test_lock_rejects_second_process(tmp_path):
    with (
        FileLock(tmp_path / ".lock"),
        pytest.raises(FileError, match="another process"),
        RunDirectory(tmp_path).lock(),
    ):
        pass


def test_read_config_rejects_newer_format(tmp_path):
    run = RunDirectory(tmp_path)
    run.write_config({"seed": 0}, "digest")
    run.versions_path.write_text(json.dumps({"format_version": 2}))
    with pytest.raises(FileError, match="newer forgeloc"):
        run.read_config()


def test_capture_log_ends_with_block(tmp_path):
    logger = logging.getLogger("forgeloc.test")
    with RunDirectory(tmp_path).capture_log():
        logger.warning("inside")
    logger.warning("outside")
    assert (tmp_path / "run.log").read_text().split()[2:] == ["inside"]


def test_find_checkpoint_run_requires_stored_config(tmp_path):
    run = RunDirectory(tmp_path)
    assert find_checkpoint_run(run.best_checkpoint_path) is None
    run.write_config({"seed": 0}, "digest")
    assert find_checkpoint_run(run.best_checkpoint_path) == run
