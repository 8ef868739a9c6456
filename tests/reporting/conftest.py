import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

import certify

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="package")
def tab():
    """One tab for all these tests. Playwright's event loop ends with them."""
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page()


@pytest.fixture
def show(tab, here):
    """Proves a statement, writes its report, and opens that on a phone."""

    def call(head, domain=None, *, weakest=0, data=None, **asked):
        result = certify.prove(head, domain, **asked)
        certify.report(result, head, "r.html", weakest=weakest, data=data)
        tab.set_viewport_size({"width": 390, "height": 800})
        tab.emulate_media(media="screen", color_scheme="light")
        tab.goto((here / "r.html").as_uri())
        return tab

    return call
