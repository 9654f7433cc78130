import os
from pathlib import Path

from forgeloc.prediction.inputs import collect_inputs
from helpers import make_image, save_image
from predict_helpers import run_predict


def test_collect_inputs_decides_by_content(tmp_path):
    for name in ("a.HIF", "b.jpg_large", "c", "d.txt", ".e.jpg", ".cache/f.jpg"):
        save_image(tmp_path / "in" / name, make_image(0), format="JPEG")
    (tmp_path / "in/notes").write_text("BMW, rear bumper, left side")
    os.mkfifo(tmp_path / "in/pipe")
    images = collect_inputs([tmp_path / "in"], None)
    examined_names = [str(image.name) for image in images if not image.error]
    assert examined_names == ["a.HIF", "b.jpg_large", "c", "d.txt"]
    skipped_names = {str(image.name) for image in images if image.is_skipped and image.error}
    assert skipped_names == {".e.jpg", ".cache/f.jpg", "notes", "pipe"}


def test_collect_inputs_examines_hidden_file_if_named(tmp_path):
    path = save_image(tmp_path / "in/.a.png", make_image(0))
    (image,) = collect_inputs([path.parent, path], None)
    assert (image.path, image.error) == (path, None)


def test_predict_writes_utf_8_for_latin_1_file_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_image(os.fsdecode(b"in/caf\xe9.png"), make_image(0))
    Path(os.fsdecode(b"in/caf\xe8.pdf")).write_bytes(b"%PDF-1.7")
    run_predict("in", "--model", "cfa")
    for name in ("results.csv", "results.jsonl", "report.html"):
        text = Path("out", name).read_text(encoding="utf-8")
        assert "caf%E9.png" in text
        assert "caf%E8.pdf" in text
