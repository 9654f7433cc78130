"""Concurrent examination in `forgeloc predict`, and the rows of failed comparisons."""

import hashlib
import itertools
import shutil
import threading
from pathlib import Path

import cv2
import pytest
from PIL import ExifTags, Image

from forgeloc.prediction import workers
from helpers import SUBPROCESS_TIMEOUT_SECONDS, make_image, save_image
from predict_helpers import assert_consistent, run_predict, save_images

pytestmark = pytest.mark.usefixtures("use_temporary_directory")


def test_examine_in_threads_yields_in_input_order_if_second_finishes_first(monkeypatch):
    second_is_done = threading.Event()

    def examine_index(index, settings):
        if index == 0:
            assert second_is_done.wait(SUBPROCESS_TIMEOUT_SECONDS)
        second_is_done.set()
        return index

    monkeypatch.setattr(workers, "examine_image", examine_index)
    assert list(workers.examine_in_threads(range(20), None, 2)) == list(range(20))


def test_examine_in_threads_reads_bounded_number_of_inputs(monkeypatch):
    monkeypatch.setattr(workers, "examine_image", lambda index, settings: index)
    indices = itertools.count()
    examinations = workers.examine_in_threads(indices, None, 2)
    assert list(itertools.islice(examinations, 3)) == [0, 1, 2]
    examinations.close()
    assert next(indices) <= 3 + 8


def test_predict_writes_same_rows_for_any_worker_count(predicted_names):
    save_images(range(4))
    shutil.copy("in/0.png", "in/0_copy.png")
    thread_count = cv2.getNumThreads()
    serial_rows, concurrent_rows = (
        [
            row | {"examined_at": None}
            for row in run_predict("in", "--workers", count, directory=f"out{count}").values()
        ]
        for count in (1, 3)
    )
    assert concurrent_rows == serial_rows
    assert len(predicted_names) == 2 * 4
    assert cv2.getNumThreads() == thread_count
    assert_consistent("out3")


@pytest.mark.parametrize("count", ["0", "-1", "two"])
def test_predict_rejects_invalid_worker_count(count, capsys):
    with pytest.raises(SystemExit):
        run_predict("in", "--workers", count)
    assert "expected a positive integer" in capsys.readouterr().err


@pytest.mark.parametrize("fault", ["unreadable", "unrelated", "ambiguous"])
def test_predict_keeps_provenance_if_reference_fails(fault):
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = "Adobe Photoshop 25.0"
    path = save_image("in/x.jpg", make_image(0, 160, 200), exif=exif)
    reference_path = save_image("originals/a/x.png", make_image(1, 160, 200))
    if fault == "unreadable":
        reference_path.write_bytes(reference_path.read_bytes()[:200])
    elif fault == "ambiguous":
        save_image("originals/b/x.png", make_image(2))
    arguments = ["in", "--reference", "originals"]

    for _ in range(2):  # A rerun neither duplicates the row nor counts it as done.
        (row,) = run_predict(*arguments, model="pixel_diff", expected_exit_code=1).values()
        assert (row["status"], row["verdict"], row["map"]) == ("error", None, None)
        assert (row["width"], row["software"]) == (200, "Adobe Photoshop 25.0")
        assert row["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
        assert "Photoshop" in str(row["provenance"]["findings"])
        assert "Photoshop" in Path("out/report.html").read_text()

    shutil.rmtree("originals")
    save_image("originals/x.png", make_image(0, 160, 200))
    (row,) = run_predict(*arguments, model="pixel_diff").values()
    assert (row["status"], row["note"]) == ("ok", None)
    assert_consistent("out")
