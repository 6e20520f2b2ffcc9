"""Debian's Chromium through Playwright. A test module takes the fixture with `from tests.browser import browser`."""

import os
import shutil
from dataclasses import dataclass, field

import pytest

DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 375, "height": 720}


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if chromium is None:
        missing = pytest.fail if os.environ.get("NEXTITEM_REQUIRE_SERVICES") else pytest.skip
        missing("Chromium is not installed: apt-get install chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as launched:
        yield launched


@dataclass
class Watch:
    """What a page has done since `watch(page)`."""

    errors: list[str] = field(default_factory=list)
    requests: list[str] = field(default_factory=list)


def watch(page):
    seen = Watch()
    page.on("console", lambda message: message.type == "error" and seen.errors.append(message.text))
    page.on("pageerror", lambda error: seen.errors.append(str(error)))
    page.on("request", lambda request: seen.requests.append(request.url))
    return seen
