"""Debian's Chromium, which reaches nothing but loopback."""

import contextlib
import functools
import shutil

import pytest
from selenium import webdriver
from selenium.common import StaleElementReferenceException
from selenium.webdriver import ActionChains

from harness import wait_for


@contextlib.contextmanager
def chromium():
    browser, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not browser or not driver:
        pytest.skip("it needs the packages chromium and chromium-driver")
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    for flag in (
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-dev-shm-usage",
        "--window-size=1280,900",
        "--disable-background-networking",
        "--disable-component-update",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as window:
        yield Page(window)


def again_if_redrawn(action):
    """A live page may replace an element between its being found and its being used."""

    @functools.wraps(action)
    def patiently(*arguments):
        def attempt():
            with contextlib.suppress(StaleElementReferenceException):
                return [action(*arguments)]

        return wait_for(attempt, "an element that stays")[0]

    return patiently


class Page:
    def __init__(self, window):
        self.window = window

    def open(self, address):
        """A report's path or a server's URL."""
        self.window.get("about:blank")
        self.errors()
        self.window.get(address if isinstance(address, str) else address.absolute().as_uri())

    def all(self, selector):
        return self.window.find_elements("css selector", selector)

    def each(self, selector, expression):
        """What this JavaScript gives for each element `e`."""
        script = f"return [...document.querySelectorAll(arguments[0])].map((e) => {expression})"
        return self.window.execute_script(script, selector)

    def texts(self, selector):
        return self.each(selector, "e.textContent")

    @again_if_redrawn
    def click(self, selector, number=0):
        wait_for(lambda: self.all(selector)[number:], selector)[0].click()

    def shown(self, selector):
        """Waits until there is such an element, and returns the texts of all."""
        return wait_for(lambda: self.texts(selector), selector)

    def scroll_to(self, selector):
        self.shown(selector)
        script = "document.querySelector(arguments[0]).scrollIntoView({block: 'center'})"
        self.window.execute_script(script, selector)

    @again_if_redrawn
    def tip_at(self, selector, across, down=0.5):
        """Points at these shares of an element's width and height, and reads the tooltip."""
        self._moved_to(selector, across, down).perform()
        return self.texts("#tip:not([hidden]) > div")

    @again_if_redrawn
    def drag(self, selector, start, end):
        self._moved_to(selector, start).click_and_hold().perform()
        self._moved_to(selector, end).release().perform()

    def _moved_to(self, selector, across, down=0.5):
        self.scroll_to(selector)
        element = self.all(selector)[0]
        width, height = element.size["width"] - 2, element.size["height"] - 2
        offset = round(width * (across - 0.5)), round(height * (down - 0.5))
        return ActionChains(self.window, duration=0).move_to_element_with_offset(element, *offset)

    def errors(self):
        return [
            line["message"] for line in self.window.get_log("browser") if line["level"] == "SEVERE"
        ]
