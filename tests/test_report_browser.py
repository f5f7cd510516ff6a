"""The report in the system's Chromium."""

import shutil
import time

import numpy as np
import pytest

from advlens import Run
from advlens.reports.page import write_report
from tests.stored_runs import DATA_DIRECTORY, write_attributed_run

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect

BROWSER_PATH = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
pytestmark = [pytest.mark.slow, pytest.mark.skipif(BROWSER_PATH is None, reason="Chromium is not installed")]

MARKUP = "</script><img/src=x/onerror=alert(1)><a>link</a>&amp;%{x}"
TEXTS = ["😀😀 𝒳 bad film", f"{MARKUP} good", "سيء هذا الفيلم bad", "这部 电影 不好", "", "a (good) plot"]


def attribute(word):
    return {"bad": 1.0, "good": -0.5, MARKUP: 2.0}.get(word, 0.0)


@pytest.fixture(scope="module")
def browser():
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER_PATH)


@pytest.fixture
def page(browser):
    """An offline page that fails the test on an error, a dialog or a request for another file."""
    problems = []
    page = browser.new_page(offline=True)
    page.on("pageerror", problems.append)
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or problems.append(request.url))
    yield page
    page.close()
    assert problems == []


def get_rows(page):
    return [int(text.split()[1]) for text in page.locator("article > p").all_inner_texts()]


def test_the_explorer_colours_searches_sorts_and_filters(page, tmp_path):
    run = write_attributed_run(tmp_path, TEXTS, attribute, class_names=[MARKUP, "positive"], source=MARKUP)
    page.goto(write_report([run], tmp_path).as_uri())
    expect(page.locator("#count")).to_have_text("1–6 of 6")
    page.get_by_label("Sort by").select_option("row")
    assert page.locator(".segment").all_text_contents() == TEXTS
    tokens = page.locator(".segment").first.locator("[title]")
    assert tokens.all_text_contents() == ["😀😀", "𝒳", "bad", "film"]
    colours = tokens.evaluate_all("tokens => tokens.map(token => getComputedStyle(token).backgroundColor)")
    assert colours[0] == colours[1] == colours[3] != colours[2]
    expect(page.locator("article").first).to_contain_text(f"{MARKUP} → positive under attack")
    expect(page.locator("article").first).to_contain_text("minimum radius 0.01")
    assert page.locator(".segment").nth(2).evaluate("element => getComputedStyle(element).direction") == "rtl"
    expect(page.locator(".card .ytick").first).to_have_text(MARKUP, use_inner_text=False)
    assert page.locator("img, svg a, article a").count() == 0

    page.get_by_label("Sort by").select_option("largestRadius")
    assert get_rows(page) == [5, 4, 3, 2, 1, 0]
    page.get_by_role("combobox", name="Class").select_option("positive")
    assert get_rows(page) == [5, 3, 1]
    page.get_by_label("Search").focus()
    page.keyboard.type("(GOOD")
    assert get_rows(page) == [5]
    assert page.locator("mark").all_text_contents() == ["(good)"]
    page.get_by_label("Outcome").select_option("flipped")
    expect(page.locator("#count")).to_have_text("No text matches")


def test_a_comparison_shows_a_pair_under_both_models_in_a_notebook(page, tmp_path):
    pairs = [("a bad film", "😀 a good plot")]
    runs = [
        write_attributed_run(tmp_path / "first", pairs, attribute),
        write_attributed_run(tmp_path / "second", pairs, lambda word: float(word == "plot")),
    ]
    write_report(runs, runs[0].path)
    notebook = f"<style>* {{ color: red !important }}</style><p id='own'>Notebook</p>{runs[0]._repr_html_()}"
    page.set_content(notebook)
    frame = page.frame_locator("iframe")
    results = frame.locator(".results > div")
    expect(results).to_contain_text(["Top tokens:bad 1.0", "Top tokens:plot 1.0"])
    assert frame.locator(".segment").all_text_contents() == [*pairs[0], *pairs[0]]
    assert frame.locator("h1").evaluate("element => getComputedStyle(element).color") != "rgb(255, 0, 0)"
    frame.get_by_role("link", name="Data and options").click()
    expect(frame.get_by_role("heading", name="Data and options")).to_be_in_viewport()


def test_charts_have_hover_zoom_a_legend_and_fit_a_dark_phone(page, tmp_path):
    page.goto(write_report([Run(DATA_DIRECTORY / "format-1"), Run(DATA_DIRECTORY / "format-2")], tmp_path).as_uri())
    figure = page.locator(".card figure").first
    points = figure.locator(".point")
    expect(points).to_have_count(12)
    points.first.hover(force=True)
    expect(figure.locator(".hovertext")).to_contain_text("accuracy: 100.0%")
    ticks = figure.locator(".xtick").all_text_contents()
    figure.locator(".nsewdrag").drag_to(
        figure.locator(".nsewdrag"), source_position={"x": 20, "y": 20}, target_position={"x": 90, "y": 90}, force=True
    )
    expect(figure.locator(".xtick")).not_to_have_text(ticks)
    figure.get_by_role("button", name="format-2").press("Enter")
    expect(points).to_have_count(6)

    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 360, "height": 740})
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(17, 21, 26)"


def test_the_explorer_is_small_and_responsive_with_2000_long_texts(page, tmp_path):
    generator = np.random.default_rng(0)
    word_indices = generator.zipf(1.2, size=(2000, 250)) % 20_000
    texts = [" ".join(map("w{}".format, indices)) for indices in word_indices.tolist()]
    path = write_report([write_attributed_run(tmp_path, texts, lambda word: generator.laplace())], tmp_path)
    assert path.stat().st_size < 5e6
    page.goto(path.as_uri())
    expect(page.locator("#count")).to_have_text("1–3 of 2,000", timeout=20_000)
    expect(page.locator(".card .point").first).to_be_visible(timeout=20_000)
    start_time = time.perf_counter()
    page.get_by_label("Search").fill("w777 ")
    expect(page.locator("#count")).to_contain_text(f"of {sum('w777' in text for text in texts)}")
    assert time.perf_counter() - start_time < 2
