"""The report's display images and `forgeloc report`, without a browser."""

import io
from base64 import b64encode

import cv2
import numpy as np
import pytest
from PIL import Image

from forgeloc.cli import main
from forgeloc.files import compute_sha256
from forgeloc.imaging.io import DecodedImage
from forgeloc.inference.metadata import ModelMetadata
from forgeloc.inference.prediction import build_prediction
from forgeloc.inference.registry import get_shipped_path
from forgeloc.localizers.localization import Localization
from forgeloc.prediction.report import layers
from forgeloc.prediction.report.entries import format_percent
from forgeloc.prediction.report.outlines import OUTLINE_COLOUR
from forgeloc.prediction.report.page import write_report
from helpers import make_image, save_image
from predict_helpers import run_predict
from report_helpers import (
    MODELS,
    TARGET,
    make_mask_of,
    make_photo,
    make_prediction,
    write_case,
    write_rows,
)


def decode_image(content):
    return np.asarray(Image.open(io.BytesIO(content)))


def render_map(probabilities):
    image = DecodedImage(np.zeros((*probabilities.shape, 3), np.uint8))
    prediction = build_prediction(Localization(probabilities), image, ModelMetadata("test"))
    return layers.render_display_images(image.pixels, prediction)


def test_render_display_images_omits_outlines_if_authentic():
    display = layers.render_display_images(make_photo(), make_prediction(0.62))
    assert display.images.keys() == {"view", "thumbnail", "error_level", "noise"}


def test_render_display_images_includes_overlay_if_flagged_without_region():
    prediction = make_prediction(0, warnings=["tiny image"])
    overlay = layers.render_display_images(make_photo(), prediction).images["overlay"]
    assert np.abs(decode_image(overlay).astype(int) - make_photo()).max() < 4


@pytest.mark.parametrize("shape", [(1, 1), (1, 70000), (3301, 7), (901, 2601)])
def test_render_display_images_bounds_sizes(shape):
    images = render_map(np.ones(shape, np.float32)).images
    limits = {"view": 2560, "overlay": 2560, "error_level": 1280, "noise": 1280, "thumbnail": 128}
    for key, limit in limits.items():
        assert max(decode_image(images[key]).shape[:2]) <= limit


def test_render_display_images_outlines_single_pixel():
    probabilities = np.zeros((64, 64), np.float32)
    probabilities[20, 40] = 1
    display = render_map(probabilities)
    assert b'd="M40 20z"' in display.images["outline"]
    assert decode_image(display.images["overlay"])[20, 40, 0] > OUTLINE_COLOUR[0] / 2


def test_level_fractions_match_mask_at_default_threshold():
    probabilities = np.random.default_rng(0).random((240, 320), np.float32)
    fractions = render_map(probabilities).level_fractions
    assert fractions[9] == pytest.approx((probabilities > 0.5).mean(), abs=1e-4)
    assert fractions == pytest.approx(np.arange(0.95, 0, -0.05), abs=0.01)


def test_render_error_level_highlights_uncompressed_patch():
    luma = np.ascontiguousarray(make_image(0, 240, 320)[..., 0])
    compressed = cv2.imdecode(cv2.imencode(".jpg", luma, [cv2.IMWRITE_JPEG_QUALITY, 90])[1], 0)
    mask = make_mask_of(TARGET)
    error_level = layers.render_error_level(np.where(mask, luma, compressed))
    assert error_level[mask].mean() > 3 * error_level[~mask].mean()


def test_render_noise_residual_darkens_smoothed_patch():
    luma = np.random.default_rng(0).normal(128, 4, (240, 320)).astype(np.uint8)
    mask = make_mask_of(TARGET)
    residual = layers.render_noise_residual(np.where(mask, cv2.blur(luma, (5, 5)), luma))
    assert residual[~mask].mean() > 3 * residual[mask].mean()


@pytest.mark.parametrize(
    ("fraction", "expected"), [(0, "0.0%"), (1e-5, "under 0.1%"), (0.9999, "over 99.9%")]
)
def test_format_percent_does_not_round_to_extremes(fraction, expected):
    assert format_percent(fraction) == expected


def test_write_report_omits_input_directories(tmp_path):
    write_report(tmp_path / "report.html", write_case(tmp_path), MODELS)
    assert "/home/private" not in (tmp_path / "report.html").read_text()


def test_write_report_states_pending_count_without_rows(tmp_path):
    write_report(tmp_path / "report.html", [], {}, pending_count=7)
    assert "Incomplete: 7 more" in (tmp_path / "report.html").read_text()


def test_report_command_keeps_existing_file(tmp_path):
    write_case(tmp_path)
    (tmp_path / "case.html").write_text("notes")
    assert main(["report", str(tmp_path), "--out", f"{tmp_path}/case.html"]) == 2
    assert (tmp_path / "case.html").read_text() == "notes"


def test_report_command_refuses_directory_without_results(tmp_path):
    assert main(["report", str(tmp_path), "--out", f"{tmp_path}/case.html"]) == 2
    assert not list(tmp_path.iterdir())


def test_report_command_omits_missing_and_outside_images(tmp_path, caplog):
    directory = tmp_path / "results"
    row = write_case(directory)[-1]
    (directory / row["noise"]).unlink()
    content = b"<svg >unrelated</svg>"
    (tmp_path / "outside.svg").write_bytes(content)
    write_rows(directory, [row | {"outline": "../outside.svg"}])
    assert main(["report", str(directory), "--out", f"{tmp_path}/case.html"]) == 0
    assert b64encode(content).decode() not in (tmp_path / "case.html").read_text()
    assert "outside the output directory" in caplog.text
    assert row["noise"] in caplog.text


def test_report_command_embeds_results_of_predict(tmp_path):
    original = make_image(0, 240, 320)
    forgery = np.where(make_mask_of(TARGET)[..., None], make_image(1, 240, 320), original)
    arguments = [
        str(save_image(tmp_path / "photo.png", forgery)),
        f"--reference={save_image(tmp_path / 'original.png', original)}",
        "--model=pixel_diff",
    ]
    assert main(["predict", *arguments, "--out", f"{tmp_path}/results"]) == 0
    assert main(["report", f"{tmp_path}/results", "--out", f"{tmp_path}/case.html"]) == 0
    html = (tmp_path / "case.html").read_text()
    for key in ("view", "map", "outline", "error_level", "noise", "original", "difference"):
        assert f'"{key}": "data:image/' in html


def test_report_gives_hash_of_each_fusion_network(tmp_path):
    image_path = save_image(tmp_path / "a.png", make_image(0))
    run_predict(image_path, directory=tmp_path / "out", model="fusion")
    report = (tmp_path / "out/report.html").read_text()
    for name in ("scout", "semantic"):
        assert compute_sha256(get_shipped_path(name)) in report
