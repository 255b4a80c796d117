import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness.gateway import Gateway
from tests.harness.world import START
from tests.stack.page.visitor import PHONE, Visitor

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs chromium on PATH: apt install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def gateway(world):
    with Gateway(world) as gateway:
        yield gateway


@pytest.fixture
def visitors(browser, gateway):
    """Makes people with phones in Berlin. A script error or a blocked asset fails the test."""
    errors = []
    with ExitStack() as contexts:

        def new():
            context = browser.new_context(
                viewport=PHONE,
                timezone_id="Europe/Berlin",
                locale="en-GB",
                permissions=["clipboard-read", "clipboard-write"],
            )
            contexts.enter_context(context).clock.install(time=START)
            context.on("weberror", lambda error: errors.append(error.error))
            context.on(
                "console", lambda line: "Security Policy" in line.text and errors.append(line)
            )
            return Visitor(context.new_page(), gateway)

        yield new
    assert not errors


@pytest.fixture
def owner(visitors):
    return visitors()
