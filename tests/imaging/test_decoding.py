import io
import struct
import sys

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import ExifTags, Image, ImageFile, PngImagePlugin

from forgeloc.errors import FileError
from forgeloc.imaging.io import load_image_input
from helpers import make_image

pillow_heif.register_heif_opener()

IMAGE = make_image(0, 128, 192)
GREY = IMAGE[..., 0]
JPEG_OPTIONS = [
    {},
    {"progressive": True},
    {"restart_marker_rows": 1},
    {"format": "MPO", "save_all": True, "append_images": [Image.new("RGB", (8, 8))]},
]


def encode_file(format="JPEG", **options):
    buffer = io.BytesIO()
    Image.fromarray(IMAGE).save(buffer, format, **options)
    return buffer.getvalue()


def encode_tiff(samples, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, samples, **options)
    return buffer.getvalue()


def encode_dng():
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as writer:
        tags = [(50706, "B", 4, (1, 4, 0, 0)), (274, "H", 1, 6), (272, "s", 0, "Model 1")]
        writer.write(IMAGE[::8, ::8], photometric="rgb", subfiletype=1, subifds=1, extratags=tags)
        pattern = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2))]
        writer.write(GREY.astype(np.uint16) * 16, photometric="cfa", extratags=pattern)
    return buffer.getvalue()


def decode_pixels(data):
    return load_image_input(data).pixels


@pytest.mark.parametrize("options", JPEG_OPTIONS)
@pytest.mark.parametrize("tail", [b"", b"\xff\xd9", bytes(50_000)], ids=["none", "eoi", "zeros"])
def test_decode_rejects_truncated_jpeg(options, tail):
    data = encode_file(quality=90, **options)
    end = data.index(b"\xff\xd9")
    marker_offsets = [data.rindex(b"\xff\xda", 0, end), max(0, data.find(b"\xff\xd3"))]
    for size in [*range(100, end - 300, end // 23), *marker_offsets]:
        with pytest.raises(FileError):
            decode_pixels(data[:size] + tail)


@pytest.mark.parametrize("options", JPEG_OPTIONS[:3])
@pytest.mark.parametrize("trailer_size", [0, 8, 5000])
def test_decode_accepts_jpeg_with_trailer_for_end_marker(options, trailer_size):
    data = encode_file(**options)
    trailer = np.random.default_rng(0).bytes(trailer_size)
    assert np.array_equal(decode_pixels(data[:-2] + trailer), Image.open(io.BytesIO(data)))


@pytest.mark.parametrize("is_zero_filled", [False, True])
def test_decode_rejects_truncated_tiled_heic(monkeypatch, is_zero_filled):
    monkeypatch.setattr(pillow_heif.options, "GRID_TILE_SIZE", 64, raising=False)
    data = encode_file("HEIF", quality=90)
    assert decode_pixels(data).shape == IMAGE.shape
    truncated = data[: len(data) * 3 // 4]
    with pytest.raises(FileError, match="truncated"):
        decode_pixels(truncated.ljust(len(data), b"\0") if is_zero_filled else truncated)


@pytest.mark.parametrize("format", ["PNG", "GIF", "AVIF", "BMP", "PPM", "WEBP", "TIFF"])
def test_decode_rejects_truncated_file_despite_pillow_setting(monkeypatch, format):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    data = encode_file(format)
    assert decode_pixels(data).shape == IMAGE.shape
    with pytest.raises(FileError, match="truncated"):
        decode_pixels(data[: len(data) * 9 // 10])
    assert ImageFile.LOAD_TRUNCATED_IMAGES


def test_decode_accepts_png_with_large_metadata():
    info = PngImagePlugin.PngInfo()
    info.add_itxt("XML:com.adobe.xmp", "x" * 3_000_000, zip=True)
    info.add_text("Comment", "x" * 3_000_000, zip=True)
    info.add_text("Software", "Editor")
    image = load_image_input(encode_file("PNG", pnginfo=info, icc_profile=bytes(3_000_000)))
    assert np.array_equal(image.pixels, IMAGE)
    assert image.provenance.software == "Editor"


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(("tag", "tag_type"), [(282, 2), (282, 7), (305, 3), (34665, 2)])
def test_decode_applies_orientation_with_mistyped_tag(format, tag, tag_type):
    entries = struct.pack("<HHIIHHI4s", 274, 3, 1, 6, tag, tag_type, 2, b"7")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    expected = np.rot90(decode_pixels(encode_file(format)), -1)
    assert np.array_equal(decode_pixels(encode_file(format, exif=exif)), expected)


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_decode_reads_exif_text(encoding):
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = "Éditeur à café".encode(encoding)
    assert load_image_input(encode_file(exif=exif)).provenance.software == "Éditeur à café"


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("pixels", [GREY, IMAGE], ids=["grey", "rgb"])
@pytest.mark.parametrize("bit_depth", [8, 10, 12, 14, 16])
def test_decode_infers_bit_depth(suffix, pixels, bit_depth):
    samples = np.atleast_3d(pixels).astype(np.uint16) << (bit_depth - 8)
    data = cv2.imencode(suffix, samples[..., ::-1])[1].tobytes()
    assert (decode_pixels(data) == np.atleast_3d(pixels)).all()


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("white_level", [1, 255])
@pytest.mark.parametrize("pixels", [GREY, IMAGE], ids=["grey", "rgb"])
def test_decode_scales_float_tiff(dtype, white_level, pixels):
    photometric = "rgb" if pixels.ndim == 3 else "minisblack"
    data = encode_tiff((pixels / 255 * white_level).astype(dtype), photometric=photometric)
    assert (decode_pixels(data) == np.atleast_3d(pixels)).all()


@pytest.mark.parametrize("samples", [GREY.astype(np.uint16) * 257, np.float32(GREY / 255)])
def test_decode_inverts_white_is_zero_tiff(samples):
    pixels = decode_pixels(encode_tiff(samples, photometric="miniswhite"))
    assert np.array_equal(pixels[..., 0], 255 - GREY)


def test_decode_orients_planar_16_bit_tiff():
    planes = np.moveaxis(IMAGE, -1, 0).astype(np.uint16) * 257
    options = {"photometric": "rgb", "planarconfig": "separate", "extratags": [(274, "H", 1, 6)]}
    assert np.array_equal(decode_pixels(encode_tiff(planes, **options)), np.rot90(IMAGE, -1))


def test_decode_develops_sensor_data_of_dng():
    image = load_image_input(encode_dng())
    assert image.provenance.camera == "Model 1"
    assert np.corrcoef(image.pixels[..., 1].ravel(), np.rot90(GREY, -1).ravel())[0, 1] > 0.8


def test_decode_rejects_truncated_dng():
    with pytest.raises(FileError, match="damaged"):
        decode_pixels(encode_dng()[:-2000])


@pytest.mark.parametrize("data", [encode_dng(), b"\0\0\0\x18ftypcrx "], ids=["dng", "cr3"])
def test_decode_refuses_raw_file_without_rawpy(monkeypatch, data):
    monkeypatch.setitem(sys.modules, "rawpy", None)
    with pytest.raises(FileError, match=r"RAW file.*extra `raw`"):
        decode_pixels(data)


def test_load_image_input_accepts_file_object_and_pillow_image():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    data = encode_file("PNG", exif=exif)
    for source, expected_data in ((io.BytesIO(data), data), (Image.open(io.BytesIO(data)), None)):
        image = load_image_input(source)
        assert np.array_equal(image.pixels, np.rot90(IMAGE, -1))
        assert image.data == expected_data
    with pytest.raises(FileError, match="binary mode"):
        load_image_input(io.StringIO("text"))
