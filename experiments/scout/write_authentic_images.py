"""Write authentic images unlike ordinary photos: `python write_authentic_images.py OUTPUT_DIR`.

Chromium draws the pages, so they are independent of the generator that training uses.
"""

import html
import importlib
import pydoc
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
from playwright.sync_api import Page, sync_playwright
from skimage import data

from forgeloc.data.synthesis.degradations import add_noise
from forgeloc.data.synthesis.writer import get_demo_image_paths
from forgeloc.files import write_file
from forgeloc.imaging.io import decode_image, encode_image, read_image

MODULES = "json csv random argparse logging pathlib decimal difflib heapq pickle".split()  # noqa: SIM905
SCREENS = ((1280, 800), (390, 844), (1920, 1080))
output_directory, rng = Path(sys.argv[1]), np.random.default_rng(0)


def take_screenshot(page: Page, content: str, size: tuple[int, int]) -> np.ndarray:
    """Return a screenshot of the HTML `content` in a viewport of `size` (width, height)."""
    page.set_viewport_size({"width": size[0], "height": size[1]})
    (output_directory / "page.html").write_text(content)
    page.goto((output_directory / "page.html").absolute().as_uri())
    return decode_image(page.screenshot())


def simulate_scan(sheet: np.ndarray) -> np.ndarray:
    """Simulate a scan of `sheet`: rotation, blur, tint and noise."""
    rotation = cv2.getRotationMatrix2D((0, 0), rng.normal(0, 0.7), 1)
    sheet = cv2.warpAffine(sheet, rotation, sheet.shape[1::-1], borderValue=(255,) * 3)
    paper = cv2.GaussianBlur(sheet, (0, 0), 0.7) * rng.uniform(0.85, 0.95, 3)
    return add_noise(rng, paper.astype(np.uint8), rng.uniform(1, 4))


def save_image(name: str, pixels: np.ndarray) -> None:
    """Write `pixels` to the output directory, as JPEG or PNG by the suffix of `name`."""
    is_jpeg = name.endswith(".jpg")
    write_file(
        output_directory / name,
        encode_image(pixels, ".jpg", 85) if is_jpeg else encode_image(pixels, ".png"),
    )


image_paths = get_demo_image_paths()
for index, level in enumerate(range(0, 256, 28)):
    blank = np.full((900, 700, 3), level, np.uint8)
    save_image(f"blank/{index}.png", blank)
    save_image(f"blank/{index}_grain.jpg", add_noise(rng, blank, 3))
for index, path in enumerate(image_paths):
    for sigma in (2, 6):
        save_image(
            f"blurred/{index}_{sigma}.jpg", cv2.GaussianBlur(read_image(path), (0, 0), sigma)
        )
for name in ("page", "text"):
    save_image(f"scan/{name}.png", np.dstack([getattr(data, name)()] * 3))
with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    for index, name in enumerate(MODULES):
        module, size = importlib.import_module(name), SCREENS[index % 3]
        text = html.escape(pydoc.plain(pydoc.render_doc(module))[:9000])
        letter = f"<p style='font: {16 + index}px serif; margin: 8%'>{text}"
        save_image(f"scan/{name}.jpg", simulate_scan(take_screenshot(page, letter, (1240, 1754))))
        manual = pydoc.html.document(module)
        save_image(f"screenshot/{name}.png", take_screenshot(page, manual, size))
        image_tag = (
            f"<img src='{image_paths[index % len(image_paths)].as_uri()}' style='width: 45%'>"
        )
        save_image(
            f"screenshot_with_photo/{name}.png",
            take_screenshot(page, f"<h1>{name}</h1>{image_tag}{manual}", size),
        )
(output_directory / "page.html").unlink()
