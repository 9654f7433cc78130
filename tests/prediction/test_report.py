"""The report in Chromium: from disk, at a desktop's and a phone's width, and printed."""

import io
import re
import shutil
from pathlib import Path

import numpy as np
import pypdfium2
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from forgeloc.cli import main
from forgeloc.prediction.report.outlines import OUTLINE_COLOUR, SOURCE_COLOUR
from forgeloc.prediction.report.page import write_report
from forgeloc.prediction.results import read_results
from report_helpers import (
    AUTHENTIC_NAME,
    FORGED_NAME,
    MARKUP,
    MODELS,
    ORIGINAL_COLOUR,
    PHOTO_COLOUR,
    TARGET_FRACTION,
    TERMS,
    UNCOVERED_FRACTION,
    WIDTH,
    write_case,
)

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
at_both_widths = pytest.mark.parametrize("page", [1280, 360], indirect=True)


@pytest.fixture(scope="module")
def browser_tab():
    """One tab for all tests, as starting a renderer costs more than most of them."""
    if not (executable_path := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path).new_page()


@pytest.fixture(scope="module")
def case_directory(tmp_path_factory):
    """The results and their report, moved after they were written."""
    directory = tmp_path_factory.mktemp("results")
    write_report(directory / "report.html", write_case(directory), MODELS)
    return Path(shutil.move(directory, tmp_path_factory.mktemp("recipient") / "moved"))


@pytest.fixture
def page(request, browser_tab, case_directory):
    """The open report; afterwards, asserts that it had no error, dialog or network request."""
    unexpected_events = []
    handlers = {
        "request": lambda event: event.url.startswith("http") and unexpected_events.append(event),
        "console": lambda event: event.type == "error" and unexpected_events.append(event),
        "pageerror": lambda event: unexpected_events.append(event),
        "dialog": lambda event: unexpected_events.append(event),
    }
    browser_tab.goto("about:blank")
    for event_name, handler in handlers.items():
        browser_tab.on(event_name, handler)
    browser_tab.set_viewport_size({"width": getattr(request, "param", 1280), "height": 800})
    browser_tab.goto((case_directory / "report.html").as_uri())
    yield browser_tab
    for event_name, handler in handlers.items():
        browser_tab.remove_listener(event_name, handler)
    assert unexpected_events == []


def capture_stage(page, selector="#stage"):
    page.evaluate("Promise.all([...document.querySelectorAll('.stage img')].map(i => i.decode()))")
    content = page.locator(selector).screenshot(style=".pane-label { display: none }")
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))


def find_colour(pixels, colour, tolerance=16):
    return np.abs(pixels.astype(int) - colour).max(2) < tolerance


def measure_colour(page, colour, selector="#stage"):
    return find_colour(capture_stage(page, selector), colour).mean()


def approximate_fraction(fraction):
    return pytest.approx(fraction, abs=0.025)


def select_layer(page, label):
    page.get_by_role("radio", name=label, exact=True).check()


def select_photo(page, name):
    page.locator("#list a").filter(has_text=name).click()
    expect(page.locator(".selected h2 bdi")).to_have_text(name)


def get_listed_names(page):
    return page.locator("#list bdi").all_inner_texts()


def get_stage_box(page):
    return page.locator("#stage").bounding_box()


@at_both_widths
def test_report_opens_most_suspicious_photo_within_viewport(page):
    assert get_listed_names(page) == [FORGED_NAME, "weak.png", AUTHENTIC_NAME, "broken.jpg"]
    assert page.inner_text(".selected h2") == f"Forged {FORGED_NAME}"
    assert MARKUP in page.inner_text(".selected .file")
    assert get_stage_box(page)["width"] > 300
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert "next layer" in page.inner_text("#keyboard-help:visible")


@at_both_widths
def test_report_outlines_region_on_red_photo_until_toggled(page):
    pixels = capture_stage(page)
    rows, columns = np.nonzero(find_colour(pixels, OUTLINE_COLOUR))
    assert columns.max() / pixels.shape[1] == approximate_fraction(310 / 320)
    assert rows.max() / pixels.shape[0] == approximate_fraction(230 / 240)
    assert find_colour(pixels, SOURCE_COLOUR).any()
    assert f"{TARGET_FRACTION:.1%}" in page.inner_text(".selected .statement")
    page.keyboard.press("o")
    assert measure_colour(page, PHOTO_COLOUR) == approximate_fraction(1)
    assert measure_colour(page, OUTLINE_COLOUR) == 0


