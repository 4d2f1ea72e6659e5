"""report.html, opened from disk in a real Chromium."""

import importlib.util
import os
import shutil

import pytest

from syncbench._events import Excerpt
from syncbench._render import publish
from tests.render import records

PAYLOAD = "<img src=x onerror=\"document.title='ran'\"><script>document.title='ran'</script>"


@pytest.fixture(scope="module")
def browser():
    program, driver = (
        shutil.which("chromium") or shutil.which("chromium-browser"),
        shutil.which("chromedriver"),
    )
    if not (program and driver and importlib.util.find_spec("selenium")):
        leave = pytest.fail if os.environ.get("SYNCBENCH_REQUIRE_CHROMIUM") else pytest.skip
        leave("needs chromium and chromedriver on the PATH, and selenium")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = program
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in ("gpu", "quic", "background-networking", "component-update", "sync", "dev-shm-usage"):
        options.add_argument(f"--disable-{flag}")
    options.add_argument("--headless")
    options.add_argument("--no-first-run")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")  # offline
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium's sandbox refuses root
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chromium:
        yield chromium


def test_the_page_stands_alone_sorts_its_sites_and_runs_nothing_of_theirs(browser, tmp_path):
    result = records.trace()
    stack = records.trainer_sites()[0].stack
    result.runs[0].sites += [
        records.site(100, PAYLOAD, line=9, blocked_us=900, stack=stack, excerpt=Excerpt(9, [PAYLOAD])),
        records.site(20, line=10),
    ]
    publish.write(result, tmp_path / "out")
    browser.get((tmp_path / "out" / "report.html").rename(tmp_path / "alone.html").as_uri())

    assert "126 syncs at 4 sites" in browser.find_element("tag name", "h1").text
    widths = browser.execute_script("return [...document.images].map(image => image.naturalWidth)")
    assert len(widths) == 2
    assert all(widths)

    table = browser.find_element("xpath", "//table[.//th[starts-with(., 'blocked')]]")

    def sorted_by(heading):
        table.find_element("xpath", f".//button[starts-with(., '{heading}')]").click()
        return [name.text for name in table.find_elements("css selector", "tbody td:first-child > span")]

    index, item = "aten::index in forward", "aten::item in loss"
    assert sorted_by("syncs in all") == ["train.py:9", "train.py:10", index, item]
    assert sorted_by("blocked") == [index, item, "train.py:9", "train.py:10"]  # by value, not by "900 µs"
    assert sorted_by("blocked") == ["train.py:9", item, index, "train.py:10"]  # the unknown one stays last
    assert sorted_by("site") == [index, item, "train.py:9", "train.py:10"]

    assert records.NAN_FILTER not in table.text
    table.find_element("css selector", ".path summary").click()
    assert records.NAN_FILTER in table.text

    assert PAYLOAD in table.text
    assert browser.title != "ran"
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []


ENTER, TAB, RIGHT = "\ue007", "\ue004", "\ue014"


@pytest.fixture
def page(browser, tmp_path):
    """A program with a long path and a long statement, whose two waits are at its first and last site."""
    result = records.program()
    [run] = result.runs
    run.sites += [records.steady(1, f"x{n}.item()", line=n, file="deep/" * 12 + "model.py") for n in range(8)]
    run.sites[-1].excerpt = Excerpt(6, ["for x7 in xs:", "    x7.item()", "    " + "long_name" * 20])
    run.timeline = records.timeline(6_000, run.sites[0].label)
    run.timeline.waits[1].label = run.sites[-1].label
    publish.write(result, tmp_path)
    browser.get((tmp_path / "report.html").as_uri())
    yield browser
    assert browser.get_log("browser") == []


def press(page, *keys):
    from selenium.webdriver import ActionChains

    ActionChains(page).send_keys(*keys).perform()
    return page.switch_to.active_element


def in_sight(page, element):
    script = "const {left, right, top, bottom} = arguments[0].getBoundingClientRect();"
    return page.execute_script(
        script + "return right > 0 && left < innerWidth && bottom > 0 && top < innerHeight", element
    )


def test_by_keyboard_the_timeline_zooms_and_a_wait_leads_to_its_site_in_its_source(page):
    first = next(at for _ in range(20) if (at := press(page, TAB)).get_attribute("class") == "waits")
    assert page.find_element("tag name", "output").text == "6 ms at transformers/trainer.py:1843"
    width, ticks = first.rect["width"], page.find_element("class name", "ticks").text

    second = press(page, RIGHT, "+", "+", "+")
    assert second != first
    assert second.rect["width"] == pytest.approx(8 * width, rel=0.02)
    assert in_sight(page, second)
    assert not in_sight(page, first)
    assert page.find_element("class name", "ticks").text != ticks
    assert press(page, "0").rect["width"] == pytest.approx(width, rel=0.02)

    assert "for x7 in xs:" not in page.find_element("tag name", "body").text
    row = press(page, ENTER)
    assert row.text.startswith("deep/" * 12 + "model.py:7")
    assert in_sight(page, row)
    assert "for x7 in xs:" in row.text
    assert row.find_element("tag name", "mark").text.strip() == "x7.item()"


def test_at_a_phones_width_nothing_runs_off_the_page_and_the_buttons_zoom(page):
    phone = {"width": 360, "height": 740, "deviceScaleFactor": 2, "mobile": True}
    page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    try:
        page.execute_script("for (const one of document.querySelectorAll('details')) one.open = true")
        wait = page.find_element("css selector", "a.waits")
        width = wait.rect["width"]
        page.find_element("css selector", "[aria-label='Zoom in']").click()
        assert wait.rect["width"] == pytest.approx(2 * width, rel=0.02)
        assert page.execute_script("return document.documentElement.scrollWidth") <= 360
        cells = "[...document.querySelectorAll('.sites td')].map(cell => cell.getBoundingClientRect().right)"
        assert max(page.execute_script(f"return {cells}")) <= 360
    finally:
        page.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
