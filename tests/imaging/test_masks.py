import cv2
import numpy as np
import pytest
from PIL import Image

from forgeloc.errors import FileError
from forgeloc.imaging.masks import convert_to_map, read_map, read_mask
from helpers import make_image, make_mask, save_image

MASK = make_mask()
MAP_LEVELS = make_image(0)[..., 0]


def render_mask(foreground, background, dtype=np.uint8):
    return Image.fromarray(
        np.squeeze(np.where(MASK[..., None], foreground, background).astype(dtype))
    )


def render_palette_mask(*colours):
    image = render_mask(1, 0).convert("P")
    image.putpalette([level for colour in colours for level in colour])
    return image


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        ("0_255.png", render_mask(255, 0), "white"),
        ("0_1.png", render_mask(1, 0), "white"),
        ("0_1_rgb.png", render_mask([1, 1, 1], [0, 0, 0]), "white"),
        ("one_bit.tif", Image.fromarray(MASK), "white"),
        ("palette.png", render_palette_mask((0, 0, 0), (128, 0, 0)), "white"),
        ("blue.png", render_mask([0, 0, 255], [0, 0, 0]), "white"),
        ("green_on_red.png", render_mask([0, 200, 0], [200, 0, 0]), "white"),
        ("green_on_red_palette.png", render_palette_mask((128, 0, 0), (0, 128, 0)), "white"),
        ("red_on_green.png", render_mask([200, 0, 0], [0, 200, 0]), "red"),
        ("viridis.png", render_mask([253, 231, 37], [68, 1, 84]), "white"),
        ("opaque.png", render_mask([255] * 4, [0, 0, 0, 255]), "white"),
        ("black_strokes.png", render_mask([0, 0, 0, 255], [255, 255, 255, 0]), "white"),
        ("white_strokes.png", render_mask([255] * 4, [255, 255, 255, 0]), "white"),
        ("transparent_background.png", render_mask([255, 255, 255, 255], [0, 0, 0, 0]), "white"),
        ("palette.gif", render_mask(255, 0), "white"),
        ("lossy.jpg", render_mask(255, 0), "white"),
        ("16_bit.png", render_mask(65535, 0, np.uint16), "white"),
        ("16_bit_0_255.png", render_mask(255, 0, np.uint16), "white"),
        ("16_bit_0_1.tif", render_mask(1, 0, np.uint16), "white"),
        ("float.tif", render_mask(1, 0, np.float32), "white"),
        ("nist.png", render_mask(0, 255), "black"),
        ("nist_0_1.png", render_mask(0, 1), "black"),
        ("colour_on_white.png", render_mask([255, 0, 0], [255, 255, 255]), "black"),
        ("columbia.png", render_mask([0, 200, 0], [200, 0, 0]), "green"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_mask_decodes_encoding(tmp_path, name, image, colour):
    assert np.array_equal(read_mask(save_image(tmp_path / name, image), colour), MASK)


def test_read_mask_ignores_jpeg_noise(tmp_path):
    assert not read_mask(save_image(tmp_path / "a.jpg", MAP_LEVELS // 64)).any()


@pytest.mark.parametrize("levels", [(127, 255), (85, 170), (1, 255), (29, 150), (1, 2)])
def test_read_mask_includes_every_region_level(tmp_path, levels):
    second_region = MASK[::-1, ::-1]
    pixels = (MASK * levels[0] + second_region * levels[1]).astype(np.uint8)
    assert np.array_equal(read_mask(save_image(tmp_path / "a.png", pixels)), MASK | second_region)


@pytest.mark.parametrize("sigma", [1, 4])
def test_read_mask_thresholds_blurred_edge_at_one_half(tmp_path, sigma):
    blurred = cv2.GaussianBlur(make_mask(256, 384).astype(np.uint8) * 255, (0, 0), sigma)
    assert np.array_equal(read_mask(save_image(tmp_path / "a.png", blurred)), blurred > 127)


def test_read_mask_rejects_continuous_tone_image(tmp_path):
    with pytest.raises(FileError, match=r"not a mask.*expected at least 40%"):
        read_mask(save_image(tmp_path / "a.png", make_image(0)))


def test_convert_to_map_maps_one_half_to_127():
    probabilities = np.array([0, 0.5, 0.5001, 1], np.float32)
    assert convert_to_map(probabilities).tolist() == [0, 127, 128, 255]


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("grey.png", MAP_LEVELS),
        ("rgb.png", np.dstack([MAP_LEVELS] * 3)),
        ("16_bit.png", MAP_LEVELS.astype(np.uint16) * 257),
        ("16_bit.pgm", MAP_LEVELS.astype(np.uint16) * 257),
        ("float.tif", MAP_LEVELS.astype(np.float32) / 255),
    ],
)
def test_read_map_preserves_scale(tmp_path, name, pixels):
    assert np.array_equal(read_map(save_image(tmp_path / name, pixels)), MAP_LEVELS)


def test_read_map_rejects_coloured_heat_map(tmp_path):
    with pytest.raises(FileError, match="coloured heat map"):
        read_map(save_image(tmp_path / "jet.png", make_image(0)))


def test_read_mask_recognises_green_on_red_in_jpeg(tmp_path):
    path = save_image(tmp_path / "a.jpg", render_mask([0, 200, 0], [200, 0, 0]), quality=75)
    assert np.mean(read_mask(path) != MASK) < 0.005


def test_read_mask_joins_red_and_green_regions_on_black(tmp_path):
    pixels = np.zeros((*MASK.shape, 3), np.uint8)
    pixels[MASK], pixels[MASK[::-1]] = (255, 0, 0), (0, 255, 0)
    assert np.array_equal(read_mask(save_image(tmp_path / "a.png", pixels)), MASK | MASK[::-1])
