import pytest
from playwright.sync_api import expect

from tests.browser import PHONE_VIEWPORT, fits_viewport_width
from tests.console.harness import MARKUP, click_button, click_link, open_page

pytestmark = pytest.mark.parametrize("server", ["sqlite"], indirect=True)


def test_placement_is_created_previewed_and_deleted(page, server):
    click_link(page, "Placements")
    click_link(page, "New placement")
    page.get_by_label("Name").fill("home")
    page.get_by_label("Items", exact=True).fill("4")
    page.get_by_label("Filters, one per line").fill("colour:red")
    page.get_by_label("Boost 1").fill("2:genre:crime")
    page.get_by_label("Pin 1").fill(f"2:{MARKUP}1")
    page.get_by_label("Until").last.fill("2100-01-02T03:04")
    page.get_by_label("Other options").fill('{"exclude": ["crime-9"]}')
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#error")).to_contain_text("filter: 'colour:red'")
    assert server.http.get("/placements/home").status_code == 404

    page.get_by_label("Filters, one per line").fill("-genre:poetry")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("main h1")).to_have_text("home")
    expected = {
        "name": "home",
        "source": "personal",
        "k": 4,
        "filter": ["-genre:poetry"],
        "exclude": ["crime-9"],
        "boost": ["2:genre:crime"],
        "pin": [{"rule": f"2:{MARKUP}1", "ends_at": "2100-01-02T03:04:00Z"}],
    }
    assert server.call("GET", "/placements/home") == expected

    page.get_by_label("User id").fill("ada")
    page.keyboard.press("Enter")
    positions = page.locator(".positions li")
    expect(positions.first).to_contain_text("boosted Because of Murder")
    expect(positions.nth(1)).to_contain_text(f"Title 1 {MARKUP}")
    expect(positions.nth(1)).to_contain_text("pinned")
    page.set_viewport_size(PHONE_VIEWPORT)
    assert fits_viewport_width(page)

    page.get_by_label("Items", exact=True).fill("3")
    page.get_by_role("button", name="Save").click()
    expect(positions).to_have_count(3)
    assert server.call("GET", "/placements/home") == expected | {"k": 3}
    assert "home" not in [row["placement"] for row in server.call("GET", "/traffic")["placements"]]
    click_button(page, "Delete")
    expect(page.locator("main")).to_contain_text("No placements yet")


def test_experiment_is_started_between_two_placements(page, server):
    for name, source in ("first", "trending"), ("second", "latest"):
        server.call("PUT", f"/placements/{name}", {"source": source})
    open_page(page, "placements", name="first")
    page.get_by_label("Experiment name").fill("sources")
    page.locator("[name=challenger]").select_option("second")
    page.get_by_label("Challenger's share").fill("20")
    try:
        assert "20% of the users of first get second" in click_button(page, "Start experiment")
        expect(page.locator("#arms")).to_contain_text("Placement second")
        arms = server.call("GET", "/experiments/sources")["arms"]
        assert [(arm["placement"], arm["weight"]) for arm in arms] == [("first", 80), ("second", 20)]
    finally:
        server.http.post("/experiments/sources/stop")
        for path in "/experiments/sources", "/placements/first", "/placements/second":
            server.http.delete(path)