@at_both_widths
def test_report_paints_authentic_photo_only_in_labelled_heat_map(page):
    select_photo(page, AUTHENTIC_NAME)
    assert "No local edit was found" in page.inner_text(".selected .statement")
    assert measure_colour(page, PHOTO_COLOUR) == approximate_fraction(1)
    select_layer(page, "Heat map")
    assert page.inner_text("#layer-label") == "Raw heat map, not the verdict"
    page.fill("#opacity", "100")
    for index, threshold, fraction in [(9, "0.50", TARGET_FRACTION), (3, "0.20", 1)]:
        page.fill("#threshold", str(index))
        assert f"Above {threshold}: {fraction:.1%}" in page.inner_text("#threshold-value")
        assert measure_colour(page, PHOTO_COLOUR) == approximate_fraction(1 - fraction)
    page.fill("#opacity", "0")
    assert measure_colour(page, PHOTO_COLOUR) == approximate_fraction(1)


@at_both_widths
def test_report_states_certainty_counts_date_and_terms(page):
    assert "Strong evidence" in page.inner_text(".selected .statement")
    assert "2.8% of 600 unedited photos and 55.0% of 1,400" in page.inner_text(".selected .details")
    assert re.fullmatch(
        r"\d{4}-\d\d-\d\d \d\d:\d\d UTC · 4 files: "
        "1 forged, 1 inconclusive, 1 authentic, 1 not examined",
        page.inner_text("#counts"),
    )
    page.click("#summary-link")
    summary = page.inner_text("#summary:visible")
    for expected in (TERMS, "Model paired", "Model blind", "19.0% (wrong)", "truncated file"):
        assert expected in summary
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@at_both_widths
def test_report_explains_each_layer(page):
    sources_by_help = {}
    for _ in range(page.locator("#layers label:visible").count()):
        sources_by_help[page.inner_text("#layer-help")] = page.get_attribute("#stage img", "src")
        page.keyboard.press("l")
    assert len(sources_by_help) == 10
    directories = {source.split("/")[-2] for source in sources_by_help.values()}
    assert directories == {"views", "error_level", "noise", "confidence", "difference"}
    select_layer(page, "Copy-move")
    assert page.get_attribute("#stage line", "x2") == f"{100 * 270 / WIDTH}%"
    select_photo(page, "weak.png")
    labels = page.locator("#layers label:visible").all_inner_texts()
    assert labels == ["Photo", "Heat map", "Error level", "Noise"]
    assert page.inner_text("#layer-label") == "Photo"
    assert "no original was found" in page.inner_text(".selected header")


@at_both_widths
def test_report_quotes_provenance_with_warnings_first(page):
    assert "Inconclusive, declared generated" in page.inner_text("#list")
    select_photo(page, "weak.png")
    assert page.locator(".selected .findings li").all_inner_texts() == [
        "Declares itself generated.\nXMP",
        f"Saved by an editor.\nEXIF: {MARKUP}",
    ]
    expect(page.locator(".selected .thumbnails img").first).to_have_js_property("naturalWidth", 128)


@at_both_widths
def test_report_compares_with_original(page):
    assert "2" * 64 in page.inner_text(".selected .reference")
    assert "80.0% of the photo" in page.inner_text(".selected .reference")
    page.uncheck("#outlines")
    select_layer(page, "Side by side")
    assert measure_colour(page, ORIGINAL_COLOUR, "#original-stage") == approximate_fraction(
        TARGET_FRACTION
    )
    assert get_stage_box(page)["width"] > 250
    page.keyboard.press("f")
    assert measure_colour(page, ORIGINAL_COLOUR) == approximate_fraction(TARGET_FRACTION)
    page.fill("#swipe", "50")
    assert measure_colour(page, ORIGINAL_COLOUR) == 0
    select_layer(page, "Difference")
    unchanged_fraction = 1 - TARGET_FRACTION - UNCOVERED_FRACTION
    assert measure_colour(page, (0, 0, 0)) == approximate_fraction(unchanged_fraction)
    select_layer(page, "Not covered")
    assert measure_colour(page, PHOTO_COLOUR) == approximate_fraction(1 - UNCOVERED_FRACTION)


@at_both_widths
def test_report_filters_verdicts_apart_from_names(page):
    page.locator("#search").press_sequentially("FORGED")
    assert get_listed_names(page) == [AUTHENTIC_NAME]
    assert page.inner_text("#match-count") == "1 of 4 shown"
    page.fill("#search", "")
    page.uncheck("#filters [value=inconclusive]")
    page.uncheck("#filters [value=authentic]")
    assert get_listed_names(page) == [FORGED_NAME, "broken.jpg"]
    page.keyboard.press("ArrowDown")
    assert page.inner_text(".selected .statement") == "Cause: truncated file"
    assert page.is_hidden("#viewer")


