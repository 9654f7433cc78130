"""Reruns of `forgeloc predict`: what they skip, add, replace and preserve."""

import json
import os
import shutil
import tracemalloc
from pathlib import Path

import pytest
from PIL import Image

from forgeloc.prediction import output_directory, result_store
from forgeloc.prediction.database import DATABASE_FILE_NAME
from forgeloc.prediction.duplicates import MAX_LINK_COUNT, ImageHashes, find_duplicates
from forgeloc.prediction.output_directory import open_output_directory
from forgeloc.prediction.result_store import Record
from forgeloc.prediction.results import create_row, read_results
from helpers import (
    make_image,
    read_directory_contents,
    save_image,
)
from predict_helpers import (
    SUMMARY_NAMES,
    assert_consistent,
    list_files,
    read_rows,
    run_predict,
    save_images,
)

STORED = Path(__file__).parents[1] / "stored"


pytestmark = pytest.mark.usefixtures("use_temporary_directory")


def test_rerun_reads_only_new_files(predicted_names, monkeypatch):
    save_images(range(3))
    first_rows = run_predict("in")
    save_images([3])
    hashed_paths = []
    compute_sha256 = result_store.compute_sha256

    def record_call(path):
        hashed_paths.append(path)
        return compute_sha256(path)

    monkeypatch.setattr(result_store, "compute_sha256", record_call)
    rows = run_predict("in")
    assert sorted(predicted_names) == ["0.png", "1.png", "2.png", "3.png"]
    assert hashed_paths == [Path("in/3.png")]
    assert rows == first_rows | {"3.png": rows["3.png"]}
    assert all(name in Path("out/report.html").read_text() for name in rows)
    assert_consistent("out")


def test_rerun_keeps_results_of_other_inputs():
    save_images([0])
    first_rows = run_predict("in")
    Path("x.pdf").write_bytes(b"%PDF-1.7")
    rows = run_predict("x.pdf", expected_exit_code=1)
    assert rows == first_rows | {"x.pdf": rows["x.pdf"]}
    assert run_predict("in") == rows  # An earlier run's failure does not set the exit code.


def test_rerun_recognizes_inputs_by_other_path_and_after_move(predicted_names):
    save_image("case/in/a.png", make_image(0))
    rows = run_predict("case/in", directory="case/out")
    assert run_predict(Path("case/in/a.png").resolve(), directory="case/out") == rows
    shutil.move(shutil.copytree("case", "copy"), "moved")
    assert run_predict("moved/in", directory="moved/out") == rows
    assert run_predict("moved/in", directory=shutil.move("moved/out", "elsewhere")) == rows
    assert predicted_names == ["a.png"]


def test_rerun_keeps_result_of_previous_content():
    path = save_image("a.bmp", make_image(0))
    first_row, status = run_predict(path)["a.bmp"], path.stat()
    save_image(path, make_image(1))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    rows = run_predict(path)
    assert rows["a.bmp"] == first_row
    assert rows["a~2.bmp"]["sha256"] != first_row["sha256"]
    assert "other content when it was examined as a.bmp" in rows["a~2.bmp"]["note"]
    assert_consistent("out")


def test_rerun_replaces_result_of_other_model():
    save_images(range(2))
    run_predict("in")
    rows = run_predict("in/0.png", model="noi")
    assert {name: row["model"] for name, row in rows.items()} == {"0.png": "noi", "1.png": "cfa"}
    models = read_results(Path("out")).models
    assert [models[row["model_id"]]["name"] for row in rows.values()] == ["cfa", "noi"]
    assert_consistent("out")


def test_rerun_recomputes_for_changed_reference_or_option(predicted_names):
    save_image("a.png", make_image(0, 160, 200))
    arguments = ["a.png", "--reference", "original.jpg"]
    for quality, options, expected_count in [
        (90, [], 1),
        (90, [], 1),
        (80, [], 2),
        (80, ["--gps"], 3),
    ]:
        save_image("original.jpg", make_image(0, 160, 200), quality=quality)
        assert list(run_predict(*arguments, *options, model="pixel_diff")) == ["a.png"]
        assert len(predicted_names) == expected_count


def test_blind_rerun_keeps_comparison_with_original():
    for path in ("in/a.png", "originals/a.png"):
        save_image(path, make_image(0, 160, 200))
    rows = run_predict("in", "--reference", "originals", model="pixel_diff")
    assert run_predict("in") == rows


