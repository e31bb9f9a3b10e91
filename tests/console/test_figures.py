"""Overview and Experiments in Chromium, checked against the API and against counts made in the test."""

from datetime import UTC, datetime

from playwright.sync_api import expect

from kgserve.store.database import get_current_time
from kgserve.store.online.served import HOUR, ServedList, create_request_id, parse_request_time, record_lists
from tests.console.harness import click_button, click_link, locate_tile, open_page


def test_overview_equals_traffic_route_for_each_span(page, server):
    spans = {"24 hours": 1, "7 days": 7, "30 days": 30}
    initial_counts = [server.call("GET", "/traffic", days=days)["lists"] for days in spans.values()]
    # One list and one event every 5 hours, none within an hour of the start of a span.
    times = [get_current_time() - hours * HOUR for hours in range(2, 800, 5)]
    lists = [ServedList(create_request_id(at), "cy", server.live_version, "personal") for at in times]
    record_lists(server.database, lists, 60)
    event = {"user_id": "cy", "item_id": "crime-3", "type": "cart"}
    events = [event | {"timestamp": at // 10**6} for at in times]
    clicks = [event | {"type": "click", "request_id": served.request_id} for served in lists[:2]]
    server.call("POST", "/interactions", [*events, *clicks, event | {"timestamp": "1996-04-01T00:00:00Z"}])

    for (label, days), initial_count, count in zip(spans.items(), initial_counts, (5, 34, 144), strict=True):
        traffic = server.call("GET", "/traffic", days=days)
        assert (traffic["lists"] - initial_count, traffic["events"]["cart"]) == (count, count)
        click_link(page, label)
        expect(locate_tile(page, "Lists")).to_have_text(f"{traffic['lists']:,}")
        expect(locate_tile(page, "Events")).to_have_text(f"{sum(traffic['events'].values()):,}")
        expect(locate_tile(page, "Click-through")).to_have_text(f"{traffic['click_through']:.1%}")

    click_link(page, "All time")
    expect(locate_tile(page, "Events")).to_have_text(f"{server.call('GET', '/stats')['interactions']:,}")
    expect(page.locator("main")).to_contain_text("Events per year")
    tooltips = page.locator(".plot").first.locator("title").all_text_contents()
    assert [tooltip.split()[0] for tooltip in tooltips] == [
        str(year) for year in range(1996, datetime.now(UTC).year + 1)
    ]
    assert "cart: 1\n" in tooltips[0]


def test_experiment_counts_through_merges_and_within_the_same_second(page, server):
    open_page(page, "experiments")
    page.get_by_label("Name").fill("home-page")
    for arm in "control", "challenger":
        page.locator(f"[name={arm}]").select_option("external")
    expect(page.locator("#external-warning")).to_be_visible()
    page.get_by_role("button", name="Start").click()
    expect(page.locator("[name=challenger]:invalid")).to_be_visible()
    page.locator("[name=challenger]").select_option(label=f"{server.live_version} (live)")
    assert "will be empty" in click_button(page, "Start")
    expect(page.locator("#conversion")).to_contain_text("No user has been served")
    assert server.call("GET", "/experiments/home-page")["sources"] == ["personal"]

    user_counts, events = {"control": 0, "challenger": 0}, []
    for n in range(80):
        lists = [server.call("GET", f"/users/{name}-{n}/recommendations") for name in ("v", "a", "a")]
        server.call("POST", f"/users/a-{n}/merge", {"from": f"v-{n}"})
        user_counts[lists[0]["arm"]] += 1
        if lists[0]["arm"] == "challenger":
            second = parse_request_time(lists[0]["request_id"]) // 10**6
            event = {"user_id": f"a-{n}", "item_id": "crime-0", "timestamp": second}
            events += [
                event | {"type": "click", "request_id": lists[2]["request_id"]},
                event | {"type": "purchase"},
            ]
    server.call("POST", "/interactions", events)

    assert click_button(page, "Stop").startswith("Stop home-page?")
    expect(page.locator(".rates .badge")).to_have_text(["better", "better"])
    control, challenger = user_counts.values()
    expected_rows = [[control, 3 * control, 0, 0, 0], [challenger, 3 * challenger, *[challenger] * 3]]
    fields = ("users", "lists", "clicked", "buyers", "purchases")
    results = server.call("GET", "/experiments/home-page")["results"]
    assert [[result[field] for field in fields] for result in results] == expected_rows
    rows = page.locator("#arms tbody tr").all()
    assert [list(map(int, row.locator("td").all_inner_texts()[2:])) for row in rows] == expected_rows

    page.get_by_label("Name").fill("home-page")
    click_button(page, "Start")
    expect(page.get_by_role("alert")).to_contain_text("Choose another name")
    server.call("DELETE", "/experiments/home-page")
