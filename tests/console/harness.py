"""The synthetic shop of the console's tests, and the steps that an operator takes in the browser."""

import re
from urllib.parse import urlencode

from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from tests.api.harness import ADMIN_KEY, publish_synthetic_version

MARKUP = '<img src=x onerror="document.title=1"><b>&amp;\'#?/'
ITEMS = {
    **{f"crime-{n}": (f"Murder {n}", "crime") for n in range(40)},
    **{f"poetry-{n}": (f"Sonnet {n}", "poetry") for n in range(20)},
    **{f"{MARKUP}{n}": (f"Title {n} {MARKUP} {'long' * 40}", MARKUP) for n in range(3)},
}
LINKS = {item_id: [("genre", genre)] for item_id, (_, genre) in ITEMS.items()}
HISTORIES = [[item for item in ITEMS if ITEMS[item][1] == genre] for genre in ("crime", "poetry", MARKUP)]


def publish_version(settings, **options):
    return publish_synthetic_version(settings, list(ITEMS), LINKS, HISTORIES * 5, **options)


def sign_in(page, key=ADMIN_KEY):
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")


def click_link(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def click_button(page, name):
    """Click a button, accept its confirmation dialog, and return the dialog's text."""
    messages = []
    page.once("dialog", lambda dialog: (messages.append(dialog.message), dialog.accept()))
    page.get_by_role("button", name=name, exact=True).click()
    return messages[0]


def open_page(page, name, /, **parameters):
    """Follow a link to a page without reloading the document, and wait until the page is shown."""
    page.evaluate(
        """hash => {
            document.querySelector("main").replaceChildren();
            history.pushState(null, "", hash);
            dispatchEvent(new HashChangeEvent("hashchange"));
        }""",
        f"#{name}?{urlencode(parameters, doseq=True)}",
    )
    expect(page.locator("main h1")).to_be_visible()


def locate_tile(page, label):
    return page.locator(".tile", has=page.locator("dt", has_text=label)).locator("dd").first


def locate_live_version(page):
    return page.locator("#versions th", has=page.locator(".badge", has_text=re.compile("^live"))).locator("a")


def read_gauges(api):
    """Return the samples of /metrics, by name followed by the label values."""
    families = text_string_to_metric_families(api.http.get("/metrics").text)
    return {
        " ".join([sample.name.removeprefix("kgserve_"), *sample.labels.values()]): sample.value
        for family in families
        for sample in family.samples
    }
