"""A page in Chromium, and what a reader can do with it."""

import contextlib
import json

import pytest
from selenium.webdriver import ActionChains

from fixtures.browser import chromium
from fixtures.subjects import MissingToolchain
from vdsoscope import to_html

_MIDDLE = "const box = arguments[0].getBoundingClientRect(), x = box.x + box.width / 2, y = box.y + box.height / 2;"


class Page:
    def __init__(self, browser, path):
        self.browser, self.path = browser, path
        self.has_touch = False

    def resize(self, width, height, has_touch=False):
        self.has_touch = has_touch
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": has_touch}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": has_touch})

    def open(self, count=None):
        if count:
            self.path.write_text(to_html(count))
        self.browser.get_log("performance")
        self.browser.get(self.path.as_uri())

    def one(self, selector):
        return self.browser.find_element("css selector", selector)

    def texts(self, selector):
        script = "const all = [...document.querySelectorAll(arguments[0])];"
        script += "return all.filter(each => each.checkVisibility()).map(each => each.textContent)"
        return self.browser.execute_script(script, selector)

    def frame(self, name):
        return self.browser.find_element("xpath", f"//div[@id='flame']/div[text()='{name}']")

    def share(self, name):
        return round(self.frame(name).rect["width"] / self.one("#flame").rect["width"], 2)

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def activate(self, element):
        """Click it, or tap it on a touch screen, and wait until the result is painted."""
        if not self.is_in_view(element):
            self.browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
        if self.has_touch:
            self._tap(element)
        else:
            element.click()
        self.browser.execute_async_script("requestAnimationFrame(() => setTimeout(arguments[0]))")

    def _tap(self, element):
        point = self.browser.execute_script(_MIDDLE + "return {x, y}", element)
        self.browser.execute_script("window.tapped = new Promise(done => addEventListener('click', () => done()))")
        self.browser.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": "touchStart", "touchPoints": [point]})
        self.browser.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        self.browser.execute_async_script("window.tapped.then(arguments[0])")

    def is_in_window(self, element):
        script = "return box.width > 0 && box.left >= 0 && box.top >= 0"
        script += " && box.right <= innerWidth && box.bottom <= innerHeight"
        return self.browser.execute_script(_MIDDLE + script, element)

    def is_in_view(self, element):
        """It is inside the window, and nothing covers it, not even the details, which let the pointer through."""
        script = """
            const details = document.getElementById("details")?.getBoundingClientRect();
            const isUnderDetails = details?.top < y && y < details.bottom && details.left < x && x < details.right;
            return !isUnderDetails && arguments[0].contains(document.elementFromPoint(x, y));
        """
        return self.is_in_window(element) and self.browser.execute_script(_MIDDLE + script, element)

    def requests(self):
        events = (json.loads(entry["message"])["message"] for entry in self.browser.get_log("performance"))
        urls = (event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent")
        return [url for url in urls if url != "data:,"]


@pytest.fixture(scope="package")
def browser():
    with contextlib.ExitStack() as stack:
        try:
            running = stack.enter_context(chromium())
        except MissingToolchain as missing:
            pytest.skip(str(missing))
        running.get("about:blank")
        yield running


@pytest.fixture
def page(browser, tmp_path):
    """Whatever a test does, the page asks for nothing and logs nothing."""
    made = Page(browser, tmp_path / "page.html")
    yield made
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": False})
    assert browser.get_log("browser") == []
    assert made.requests() == [made.path.as_uri()]
