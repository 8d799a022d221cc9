import itertools
import json
import shutil

import numpy as np
import pytest

from tests.commands import wait_until
from tests.results.logs import Report, add_info, make_run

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

IS_ON_SCREEN = """
const { top, left, bottom, right, width } = arguments[0].getBoundingClientRect();
return width > 0 && top >= 0 && left >= 0 && bottom <= innerHeight && right <= innerWidth;
"""

LAPTOP = {"width": 1280, "height": 650}
PHONE = {"width": 390, "height": 700}


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def browser(downloads):
    from selenium import webdriver

    programs = shutil.which("chromium"), shutil.which("chromedriver")
    assert all(programs), "Install Debian's chromium and chromium-driver."
    options = webdriver.ChromeOptions()
    options.binary_location = programs[0]
    # The namespace maps this user to root, for whom Chromium has no sandbox.
    for flag in ("headless", "no-sandbox", "disable-dev-shm-usage", "window-size=1600,1200"):
        options.add_argument(f"--{flag}")
    preferences = {
        "download.default_directory": str(downloads),
        "profile.default_content_setting_values.automatic_downloads": 1,
    }
    options.add_experimental_option("prefs", preferences)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(programs[1])) as driver:
        yield driver


def show(browser, report, screen=LAPTOP):
    """Opens the report. Returns a function that finds elements by a CSS selector."""
    metrics = screen | {"deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    browser.get_log("performance")
    browser.get(report.path.as_uri())
    return lambda selector: browser.find_elements("css selector", selector)


def rising(seed):
    return np.random.default_rng(seed).normal(np.linspace(-21, 20, 300))


def one_cartpole_run(runs):
    make_run(runs, rising(0) + 30, "CartPole-v1")


def two_pong_runs(runs):
    for seed in (0, 1):
        make_run(runs / str(seed), rising(seed), seed=seed)


def a_sweep(runs):
    combinations = itertools.product([1e-4, 3e-4, 1e-3], [0.0, 0.01, 0.1], [0, 1])
    for index, (rate, cost, seed) in enumerate(combinations):
        settings = {"learning_rate": rate, "entropy_cost": cost}
        make_run(runs / str(index), rising(index) * index, "CartPole-v1", seed, **settings)


@pytest.mark.parametrize("make_runs", [one_cartpole_run, two_pong_runs, a_sweep])
def test_the_first_screen_shows_the_curves(make_runs, browser, tmp_path):
    make_runs(tmp_path / "runs")
    report = Report(tmp_path, tmp_path / "runs")
    for screen in (PHONE, LAPTOP):
        find = show(browser, report, screen)
        chart = find("figure")[0]
        assert chart.get_attribute("data-name").endswith("training-steps")
        assert browser.execute_script(IS_ON_SCREEN, chart)
        assert browser.execute_async_script(COUNT_INK, chart.screenshot_as_base64) > 200
        assert browser.execute_script("return document.body.scrollWidth <= innerWidth")
    best_score = find("[data-name=scores] tbody td.number")[0]
    assert browser.execute_script(IS_ON_SCREEN, best_score)


def test_names_and_info_values_stay_text(browser, tmp_path):
    names = ["<b>x", "=1+1", "\"'><img src=x>"]
    value = "</td></svg><script>document.title=1</script>&amp;"
    for name in names:
        folder = make_run(tmp_path / "runs" / name, [1, 2], "<b>Maze-v0", encoder=name)
        add_info(folder, {"<b>why": [value] * 2, "<b>depth": [1, 2]})
    find = show(browser, Report(tmp_path, tmp_path / "runs"))

    def texts(selector):
        return {element.text for element in find(selector)}

    assert texts("h1") == {"impala on <b>Maze-v0"}
    assert texts("[data-name=runs] td:first-child") == set(names)
    assert texts("#learning-curves .key") == {f"impala encoder={name}" for name in names}
    assert {"<b>why", value} <= texts("#episode-info td")
    assert "<b>depth in training" in texts("#episode-info text")
    assert not find("b, img") and len(find("script")) == 1
    assert browser.get_log("browser") == []


def test_pointing_at_an_arm_fades_the_others(browser, tmp_path):
    from selenium.webdriver import ActionChains

    for rate in (0.1, 0.2):
        make_run(tmp_path / f"runs/{rate}", rising(0) * rate, "CartPole-v1", learning_rate=rate)
    find = show(browser, Report(tmp_path, tmp_path / "runs"))
    lines = find("figure[data-name$=training-steps] g[data-pen]")
    for target, opacities in ((find(".key")[1], ["0.15", "1"]), (find("h1")[0], ["1", "1"])):
        ActionChains(browser, duration=0).move_to_element(target).perform()
        assert [line.value_of_css_property("opacity") for line in lines] == opacities


def test_the_report_draws_and_exports_with_no_error_and_no_request(browser, downloads, tmp_path):
    two_pong_runs(tmp_path / "runs")
    report = Report(tmp_path, tmp_path / "runs")
    find = show(browser, report)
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
        wait_until((downloads / name).exists, 20)
        assert (downloads / name).read_bytes().startswith(start)

    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    urls = [
        e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"
    ]
    assert [url for url in urls if not url.startswith("data:")] == [report.path.as_uri()]
