"""`forgeloc predict`: its inputs, its results and its handling of the output directory."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image
from skimage import data

from forgeloc import Detector
from forgeloc.cli import main
from forgeloc.inference.registry import DEFAULT_MODEL
from forgeloc.prediction.results import COLUMNS
from helpers import (
    SUBPROCESS_TIMEOUT_SECONDS,
    make_forgery,
    make_image,
    make_mask,
    read_csv_rows,
    read_directory_contents,
    save_image,
)


def run_predict(*arguments, output_directory="out", expected_exit_code=0):
    """Run the command and return the rows of `results.jsonl` by path."""
    exit_code = main(["predict", *map(str, arguments), "--out", str(output_directory)])
    assert exit_code == expected_exit_code
    if exit_code == 2:
        return {}
    lines = Path(output_directory, "results.jsonl").read_text().splitlines()
    return {row["path"]: row for row in map(json.loads, lines)}


def read_output_image(row, key, output_directory="out"):
    return np.asarray(Image.open(Path(output_directory, row[key])))


def make_exif(**values_by_tag):
    exif = Image.Exif()
    exif.update({ExifTags.Base[tag]: value for tag, value in values_by_tag.items()})
    return exif.tobytes()


def make_splice():
    """Return a real image with a disc from another one, and the ground-truth mask."""
    image = data.coffee().copy()
    rows, columns = np.ogrid[:400, :600]
    mask = (rows - 290) ** 2 + (columns - 110) ** 2 < 70**2
    image[mask] = np.pad(data.chelsea(), [(100, 0), (0, 149), (0, 0)])[mask]
    return image, mask


pytestmark = pytest.mark.usefixtures("use_temporary_directory")


@pytest.fixture(scope="module")
def splice_result(tmp_path_factory):
    """The default model's row for `make_splice`, and its output directory."""
    directory = tmp_path_factory.mktemp("splice")
    path = save_image(directory / "a.png", make_splice()[0])
    (row,) = run_predict(path, output_directory=directory / "out").values()
    return row, directory / "out"


def test_predict_localizes_splice_with_default_model(splice_result):
    row, output_directory = splice_result
    mask = read_output_image(row, "mask", output_directory) > 0
    _, ground_truth = make_splice()
    assert (row["verdict"], row["unreliable"]) == ("forged", None)
    assert 2 * (mask & ground_truth).sum() / (mask.sum() + ground_truth.sum()) > 0.8


def test_predict_matches_python_api(splice_result):
    row, output_directory = splice_result
    prediction = Detector.load().predict(row["path"])
    assert np.array_equal(read_output_image(row, "map", output_directory), prediction.map)
    assert row.items() >= prediction.to_dict().items()


def test_predict_reports_forged_fraction_of_mask(splice_result):
    row, output_directory = splice_result
    assert row["forged_fraction"] == (read_output_image(row, "mask", output_directory) > 0).mean()


def test_predict_reports_sha256_of_input(splice_result):
    row, _ = splice_result
    assert row["sha256"] == hashlib.sha256(Path(row["path"]).read_bytes()).hexdigest()


def test_predict_writes_same_columns_to_csv_and_jsonl(splice_result):
    row, output_directory = splice_result
    (csv_row,) = read_csv_rows(output_directory / "results.csv")
    assert list(csv_row) == list(row)[: len(COLUMNS)]
    assert json.loads(csv_row["regions"]) == row["regions"]


@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (2, 3000), (1300, 33)])
def test_predict_handles_tiny_image(shape):
    (row,) = run_predict(save_image("a.png", make_image(0, *shape))).values()
    assert read_output_image(row, "map").shape == shape
    assert "tiny" in row["unreliable"]


def test_predict_writes_map_in_displayed_orientation():
    path = save_image("a.jpg", make_image(0, 160, 240), exif=make_exif(Orientation=6))
    (row,) = run_predict(path, "--model", "cfa").values()
    assert read_output_image(row, "map").shape == (240, 160)


def test_predict_reports_low_jpeg_quality():
    (row,) = run_predict(save_image("a.jpg", make_image(0), quality=30)).values()
    assert row["jpeg_quality"] == 30
    assert "compressed" in row["unreliable"]


