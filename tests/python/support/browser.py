"""Debian's Chromium, with its network off."""

import contextlib
import shutil

import pytest
from selenium import webdriver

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
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as window:
        window.set_network_conditions(offline=True, latency=0, throughput=0)
        yield Page(window)


class Page:
    def __init__(self, window):
        self.window = window

    def open(self, path):
        self.window.get(path.absolute().as_uri())

    def all(self, selector):
        return self.window.find_elements("css selector", selector)

    def texts(self, selector):
        return [found.get_attribute("textContent") for found in self.all(selector)]

    def drawn(self, selector):
        """Scrolls to a plot, and returns its traces once they are on the screen."""
        plot = self.all(f"{selector} .plot")[0]
        self.window.execute_script("arguments[0].scrollIntoView()", plot)
        wait_for(lambda: plot.find_elements("css selector", ".trace path, .hm image"), selector)
        return self.window.execute_script("return arguments[0].data", plot)

    def errors(self):
        return [
            line["message"] for line in self.window.get_log("browser") if line["level"] == "SEVERE"
        ]
