"""An operator's first visit: empty pages, a first training, a first version that does not load, an outage."""

from contextlib import suppress

from playwright.sync_api import expect

from kgserve.store import registry
from kgserve.store.errors import UserError
from kgserve.store.runs import record_training_run
from tests.api.harness import Api, publish_synthetic_version
from tests.browser import open_strict_page
from tests.console.harness import click_link, locate_tile, open_page, read_gauges
from tests.servers import wait_until


def test_empty_server_shows_setup_steps_and_status(browser, settings, database):
    with Api(settings, "--no-auth") as api, open_strict_page(browser, api.url) as page:
        main = page.locator("main")
        page.clock.install()
        page.goto(f"{api.url}/console/")
        for tab, command in {
            "Explore": "trainer import",
            "Models": "trainer train",
            "Experiments": "trainer train",
            "Overview": "trainer import",
        }.items():
            open_page(page, tab.lower())
            expect(main).to_contain_text(command)

        with suppress(UserError), record_training_run(database):
            page.clock.fast_forward(10_000)  # the page reloads itself
            expect(page.locator("#active-run")).to_contain_text("A training is running")
            expect(main).not_to_contain_text("Train a model")
            raise UserError("Too few users.")
        with record_training_run(database):
            click_link(page, "Overview")
            click_link(page, "See why")
            expect(page.locator("#last-run")).to_have_text("The last training failed: Too few users.")
            expect(page.locator("#active-run")).to_be_visible()

        api.call("POST", "/interactions", {"user_id": "ada", "item_id": "a"})
        version = publish_synthetic_version(settings, ["a", "b"], {}, [["a", "b"]], promote=False)
        next((settings.home / "models" / version).glob("*.npy")).unlink()
        registry.promote_version(database, version, expected=None)
        wait_until(lambda: api.call("GET", "/models")["refused"])
        open_page(page, "overview")
        expect(page.locator("#serving")).to_contain_text(
            f"{version} could not be loaded, and no model is serving"
        )
        expect(locate_tile(page, "Model age")).to_have_text("—")
        gauges = read_gauges(api)
        assert (gauges["live_version_broken"], f"model_age_seconds {version}" in gauges) == (1, False)

        open_page(page, "explore")
        results, search_box = page.locator("#search-results"), page.get_by_role("searchbox")
        search_box.fill("ada")
        expect(results).to_contain_text("ada")
        api.stop()
        search_box.fill("nobody")
        expect(page.get_by_role("alert")).to_contain_text("did not respond")
        expect(results).to_be_empty()
        api.start()
        expect(results).to_contain_text("contains “nobody”")
        expect(page.get_by_role("alert")).to_have_count(0)
