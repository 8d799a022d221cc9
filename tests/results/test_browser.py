import json
import shutil

import numpy as np
import pytest

from tests.commands import wait_until
from tests.results.logs import Report, make_run

pytestmark = pytest.mark.browser

COUNT_INK = """
const [figure, done] = arguments, image = new Image();
image.src = "data:image/png;base64," + figure;
image.decode().then(() => {
  const context = new OffscreenCanvas(image.width, image.height).getContext("2d");
  context.drawImage(image, 0, 0);
  const { data } = context.getImageData(0, 0, image.width, image.height);
  done(data.filter((red, i) => i % 4 == 0 && red < 100 && data[i + 2] > 150).length);
});
"""


@pytest.fixture
def browser(tmp_path):
    from selenium import webdriver

    programs = shutil.which("chromium"), shutil.which("chromedriver")
    assert all(programs), "Install Debian's chromium and chromium-driver."
    options = webdriver.ChromeOptions()
    options.binary_location = programs[0]
    # The namespace maps this user to root, for whom Chromium has no sandbox.
    for flag in ("headless", "no-sandbox", "disable-dev-shm-usage", "window-size=1600,1200"):
        options.add_argument(f"--{flag}")
    downloads = {
        "download.default_directory": str(tmp_path),
        "profile.default_content_setting_values.automatic_downloads": 1,
    }
    options.add_experimental_option("prefs", downloads)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(programs[1])) as driver:
        yield driver


def test_the_report_draws_and_exports_with_no_error_and_no_request(browser, tmp_path):
    random = np.random.default_rng(0)
    for seed, name in enumerate(["<b>x</b>", "=1+1"]):
        make_run(tmp_path / "runs" / name, random.normal(np.linspace(-21, 20, 300)), seed=seed)
    report = Report(tmp_path, tmp_path / "runs")
    browser.get_log("performance")
    browser.get(report.path.as_uri())

    def find(selector):
        return browser.find_elements("css selector", selector)

    assert [cell.text for cell in find("[data-name=runs] td:first-child")] == ["<b>x</b>", "=1+1"]
    assert not find("b") and len(find("[data-name='atari games'] tbody tr")) == 57
    for axis in ("time", "frames", "steps"):
        find(f"#{axis}")[0].click()
        (shown,) = (x for x in find("figure[data-name^=pong-training]") if x.is_displayed())
        assert shown.get_attribute("data-name") == f"pong-training-{axis}"
        assert browser.execute_async_script(COUNT_INK, shown.screenshot_as_base64) > 300

    for control in [*shown.find_elements("tag name", "button"), *find("[download='runs.csv']")]:
        browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", control)
        control.click()
    starts = {
        "pong-training-steps.svg": b"<svg",
        "pong-training-steps.png": b"\x89PNG",
        "runs.csv": b"\xef\xbb\xbfrun,",
    }
    for name, start in starts.items():
        wait_until((tmp_path / name).exists, 20)
        assert (tmp_path / name).read_bytes().startswith(start)

    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    urls = [
        e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"
    ]
    assert [url for url in urls if not url.startswith("data:")] == [report.path.as_uri()]
