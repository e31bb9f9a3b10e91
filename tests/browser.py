"""Headless Chromium, with a page that fails the test on a script error or a cross-origin request."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.servers import find_program

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PHONE_VIEWPORT = {"width": 360, "height": 740}


@contextmanager
def launch_chromium():
    program = find_program("chromium")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS) as browser,
    ):
        yield browser


@contextmanager
def open_strict_page(browser, origin):
    with browser.new_context() as context:
        page, errors = context.new_page(), []
        page.on("pageerror", errors.append)
        page.on("request", lambda request: request.url.startswith(origin) or errors.append(request.url))
        page.on("console", lambda message: "Failed to load" in message.text or errors.append(message.text))
        yield page
        assert errors == [], errors


def fits_viewport_width(page):
    return page.evaluate("document.documentElement.scrollWidth <= document.documentElement.clientWidth")
