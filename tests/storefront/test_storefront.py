from urllib.parse import parse_qs

from playwright.sync_api import expect

from tests.browser import PHONE_VIEWPORT, fits_viewport_width


def get_card_ids(page, scope="main"):
    links = page.locator(f"{scope} .card").evaluate_all("cards => cards.map(card => card.hash.slice(1))")
    return [parse_qs(link)["product"][0] for link in links]


def test_sections_follow_the_clicks_of_a_visitor(page, storefront):
    def get_activity(item_id):
        return storefront.api.call("GET", f"/items/{item_id}")["attributes"]["activity"]

    credentials = set()
    page.on("request", lambda request: credentials.add(request.headers.get("authorization", "")[:11]))
    page.goto(storefront.url)
    expect(page.locator(".card")).to_have_count(20)
    assert len(set(get_card_ids(page))) == 20
    initial_ids, clicked_id = get_card_ids(page, "#for-you"), get_card_ids(page, "#new-in")[-1]
    assert any(get_activity(item_id) != get_activity(clicked_id) for item_id in initial_ids)

    card = page.locator("#new-in .card").last
    title = card.locator(".title").inner_text()
    card.click()
    expect(page.locator("h1")).to_have_text(title)
    assert len(set(get_card_ids(page)) - {clicked_id}) == 10

    page.get_by_role("button", name="Add to basket").click()
    expect(page.locator(".basket-line")).to_contain_text(title)
    assert get_activity(get_card_ids(page, "#goes-with")[0]) == get_activity(clicked_id)

    page.get_by_role("link", name="Example outdoor shop").click()
    expect(page.locator("#because-you-viewed h2")).to_have_text(f"Because you viewed {title}")
    assert [get_activity(item_id) for item_id in get_card_ids(page, "#for-you")[:2]] == [
        get_activity(clicked_id)
    ] * 2
    assert clicked_id not in get_card_ids(page)

    traffic = storefront.api.call("GET", "/traffic")["placements"]
    assert [row["placement"] for row in traffic if row["clicked"]] == ["new-in"]
    assert credentials == {"", "Bearer kgt_"}
    page.set_viewport_size(PHONE_VIEWPORT)
    assert fits_viewport_width(page)
