"""Drives headless Chromium and Firefox through WebDriver. Neither can resolve a name, so neither reaches a host."""

import json
import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

# Each driver's path is given, so Selenium has no reason to download one. These make sure.
os.environ.update(SE_OFFLINE="true", SE_AVOID_STATS="true")

_RECORD_FAULTS = """() => {
  window.faults = [];
  for (const name of ["error", "unhandledrejection", "securitypolicyviolation"]) {
    addEventListener(name, (event) => faults.push(`${name}: ${event.message ?? event.reason ?? event.blockedURI}`));
  }
}"""


def _program(*names):
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        pytest.skip(f"needs {names[0]} on the PATH; .ci/run shows where to get it")
    return path


def _chromium(downloads):
    options = webdriver.ChromeOptions()
    options.binary_location = _program("chromium", "google-chrome")
    options.enable_bidi = True
    options.add_argument("--headless")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")
    for feature in (
        "background-networking",
        "component-update",
        "sync",
        "quic",
        "breakpad",
        "smooth-scrolling",
    ):
        options.add_argument(f"--disable-{feature}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium does not start as root without it
    preferences = {
        "download.default_directory": str(downloads),
        "profile.default_content_setting_values.automatic_downloads": 1,
    }
    options.add_experimental_option("prefs", preferences)
    return webdriver.Chrome(options, webdriver.ChromeService(_program("chromedriver")))


def _firefox(downloads):
    options = webdriver.FirefoxOptions()
    options.binary_location = _program("firefox-esr", "firefox")
    options.enable_bidi = True
    options.add_argument("--headless")
    preferences = {
        "network.dns.disabled": True,
        "network.trr.mode": 5,  # no DNS over HTTPS
        "network.proxy.type": 0,
        "network.captive-portal-service.enabled": False,
        "network.connectivity-service.enabled": False,
        "dom.push.connection.enabled": False,
        "app.normandy.enabled": False,
        "datareporting.healthreport.uploadEnabled": False,
        "datareporting.policy.dataSubmissionEnabled": False,
        "datareporting.usage.uploadEnabled": False,
        "toolkit.telemetry.unified": False,
        "general.smoothScroll": False,
        "browser.download.folderList": 2,  # the folder that is named next
        "browser.download.dir": str(downloads),
        "browser.download.alwaysOpenPanel": False,
    }
    for name, value in preferences.items():
        options.set_preference(name, value)
    return webdriver.Firefox(options, webdriver.FirefoxService(_program("geckodriver")))


LAUNCHERS = {"chromium": _chromium, "firefox": _firefox}


class Browser:
    """One tab. It fails the test if a page has a script error, or tries to load or run anything else."""

    def __init__(self, name, folder):
        self._page = folder / "page.html"
        self._downloads = folder / "downloads"
        self._downloads.mkdir()
        self.driver = LAUNCHERS[name](self._downloads)
        self.driver.script.pin(_RECORD_FAULTS)

    def open(self, html):
        self._check()
        self._page.write_text(html, "utf-8")
        self.driver.get(self._page.as_uri())

    def reload(self):
        self._check()
        self.driver.refresh()

    def forget(self):
        """Start again as a browser that has never opened the page."""
        self._check()
        self.run("localStorage.clear()")

    def _check(self):
        assert self.run("return window.faults ?? []") == []

    def resize(self, width, height):
        self.driver.browsing_context.set_viewport(
            context=self.driver.current_window_handle, viewport={"width": width, "height": height}
        )

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def each(self, selector, expression="element.innerText"):
        """The value of a JavaScript expression for every element that matches."""
        return self.run(
            f"return [...document.querySelectorAll(arguments[0])].map((element) => {expression})", selector
        )

    def text(self, selector):
        """What a person can read of the first element that matches."""
        return self.find(selector).text

    def click(self, selector, times=1):
        """Brings the element to the middle of the window, and clicks there with the mouse."""
        element = self.find(selector)
        self.run("if (!arguments[0].closest('nav')) arguments[0].scrollIntoView({block: 'center'})", element)
        mouse = ActionChains(self.driver, duration=0).move_to_element(element)
        for _ in range(times):
            mouse.click()
        mouse.perform()

    def press(self, *keys):
        ActionChains(self.driver, duration=0).send_keys(*keys).perform()

    def enter(self):
        self.press(Keys.RETURN)

    def choose_files(self, selector, *paths):
        self.find(selector).send_keys("\n".join(map(str, paths)))

    def wait(self, condition):
        return WebDriverWait(self.driver, 30, poll_frequency=0.02).until(lambda _: condition())

    def download(self, selector, name, folder):
        """Clicks a button that saves the JSON Lines file ``name``, moves it to ``folder``, and returns its records."""
        self.click(selector)
        path = self._downloads / name
        # While a download runs, it has a file of another name.
        self.wait(lambda: list(self._downloads.iterdir()) == [path] and path.stat().st_size)
        lines = path.replace(folder / name).read_text("utf-8").splitlines()
        return [json.loads(line) for line in lines]