def test_predict_escapes_spreadsheet_formula_in_csv_only():
    path = save_image("a.jpg", make_image(0), exif=make_exif(Software="=Edit"))
    (row,) = run_predict(path, "--model", "cfa").values()
    assert row["software"] == "=Edit"
    assert read_csv_rows("out/results.csv")[0]["software"] == "'=Edit"


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "heic", "avif"])
@pytest.mark.parametrize(
    ("camera_tags", "expected_camera"), [({}, "Acme"), ({"Model": "X1"}, "Acme X1")]
)
def test_predict_reports_exif_tags(suffix, camera_tags, expected_camera):
    pillow_heif.register_heif_opener()
    exif = make_exif(Make="Acme", Software="An editor 7.0", **camera_tags)
    (row,) = run_predict(
        save_image(f"a.{suffix}", make_image(0), exif=exif), "--model", "cfa"
    ).values()
    assert (row["camera"], row["software"]) == (expected_camera, "An editor 7.0")


@pytest.mark.parametrize("suffix", ["png", "webp", "jpg"])
def test_predict_ignores_malformed_exif(suffix):
    path = save_image(f"a.{suffix}", make_image(0), exif=b"Exif\0\0nonsense")
    (row,) = run_predict(path, "--model", "cfa").values()
    assert row["status"] == "ok"


def test_predict_assigns_unique_output_names():
    names = ["a/x.jpg", "b/x.jpg", "a/x.png", "a/X.PNG", "c/a/x.jpg", f"a/{'n' * 250}\r.png"]
    for index, name in enumerate([*names, os.fsdecode(b"a/\xff.png")]):
        save_image(name, make_image(index, 20 + index, 30))
    rows = run_predict("a", "b/x.jpg", "c/a", "a/x.jpg", "--model", "cfa")
    assert len(rows) == 7
    csv_paths = [row["path"] for row in read_csv_rows("out/results.csv")]
    assert {names[-1], "a/%FF.png"} <= set(csv_paths)
    assert len({row["map"].casefold() for row in rows.values()}) == 7
    for path, row in rows.items():
        assert Image.open(Path("out", row["map"])).size == Image.open(path).size


