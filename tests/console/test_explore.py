"""Search, histories, explanations and the simulated visitor, in Chromium."""

import pytest
from playwright.sync_api import expect
from sqlalchemy import func, select

from kgserve.store.tables import served_lists
from tests.console.harness import ITEMS, click_link, open_page

TITLES = {
    "Misérables, Les (1995)": ["les miserables", "LES MISÉRABLES"],
    "WALL·E (2008)": ["wall-e", "walle"],
    "Schindler's List (1993)": ["schindlers list", "Schindler\N{RIGHT SINGLE QUOTATION MARK}s"],
    "Straße nach Łódź": ["strasse lodz"],
    "千と千尋": ["千尋"],
}


def test_search_ignores_case_accents_and_punctuation_and_works_by_keyboard(page, server):
    open_page(page, "explore")
    search_box, results = page.get_by_role("searchbox"), page.locator("#search-results li > a:first-child")
    search_box.fill("murder")
    expect(page.locator("#search-results h2")).to_contain_text("30 of 40")

    titles = [*TITLES, "A wallet for the wall"]
    server.call(
        "POST", "/items", [{"item_id": f"film-{n}", "title": title} for n, title in enumerate(titles)]
    )
    user_ids = ["customer-4", "customer-777", "customer-7770", "Zoë.Ørsted@Example.org"]
    server.call("POST", "/interactions", [{"user_id": user, "item_id": "crime-0"} for user in user_ids])
    for expected_title, queries in (TITLES | {user_ids[-1]: ["zoe.orsted", "ZOË"]}).items():
        for query in queries:
            search_box.fill("")
            search_box.fill(query)
            expect(results.first).to_have_text(expected_title)

    search_box.fill("customer-4")
    expect(results).to_have_text(["customer-4"])
    search_box.fill("CUSTOMER-777")
    search_box.press("Enter")
    expect(page.locator("main h1")).to_have_text("customer-777")
    search_box.fill("customer-777")
    search_box.press("ArrowDown")
    expect(results.first).to_be_focused()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator("main h1")).to_have_text("customer-7770")

    server.call("DELETE", "/users/customer-4")
    server.call("DELETE", "/items/film-1")
    server.call("PATCH", "/items/film-5", {"title": "A purse"})
    for query in "customer-4", "walle":
        search_box.fill(query)
        expect(page.locator("#search-results")).to_contain_text(f"contains “{query}”")


def test_user_page_shows_dated_history_and_the_api_scores_and_reasons(page, server):
    events = [
        {"user_id": "bea", "item_id": f"crime-{n % 8}", "timestamp": f"2019-03-01T10:{n:02}:00Z"}
        for n in range(55)
    ]
    server.call(
        "POST", "/interactions", [*events, {"user_id": "bea", "item_id": "crime-9", "type": "return"}]
    )
    open_page(page, "explore", user="bea", utm_source="newsletter")
    expect(page.locator("#history header")).to_contain_text("56 events")
    expect(page.locator("#history time").last).to_have_text("1 Mar 2019")
    expect(page.locator("#history li a").first).to_have_attribute("title", "Murder 9 · crime-9")

    items = server.call("GET", "/users/bea/recommendations", explain=True)["items"]
    expect(page.locator("#list summary strong")).to_have_text([item["title"] for item in items])
    scores = {name: abs(score) for name, score in items[0]["components"].items() if score}
    widths = page.locator("#list .bar").first.evaluate(
        "bar => [...bar.querySelectorAll('rect')].map(rect => rect.getBoundingClientRect().width)"
    )
    assert [width / sum(widths) for width in widths] == pytest.approx(
        [score / sum(scores.values()) for score in scores.values()], abs=0.01
    )
    definitions = page.locator("#list .definitions")
    assert set(scores) <= set(definitions.locator("dt").all_inner_texts())
    assert all(len(text) > 20 for text in definitions.locator("dd").all_inner_texts())
    drawn_titles = page.locator("#list .explanation").evaluate_all(
        "rows => rows.map(row => [...row.querySelectorAll('ul:first-child a')].map(link => link.text))"
    )
    assert drawn_titles == [[reason["title"] for reason in item["because"]["history"]] for item in items]
    expect(page.locator("details[open] .graph .highlighted").first).to_have_text("genrecrime")

    click_link(page, "Older events")
    expect(page.locator("#history li")).to_have_count(6)


def test_visitor_history_survives_navigation_and_is_not_stored(page, server):
    def read_stored_state():
        server.call("GET", "/traffic")
        with server.database.connect() as connection:
            return server.call("GET", "/stats"), connection.scalar(
                select(func.count()).select_from(served_lists)
            )

    initial_state, history = read_stored_state(), page.locator("#history li")
    open_page(page, "explore")
    page.get_by_role("searchbox").fill("sonnet 3")
    page.locator("#search-results").get_by_label("Add Sonnet 3 to the history").click()
    expect(page.locator("#list summary strong").first).to_contain_text("Sonnet")
    expect(page.get_by_role("searchbox")).to_be_focused()

    # The second click of a double click arrives after the list has been replaced.
    add_link = page.locator("#list .icon-button").first
    add_link.click()
    expect(history).to_have_count(2)
    url = page.url
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    assert page.url == url
    expect(add_link).to_be_focused()

    click_link(page, "Open this item")
    click_link(page, "Back to the visitor (2 added)")
    page.get_by_role("link", name="Remove Sonnet 3").click()
    expect(history).to_have_count(1)
    page.go_back()
    expect(history).to_have_count(2)
    click_link(page, "Clear")
    expect(page.locator("#list h2")).to_have_text("Popular items")

    open_page(page, "explore", visit=list(ITEMS)[:50])
    expect(page.locator("main .notice")).to_contain_text("The history is full")
    expect(page.locator("#list a.icon-button")).to_have_count(0)
    assert read_stored_state() == initial_state