@at_both_widths
def test_report_zooms_to_region_and_by_wheel(page):
    fitted_width = get_stage_box(page)["width"]
    page.get_by_role("button", name="Zoom to 1").click()
    assert get_stage_box(page)["width"] > 1.9 * fitted_width
    select_layer(page, "Swipe")
    page.click("#flip")
    assert measure_colour(page, ORIGINAL_COLOUR, "#photo-pane") > 2.5 * TARGET_FRACTION
    page.click("#zoom-fit")
    page.hover("#photo-pane")
    page.mouse.wheel(0, -300)
    expect(page.locator("#zoom-value")).to_have_text(f"{2 * fitted_width / WIDTH:.0%}")
    left = get_stage_box(page)["x"]
    pane = page.locator("#photo-pane")
    pane.drag_to(pane, source_position={"x": 100, "y": 99}, target_position={"x": 130, "y": 99})
    assert get_stage_box(page)["x"] == pytest.approx(left + 30, abs=1)


@at_both_widths
def test_report_url_selects_photo(page):
    page.click(".selected .file a")
    expect(page.locator(".selected h2 bdi")).to_have_text(AUTHENTIC_NAME)
    page.reload()
    assert page.inner_text(".selected h2 bdi") == AUTHENTIC_NAME
    select_photo(page, FORGED_NAME)
    page.go_back()
    expect(page.locator(".selected h2 bdi")).to_have_text(AUTHENTIC_NAME)


def assert_pdf_has_summary_and_whole_flagged_photos(page):
    pdf_pages = list(pypdfium2.PdfDocument(page.pdf(format="A4")))
    texts = [pdf_page.get_textpage().get_text_range() for pdf_page in pdf_pages]
    assert TERMS in texts[0]
    assert "truncated file" in "".join(texts)
    assert not any("No local edit was found." in text for text in texts)
    assert "Strong evidence" in "".join(texts[1:-1])
    assert "weak.png" in texts[-1]
    pixels = np.asarray(pdf_pages[-1].render().to_pil().convert("RGB"))
    is_photo = find_colour(pixels, PHOTO_COLOUR)
    # Short runs of the colour belong to the thumbnails.
    rows, columns = np.nonzero(is_photo & (is_photo.mean(1, keepdims=True) > 0.45))
    assert np.ptp(columns) / np.ptp(rows) == pytest.approx(4 / 3, abs=0.02)
    # JPEG desaturates thin lines.
    outline_rows, _ = np.nonzero(find_colour(pixels[: rows.max()], OUTLINE_COLOUR, tolerance=90))
    assert (outline_rows.max() - rows.min()) / np.ptp(rows) == approximate_fraction(230 / 240)


@at_both_widths
def test_report_prints_summary_and_whole_flagged_photos(page):
    page.keyboard.press("r")
    assert_pdf_has_summary_and_whole_flagged_photos(page)


def test_report_command_writes_self_contained_file(page, case_directory, tmp_path):
    assert main(["report", str(case_directory), "--out", f"{tmp_path}/case.html"]) == 0
    page.goto((tmp_path / "case.html").as_uri())
    assert page.evaluate("[...document.images].every(image => image.src.startsWith('data:'))")
    assert measure_colour(page, OUTLINE_COLOUR) > 0
    with page.expect_download() as download:
        page.click("#overlay-link")
    overlay_green = np.asarray(Image.open(download.value.path()))[..., 1]
    assert overlay_green[229, 270] > 150 > overlay_green[200, 270]
    assert_pdf_has_summary_and_whole_flagged_photos(page)


def test_report_displays_version_1_rows(page, tmp_path):
    directory = shutil.copytree(STORED_DIRECTORY / "predictions_v1", tmp_path / "results")
    results = read_results(directory)
    write_report(directory / "report.html", results.rows, results.models)
    page.goto((directory / "report.html").as_uri())
    assert page.inner_text(".selected h2") == "Forged 0.png"
    assert "not a probability" in page.inner_text(".selected .certainty")
    assert measure_colour(page, OUTLINE_COLOUR) > 0
    select_layer(page, "Heat map")
    assert page.inner_text("#threshold-value") == "Coloured above 0.50"


@pytest.mark.slow
def test_report_navigates_5000_photos(page, case_directory):
    templates = list(read_results(case_directory).rows)
    rows = (templates[index % 4] | {"name": f"n{index}_"} for index in range(5000))
    write_report(case_directory / "large.html", rows, MODELS)
    page.goto((case_directory / "large.html").as_uri())
    assert page.inner_text("#match-count") == "5000 of 5000 shown"
    assert page.locator("#list li").count() < 50
    page.evaluate("document.getElementById('list-viewport').scrollTop = 1e9")
    expect(page.locator("#list li").last).to_have_attribute("aria-posinset", "5000")
    page.set_viewport_size({"width": 360, "height": 800})
    page.fill("#search", "n4321_")
    assert get_listed_names(page) == ["n4321_"]
    page.keyboard.press("ArrowDown")
    assert page.inner_text(".selected h2") == "Authentic n4321_"
