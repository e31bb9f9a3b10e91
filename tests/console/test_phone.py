"""Every page at phone width, with users' text that contains HTML."""

from playwright.sync_api import expect

from kgserve.store.comparisons import Comparison, PairedMetric, save_comparison
from tests.browser import PHONE_VIEWPORT, fits_viewport_width
from tests.console.harness import MARKUP, click_link, open_page, publish_version

MIN_TARGET_PIXELS = 44
FIND_PROBLEMS = f"""() => {{
    const select = (selector) => [...document.querySelectorAll(selector)];
    const hiddenCells = select("main tbody td").filter((cell) => cell.textContent && !cell.checkVisibility());
    const smallTargets = select("button, select, nav a, .icon-button, .rows a").filter(
        (target) => target.checkVisibility() && target.getBoundingClientRect().height < {MIN_TARGET_PIXELS});
    const labels = select(".tick-x").filter((label) => label.getBoundingClientRect().width);
    const overlappingLabels = labels.filter((label, index) =>
        labels[index + 1]?.parentNode === label.parentNode
        && labels[index + 1].getBoundingClientRect().right + 4 > label.getBoundingClientRect().left);
    const injected = select("main img, main b");
    return [...hiddenCells, ...smallTargets, ...overlappingLabels, ...injected].map((node) => node.outerHTML);
}}"""


def test_phone_shows_every_figure_and_escapes_user_text(page, server):
    def check_page(expected_text):
        expect(page.locator("main")).to_contain_text(expected_text)
        assert (page.evaluate(FIND_PROBLEMS), fits_viewport_width(page)) == ([], True)

    page.set_viewport_size(PHONE_VIEWPORT)
    check_page("Events per day")
    open_page(page, "explore")
    page.get_by_role("searchbox").fill("<img")
    page.locator("#search-results").get_by_role("link", name=MARKUP, exact=True).click()
    check_page(f"{MARKUP} What version {server.live_version} recommends")
    expect(page.locator("details[open] .graph")).to_contain_text(f"genre{MARKUP}")
    page.locator("#list summary").last.click()
    assert page.evaluate("scrollY") > 0
    click_link(page, "Open this item")
    check_page("In the graph")
    assert page.evaluate("scrollY") == 0
    page.get_by_role("searchbox").fill(f"{MARKUP}zzz")
    check_page(f"contains “{MARKUP}zzz”")

    version = publish_version(server.settings, promote=False)
    metrics = {"ndcg": PairedMetric(value=0.1, baseline_value=0.3, interval=(-0.25, -0.15))}
    fields = {"events": "Synthetic events.", "k": 10, "users": 70, "verdict": "worse", "summary": MARKUP}
    comparison = Comparison(version=version, baseline=server.live_version, metrics=metrics, **fields)
    save_comparison(server.database, comparison)
    open_page(page, "models")
    check_page(f"better than {version} NDCG@10 0.3000 against 0.1000")
    check_page(f"worse than {server.live_version} NDCG@10 0.1000 against 0.3000")
    expect(page.get_by_role("row", name="Popularity")).to_contain_text("0.1234")
    expect(page.get_by_role("img", name="Training loss").locator("circle")).to_have_count(3)

    arms = [{"name": "a", "kind": "popular", "weight": 997}, {"name": "b", "kind": "live", "weight": 3}]
    server.call("POST", "/experiments", {"name": "phone", "arms": arms})
    server.call("POST", "/experiments/phone/stop")
    open_page(page, "experiments")
    check_page("The live version 0.3%")
    server.call("DELETE", "/experiments/phone")
