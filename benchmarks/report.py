"""Time a report's explorer of texts in Chromium, and optionally save the first screen as a PNG image."""

import shutil
import statistics
import time
from pathlib import Path

from jsonargparse import auto_cli
from PIL import Image
from playwright.sync_api import sync_playwright

# Resolves with the milliseconds from setting a control to the frame that shows the result.
_TIME_INPUT = """async ([id, value]) => {
  const control = Object.assign(document.getElementById(id), { value });
  const start = performance.now();
  control.dispatchEvent(new Event("input", { bubbles: true }));
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  return performance.now() - start;
}"""
_INPUTS = {
    "search": ["e", "the", "worst", "no such phrase", ""],
    "order": ["smallestRadius", "largestRadius", "length", "row", "fall"],
    "outcome": ["flipped", "survived", "all"],
}


def main(report_path: str, image_path: str | None = None) -> None:
    """Print the page's size and the time to load it and to search, sort and filter.

    Args:
        report_path: The `report.html` of runs with attributions.
        image_path: Receives the top of the page.
    """
    path = Path(report_path).resolve()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 1190}, offline=True)
        start_time = time.perf_counter()
        page.goto(path.as_uri())
        page.locator("article").first.wait_for()
        page.locator(".card .point").last.wait_for()
        print(f"{path.stat().st_size / 1e6:.1f} MB, ready after {time.perf_counter() - start_time:.1f} s")
        print(page.locator("#count").inner_text())
        if image_path:
            card = page.locator(".card").first.bounding_box()
            first_screen = {"x": 0, "y": 0, "width": 1280, "height": card["y"] + card["height"] + 24}
            page.screenshot(path=image_path, clip=first_screen)
            Image.open(image_path).quantize(256, Image.Quantize.FASTOCTREE).save(image_path, optimize=True)
        for control_id, values in _INPUTS.items():
            times = [page.evaluate(_TIME_INPUT, [control_id, value]) for value in values]
            print(f"{control_id}: median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms")


if __name__ == "__main__":
    auto_cli(main)
