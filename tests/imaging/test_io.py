import struct
import subprocess
import sys
import warnings
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image

from forgeloc.errors import FileError
from forgeloc.imaging.io import (
    EXIF_TRANSFORMS,
    MAX_PIXELS,
    Provenance,
    configure_pillow,
    find_images,
    load_image_input,
    open_image,
    read_image,
)
from helpers import SUBPROCESS_TIMEOUT_SECONDS, make_image, save_image

pillow_heif.register_heif_opener()

IMAGE = make_image(0)
PILLOW_DEFAULT_LIMIT = 89_478_485


def save_with_orientation(path, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return save_image(path, IMAGE, exif=exif)


def save_png_with_declared_size(path, width, height):
    data = bytearray(save_image(path, IMAGE).read_bytes())
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    return path


@pytest.mark.parametrize(
    ("name", "mode", "options", "tolerance"),
    [
        ("a.png", "RGB", {}, 0),
        ("Ünï 写真.PNG", "RGBA", {}, 0),
        ("a.TIF", "RGB", {"compression": "tiff_lzw"}, 0),
        ("a.tif", "CMYK", {}, 0),
        ("a.bmp", "RGB", {}, 0),
        ("a.webp", "RGB", {"lossless": True}, 0),
        ("a.heic", "RGB", {"quality": -1, "chroma": 444}, 1),
        ("a.jpg", "RGB", {"quality": 100, "subsampling": 0, "progressive": True}, 1),
        ("a.JPEG", "CMYK", {"quality": 100}, 1),
        ("png_content.jpg", "RGB", {"format": "PNG"}, 0),
    ],
)
def test_read_image_decodes_format(tmp_path, name, mode, options, tolerance):
    path = save_image(tmp_path / name, Image.fromarray(IMAGE).convert(mode), **options)
    pixels = read_image(path)
    assert pixels.dtype == np.uint8
    assert np.abs(pixels.astype(int) - IMAGE).mean() <= tolerance


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize(
    ("stored", "expected"),
    [(IMAGE[..., 0], np.dstack([IMAGE[..., 0]] * 3)), (IMAGE[..., ::-1], IMAGE)],
    ids=["grey", "bgr"],
)
def test_read_image_scales_16_bit_values(tmp_path, suffix, stored, expected):
    path = tmp_path / f"a{suffix}"
    cv2.imwrite(str(path), stored.astype(np.uint16) * 257)
    assert np.array_equal(read_image(path), expected)


def test_read_image_scales_16_bit_pgm(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 2 1 65535 \x80\x00\xff\xff")
    assert read_image(tmp_path / "a.pgm")[0, :, 0].tolist() == [128, 255]


@pytest.mark.parametrize("mode", ["L", "LA", "P", "1"])
def test_read_image_converts_mode_to_rgb(tmp_path, mode):
    image = Image.fromarray(IMAGE).convert(mode)
    assert np.array_equal(read_image(save_image(tmp_path / "a.png", image)), image.convert("RGB"))


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_open_image_names_applied_exif_transform(tmp_path, suffix, orientation):
    path = save_with_orientation(tmp_path / f"a{suffix}", orientation)
    _, transform_name = open_image(path)
    assert np.array_equal(read_image(path), EXIF_TRANSFORMS[transform_name](IMAGE))


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_read_image_rotates_clockwise_for_orientation_6(tmp_path, suffix):
    path = save_with_orientation(tmp_path / f"a{suffix}", 6)
    assert np.array_equal(read_image(path)[0, -1], IMAGE[0, 0])


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".bmp", ".webp", ".heic"])
@pytest.mark.parametrize("remaining_fraction", [0, 0.01, 0.5, 0.9])
def test_read_image_rejects_truncated_file(tmp_path, suffix, remaining_fraction):
    path = save_image(tmp_path / f"incomplete{suffix}", IMAGE)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * remaining_fraction)])
    with pytest.raises(FileError, match=path.name):
        read_image(path)


def test_read_image_rejects_truncated_jpeg_with_eoi(tmp_path):
    path = save_image(tmp_path / "a.jpg", IMAGE)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2] + b"\xff\xd9")
    with pytest.raises(FileError, match="damaged or truncated"):
        read_image(path)


def test_read_image_accepts_complete_jpeg_with_grey_rows(tmp_path):
    path = save_image(tmp_path / "a.jpg", np.vstack([IMAGE, np.full_like(IMAGE, 128)]))
    assert (read_image(path)[-1] == 128).all()


@pytest.mark.parametrize("pillow_limit", [PILLOW_DEFAULT_LIMIT, None])
@pytest.mark.parametrize("warning_action", ["ignore", "error"])
@pytest.mark.parametrize("width", [20_001, 50_000])
def test_read_image_rejects_oversized_header(
    tmp_path, monkeypatch, pillow_limit, warning_action, width
):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", pillow_limit)
    warnings.simplefilter(warning_action)
    with pytest.raises(FileError, match="200 MP"):
        read_image(save_png_with_declared_size(tmp_path / "a.png", width, 10_000))
    assert pillow_limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", [".png", ".tif", ".jpg", ".webp", ".gif"])
def test_read_image_overrides_lower_pillow_limit_temporarily(tmp_path, monkeypatch, suffix):
    path = save_image(tmp_path / f"a{suffix}", IMAGE)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert read_image(path).shape == IMAGE.shape
    assert Image.MAX_IMAGE_PIXELS == 100


@pytest.mark.filterwarnings("error")
def test_open_image_accepts_200_megapixels_with_pillow_default_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", PILLOW_DEFAULT_LIMIT)
    image, _ = open_image(save_image(tmp_path / "a.png", Image.new("1", (20_000, 10_000))))
    assert image.size == (20_000, 10_000)


def test_import_preserves_pillow_settings():
    script = """
import warnings
from PIL import Image
limit = Image.MAX_IMAGE_PIXELS
import forgeloc.imaging.io
assert Image.MAX_IMAGE_PIXELS == limit
assert Image.DecompressionBombWarning not in [entry[2] for entry in warnings.filters]
"""
    process = subprocess.run([sys.executable, "-c", script], timeout=SUBPROCESS_TIMEOUT_SECONDS)
    assert process.returncode == 0


def test_configure_pillow_sets_limit(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", PILLOW_DEFAULT_LIMIT)
    configure_pillow()
    assert Image.MAX_IMAGE_PIXELS == MAX_PIXELS


def test_find_images_skips_hidden_and_system_files(tmp_path):
    expected = [save_image(tmp_path / name, IMAGE, format="PNG") for name in ("B.JPG", "sub/a.png")]
    for name in ("._B.JPG", "__MACOSX/a.png", ".cache/a.png", "Thumbs.db"):
        save_image(tmp_path / name, IMAGE, format="PNG")
    assert find_images(tmp_path) == expected


def test_find_images_skips_symlink_cycle(tmp_path):
    path = save_image(tmp_path / "sub/a.png", IMAGE)
    (tmp_path / "sub/parent").symlink_to(tmp_path)
    assert find_images(tmp_path) == [path]


@pytest.mark.parametrize("quality", [1, 5, 15, 30, 50, 59, 75, 90, 97, 100])
def test_load_image_input_estimates_jpeg_quality(tmp_path, quality):
    image = load_image_input(save_image(tmp_path / "a.jpg", IMAGE, quality=quality))
    assert image.provenance.jpeg_quality == pytest.approx(quality, abs=1)


def test_load_image_input_returns_default_provenance_without_exif(tmp_path):
    image = load_image_input(save_image(tmp_path / "a.png", IMAGE))
    assert image.provenance == Provenance()