def test_reference_rerun_notes_missing_original_of_reused_row(predicted_names):
    save_image("in/a.png", make_image(0, 160, 200))
    save_image("originals/b.png", make_image(1, 160, 200))
    run_predict("in", model="fusion")
    rows = run_predict("in", "--reference", "originals", model="pixel_diff")
    assert rows["a.png"]["note"].startswith("no original")
    assert len(predicted_names) == 1


def test_report_shows_file_name_of_numbered_row():
    for index, directory in enumerate(("first", "second")):
        run_predict(str(save_image(f"{directory}/a.png", make_image(index))))
    report = Path("out/report.html").read_text()
    assert report.count("<b>File name:</b> <bdi>a.png</bdi>") == 1


def test_rerun_replaces_failure_but_not_result():
    path = Path("a.png")
    path.write_bytes(b"incomplete upload")
    run_predict(path, expected_exit_code=1)
    assert list(run_predict(path, expected_exit_code=1)) == ["a.png"]
    rows = run_predict(save_image(path, make_image(0)))
    assert [row["status"] for row in rows.values()] == ["ok"]
    path.write_bytes(b"damaged")
    assert run_predict(path, expected_exit_code=1)["a.png"] == rows["a.png"]
    assert run_predict(save_image(path, make_image(0))) == rows


def test_rerun_restores_deleted_files():
    save_images([0])
    run_predict("in")
    for name in ("maps/0.png.png", *SUMMARY_NAMES):
        Path("out", name).unlink()
    assert list(run_predict("in")) == ["0.png"]
    assert_consistent("out")


def test_rerun_links_duplicates_across_runs(predicted_names):
    image = make_image(0, 240, 320)
    run_predict(save_image("a.png", image), save_image("other.png", make_image(1, 240, 320)))
    resized_path = save_image("b.jpg", Image.fromarray(image).resize((240, 180)), quality=80)
    rows = run_predict(shutil.copy("a.png", "copy.png"), resized_path)
    assert {name: (row["identical_to"], row["similar_to"]) for name, row in rows.items()} == {
        "a.png": (["copy.png"], ["b.jpg"]),
        "other.png": ([], []),
        "copy.png": (["a.png"], ["b.jpg"]),
        "b.jpg": ([], ["a.png", "copy.png"]),
    }
    assert sorted(predicted_names) == ["a.png", "b.jpg", "other.png"]
    assert (rows["copy.png"]["path"], rows["copy.png"]["map"]) == ("copy.png", "maps/copy.png.png")
    assert_consistent("out")


def test_find_duplicates_limits_link_count():
    links = find_duplicates([ImageHashes(str(index), "digest", b"") for index in range(50)])
    assert [len(columns["identical_to"]) for columns in links.values()] == [MAX_LINK_COUNT] * 50


def test_overwrite_deletes_only_previous_outputs():
    save_image("first/secret/a.png", make_image(0))
    run_predict("first")
    Path("out/notes.txt").write_text("user data")
    assert list(run_predict(save_image("b.png", make_image(1)), "--overwrite")) == ["b.png"]
    assert not list(Path("out").rglob("secret"))
    assert not any(b"secret" in data for data in read_directory_contents(Path("out")).values())
    assert Path("out/notes.txt").read_text() == "user data"


@pytest.mark.parametrize(("options", "model"), [([], "noi"), (["--overwrite"], "cfa")])
def test_rerun_preserves_edited_files(options, model, caplog):
    save_images([0])
    run_predict("in")
    names = ["masks/0.png.png", *SUMMARY_NAMES]
    for name in names:
        Path("out", name).write_text(f"edited {name}")
    assert list(run_predict("in", *options, model=model)) == ["0.png"]
    assert "Moved 5 edited" in caplog.text
    Path("out/results.csv").write_text("edited again")
    run_predict("in", "--overwrite")
    assert {
        name: Path("out/preserved", name).read_text() for name in list_files("out/preserved")
    } == {
        "results~2.csv": "edited again",
        **{name: f"edited {name}" for name in names},
    }


def test_rerun_leaves_edited_image_of_current_result():
    save_images([0])
    run_predict("in")
    Path("out/masks/0.png.png").write_text("edited")
    run_predict("in", shutil.copy("in/0.png", "copy.png"))
    assert Path("out/masks/0.png.png").read_text() == "edited"
    assert Image.open("out/masks/copy.png.png").size == (96, 64)