def test_predict_continues_after_unreadable_files(caplog):
    jpeg_bytes = save_image("in/valid.jpg", make_image(0)).read_bytes()
    Path("in/truncated.jpg").write_bytes(jpeg_bytes[: len(jpeg_bytes) // 2])
    Path("in/empty.png").touch()
    Path("in/dangling.png").symlink_to("nonexistent")
    Path("in/raw.cr2").touch()
    os.mkfifo("in/pipe.png")
    with caplog.at_level("INFO"):
        rows = run_predict("in", "missing.jpg", expected_exit_code=1)
    assert [path for path, row in rows.items() if row["status"] == "ok"] == ["in/valid.jpg"]
    assert len(rows) == 7
    assert all(row["error"] for path, row in rows.items() if path != "in/valid.jpg")
    for expected_text in ("truncated.jpg", "missing.jpg"):
        assert expected_text in caplog.text


@pytest.mark.parametrize("output_directory", ["in", "in/results"])
def test_rerun_separates_outputs_from_inputs(output_directory):
    save_image("in/a.png", make_image(0))
    save_image("in/maps/user.png", make_image(1))
    input_contents = read_directory_contents(Path("in"))
    first_rows = run_predict("in", output_directory=output_directory)
    assert run_predict("in", output_directory=output_directory) == first_rows
    assert run_predict("in", output_directory="separate").keys() == first_rows.keys()
    globbed_rows = run_predict(*Path("in").iterdir(), output_directory="globbed")
    assert globbed_rows.keys() == first_rows.keys()
    assert read_directory_contents(Path("in")).items() >= input_contents.items()


def test_predict_does_not_overwrite_user_file():
    save_image("in/a.png", make_image(0))
    save_image("in/masks/a.png.png", make_mask())
    input_contents = read_directory_contents(Path("in"))
    rows = run_predict("in", "--model", "cfa", output_directory="in")
    assert rows["in/a.png"]["mask"] == "masks/a~2.png.png"
    assert read_directory_contents(Path("in")).items() >= input_contents.items()


def test_predict_lists_skipped_files_with_cause():
    save_image("in/a.png", make_image(0))
    shutil.copy("in/a.png", "in/.hidden.png")
    Path("in/invoice.pdf").write_bytes(b"%PDF-1.7")
    run_predict("in", "--model", "cfa")
    skipped_rows = [row for row in read_csv_rows("out/results.csv") if row["status"] == "skipped"]
    assert sorted(row["name"] for row in skipped_rows) == [".hidden.png", "invoice.pdf"]
    for row in skipped_rows:
        assert row["error"]
        assert row["name"] in Path("out/report.html").read_text()


def test_predict_prints_json_rows_of_its_inputs_without_progress_bar(capsys):
    paths = [save_image(f"{seed}.png", make_image(seed)) for seed in range(3)]
    run_predict(*paths[:2], "--model", "cfa")
    rows = run_predict(*paths[1:], "--model", "cfa", "--json")
    output = capsys.readouterr()
    assert list(map(json.loads, output.out.splitlines())) == [rows["1.png"], rows["2.png"]]
    assert "\r" not in output.err


def test_predict_does_not_pair_image_with_itself():
    original = make_image(0, 160, 200)
    save_image("case/1.png", original)
    save_image("case/1.tif", make_forgery(original, make_mask(160, 200)))
    (row,) = run_predict("case/1.tif", "--reference", "case").values()
    assert (row["verdict"], row["reference"]) == ("forged", "1.png")


def test_predict_pairs_references_by_name():
    for seed, name in enumerate(["a/x", "b/x", "y", "unrelated"]):
        save_image(f"in/{name}.png", make_forgery(make_image(seed, 160, 200), make_mask(160, 200)))
    for seed, name in [(0, "a/x"), (1, "b/x"), (9, "unrelated")]:
        save_image(f"in/originals/{name}.jpg", make_image(seed, 160, 200), quality=90)
    rows = run_predict(
        "in", "--model", "aismsnet", "--reference", "in/originals", expected_exit_code=1
    )
    assert len(rows) == 4
    for name in ("in/a/x.png", "in/b/x.png"):
        assert rows[name]["forged_fraction"] == pytest.approx(make_mask().mean(), abs=0.01)
        assert (rows[name]["model"], rows[name]["note"]) == ("aismsnet_dense", None)
    reference_bytes = Path("in/originals/a/x.jpg").read_bytes()
    assert rows["in/a/x.png"]["reference_sha256"] == hashlib.sha256(reference_bytes).hexdigest()
    assert (rows["in/y.png"]["status"], rows["in/y.png"]["model"]) == ("ok", DEFAULT_MODEL)
    assert "no original" in rows["in/y.png"]["note"]
    assert "another scene" in rows["in/unrelated.png"]["error"]


def test_predict_reports_ambiguous_reference():
    for name in ("x.png", "originals/a/x.png", "originals/b/x.png"):
        save_image(name, make_image(0))
    (row,) = run_predict("x.png", "--reference", "originals", expected_exit_code=1).values()
    assert row["error"] == "ambiguous reference: both a/x.png and b/x.png match"


@pytest.mark.parametrize(
    "arguments",
    [
        ["nonexistent"],
        ["empty"],
        ["a.png", "--model", "nonexistent"],
        ["a.png", "--model", "a.png"],
        ["a.png", "--model", "aismsnet"],
        ["a.png", "--model", "scout", "--reference", "a.png"],
        ["a.png", "--reference", "nonexistent"],
    ],
)
def test_predict_writes_nothing_for_invalid_arguments(arguments):
    save_image("a.png", make_image(0))
    Path("empty").mkdir()
    run_predict(*arguments, expected_exit_code=2)
    assert not Path("out").exists()


def test_predict_does_not_import_torch_for_shipped_models():
    save_image("a.png", make_image(0))
    script = (
        "import sys; from forgeloc.cli import main;"
        "arguments = ['predict', 'a.png', '--out', 'out'];"
        "assert main(arguments) == main([*arguments, '--reference', 'a.png']) == 0;"
        "assert 'torch' not in sys.modules"
    )
    process = subprocess.run([sys.executable, "-c", script], timeout=SUBPROCESS_TIMEOUT_SECONDS)
    assert process.returncode == 0
