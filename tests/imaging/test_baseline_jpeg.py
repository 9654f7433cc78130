import numpy as np
import pytest
from PIL import ExifTags, Image

from forgeloc.errors import FileError
from forgeloc.imaging import baseline_jpeg
from forgeloc.imaging.baseline_jpeg import read_image_with_opencv
from forgeloc.imaging.io import read_image
from helpers import make_image, save_image

IMAGE = Image.fromarray(make_image(0, 61, 83))


def make_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


@pytest.mark.parametrize(
    "options",
    [
        {"subsampling": 0},
        {"subsampling": 1},
        {"subsampling": 2, "quality": 30},
        {"keep_rgb": True},
        {"exif": make_exif(1)},
    ],
)
def test_opencv_reader_matches_pillow_on_baseline_jpeg(tmp_path, monkeypatch, options):
    path = save_image(tmp_path / "a.jpg", IMAGE, **options)
    monkeypatch.delattr(baseline_jpeg, "read_image")
    assert np.array_equal(read_image_with_opencv(path), read_image(path))


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("L", {}),
        ("CMYK", {}),
        ("RGB", {"progressive": True}),
        ("RGB", {"exif": make_exif(6)}),
        ("RGB", {"xmp": b'<x tiff:Orientation="3"/>'}),
        ("RGB", {"format": "PNG"}),
    ],
)
def test_opencv_reader_matches_pillow_on_other_files(tmp_path, mode, options):
    path = save_image(tmp_path / "a.jpg", IMAGE.convert(mode), **options)
    assert np.array_equal(read_image_with_opencv(path), read_image(path))


@pytest.mark.parametrize("end_marker", [b"", b"\xff\xd9"])
def test_opencv_reader_rejects_truncated_jpeg(tmp_path, end_marker):
    path = save_image(tmp_path / "a.jpg", IMAGE, quality=95)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2] + end_marker)
    with pytest.raises(FileError, match="truncated"):
        read_image_with_opencv(path)