@pytest.mark.parametrize("name", SUMMARY_NAMES)
def test_predict_refuses_directory_with_foreign_table(name):
    save_images([0])
    Path("in", name).write_text("user data\n")
    contents = read_directory_contents(Path("in"))
    run_predict("in", directory="in", expected_exit_code=2)
    assert read_directory_contents(Path("in")) == contents


def test_predict_refuses_newer_format_version(capsys):
    save_images([0])
    run_predict("in")
    Path("out/.forgeloc_outputs").write_text('{"format_version": 3}\n')
    contents = read_directory_contents(Path("out"))
    run_predict("in", "--overwrite", expected_exit_code=2)
    assert "newer forgeloc" in capsys.readouterr().err
    assert read_directory_contents(Path("out")) == contents


def test_predict_refuses_second_writer(capsys):
    save_images(range(2))
    rows = run_predict("in/0.png")
    with open_output_directory(Path("out")):
        run_predict("in", "--overwrite", expected_exit_code=2)
    assert "another forgeloc predict" in capsys.readouterr().err
    assert read_rows() == rows


def test_predict_rebuilds_damaged_database_after_its_deletion(capsys):
    save_images(range(2))
    rows = run_predict("in/0.png")
    Path("out", DATABASE_FILE_NAME).write_bytes(b"damaged" * 1000)
    run_predict("in/1.png", expected_exit_code=2)
    assert "delete this file" in capsys.readouterr().err
    Path("out", DATABASE_FILE_NAME).unlink()
    assert run_predict("in/1.png")["0.png"] == rows["0.png"]


@pytest.mark.parametrize("name", ["results_v1", "predictions_v1"])
def test_rerun_extends_version_1_directory(name):
    shutil.copytree(STORED / name, "out")
    stored_contents = read_directory_contents(Path("out"))
    stored_rows = list(map(json.loads, Path("out/results.jsonl").read_text().splitlines()))
    copied_path = shutil.copy(STORED / stored_rows[0]["path"], "copy.png")
    *imported_rows, new_row = run_predict(copied_path).values()
    for row, stored_row in zip(imported_rows, stored_rows, strict=True):
        assert row.items() >= stored_row.items()
    assert new_row["identical_to"] == [imported_rows[0]["name"]]
    del stored_contents[Path("out/.forgeloc_outputs")]
    assert set(stored_contents.values()) <= set(read_directory_contents(Path("out")).values())
    shutil.rmtree("out/preserved")
    assert_consistent("out")


def test_rerun_replaces_version_1_row_and_preserves_its_files():
    shutil.copytree(STORED / "results_v1", "out")
    Path("out/masks/2.png.png").write_text("edited")
    (row,) = run_predict(STORED / "data/2.png").values()
    assert row["format_version"] == 2
    assert Path("out/preserved/masks/2.png.png").read_text() == "edited"


def test_overwrite_ignores_index_entries_outside_output_directory():
    shutil.copytree(STORED / "results_v1", "out")
    path = save_image("a.png", make_image(0))
    jsonl_path = Path("out/results.jsonl")
    jsonl_path.write_text(jsonl_path.read_text().replace("masks/2.png.png", "../a.png"))
    run_predict(save_image("b.png", make_image(1)), "--overwrite")
    assert path.exists()


def test_read_results_drops_superseded_and_incomplete_lines():
    save_images([0])
    (row,) = run_predict("in").values()
    with Path("out/results.jsonl").open("a") as file:
        file.write(json.dumps(row | {"score": 0.25}) + '\n{"path": "in/1')
    assert list(read_results(Path("out")).rows) == [row | {"score": 0.25}]


def test_export_streams_rows(monkeypatch):
    def write_row_count(path, rows, *_):
        path.write_text(str(sum(1 for _ in rows)))

    monkeypatch.setattr(output_directory, "write_report", write_row_count)
    row_count, row_bytes = 200, 50_000
    with open_output_directory(Path("out")) as output:
        output.prepare_run({}, overwrite=False)
        for index in range(row_count):
            row = create_row(
                name=str(index), status="skipped", path="x" * row_bytes, error="hidden"
            )
            output.store.insert_record(Record(row))
        tracemalloc.start()
        try:
            output.export_results()
            _, peak_bytes = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert peak_bytes < row_count * row_bytes / 4
    assert Path("out/report.html").read_text() == str(row_count)
