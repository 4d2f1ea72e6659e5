"""report.html, opened from disk in a real Chromium."""

import importlib.util
import os
import shutil

import pytest

from syncbench._render import publish
from tests.render import records

PAYLOAD = "<img src=x onerror=\"document.title='ran'\"><script>document.title='ran'</script>"


@pytest.fixture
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
        records.site(100, PAYLOAD, line=9, blocked_us=900, stack=stack),
        records.site(20, line=10),
    ]
    publish.write(result, tmp_path / "out")
    browser.get((tmp_path / "out" / "report.html").rename(tmp_path / "alone.html").as_uri())

    assert "126 syncs at 4 sites" in browser.find_element("tag name", "h1").text
    widths = browser.execute_script("return [...document.images].map(image => image.naturalWidth)")
    assert len(widths) == 3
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
    table.find_element("tag name", "summary").click()
    assert records.NAN_FILTER in table.text

    assert PAYLOAD in table.text
    assert browser.title != "ran"
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
