"""Sign-in, slow and failed requests, unknown addresses, and the public routes, in Chromium."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import expect

from tests.browser import open_strict_page
from tests.console.harness import click_link, open_page, sign_in

PREFIX = "/shop/recommender"


@contextmanager
def start_prefix_proxy(api):
    """Yield the URL of a loopback proxy that serves `api` only below PREFIX."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(f"{PREFIX}/"):
                return self.send_error(404)
            response = api.http.get(self.path.removeprefix(PREFIX))
            self.send_response(response.status_code)
            for header in response.headers.items():
                self.send_header(*header)
            self.end_headers()
            return self.wfile.write(response.content)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}{PREFIX}"
        proxy.shutdown()


def test_rejected_admin_key_does_not_end_the_session_of_a_read_key(page, server):
    heading, alert = page.locator("h1:visible"), page.get_by_role("alert")
    page.get_by_role("button", name="Sign out").click()
    sign_in(page, "a-wrong-key")
    expect(alert).to_have_text("That key is unknown or revoked.")
    sign_in(page, server.read_key)
    expect(heading).to_have_text("Overview")
    click_link(page, "Models")
    expect(alert).to_have_text("This page needs an admin key.")
    sign_in(page, "a-wrong-key")
    expect(alert).to_have_text("That key is unknown or revoked.")
    click_link(page, "Overview")
    expect(heading).to_have_text("Overview")
    click_link(page, "Models")
    sign_in(page)
    expect(heading).to_have_text("Models")


def test_frozen_server_leaves_no_stale_user_and_sign_out_drops_late_responses(page, server):
    open_page(page, "explore", user="ada")
    server.suspend()
    try:
        page.goto(f"{server.url}/console#explore?user=adam")
        expect(page.get_by_role("alert")).to_have_text("The server is slow to respond.")
        assert page.locator("main").inner_html() == ""
        page.get_by_role("button", name="Sign out").click()
        expect(page.locator("h1:visible")).to_have_text("Sign in")
    finally:
        server.resume()
    server.call("GET", "/users/adam/interactions")
    assert "ada" not in page.url + page.title() + page.locator("main").inner_html()
    expect(page.get_by_role("alert")).to_have_count(0)
    assert page.evaluate("sessionStorage.length + localStorage.length + document.cookie.length") == 0


def test_unknown_user_item_version_and_experiment_are_not_found(page, server):
    for name, parameters in (
        ("explore", {"user": "Ada"}),
        ("explore", {"item": "<b>gone"}),
        ("models", {"name": "pruned"}),
        ("experiments", {"name": "deleted"}),
    ):
        open_page(page, name, **parameters)
        expect(page.locator("main .empty")).to_contain_text(["Not found"])
        expect(page.locator("main .empty")).to_contain_text(f"“{next(iter(parameters.values()))}”")
        expect(page.locator("main .empty a")).to_be_visible()
        expect(page.locator("main").get_by_role("button", name="Promote")).to_have_count(0)
        assert server.http.get(f"/console/pages/{name}", params=parameters).status_code == 404


def test_root_console_and_api_viewer_work_offline_behind_a_path_prefix(browser, server):
    with start_prefix_proxy(server) as url, open_strict_page(browser, (url, "data:")) as page:
        page.goto(f"{url}/")
        expect(page.locator("main h1")).to_have_text("Overview")
        page.goto(f"{url}/docs/")
        page.locator(".opblock-summary", has_text="/healthz").click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".request-url pre")).to_have_text(f"{url}/healthz")
        expect(page.locator(".live-responses-table")).to_contain_text('"status": "ok"')


def test_pages_require_a_key_and_load_nothing_from_other_origins(server):
    with server.client(None) as anonymous_client:
        policy = anonymous_client.get("/console").headers["Content-Security-Policy"]
        pages = ("overview", "explore", "search?text=a", "models", "experiments")
        assert {anonymous_client.get(f"/console/pages/{page}").status_code for page in pages} == {401}
        assert anonymous_client.get("/console/..%2Froutes.py").status_code == 404
    sources = {source for rule in policy.split("; ") for source in rule.split()[1:]}
    assert (sources, "default-src 'none'" in policy) == ({"'none'", "'self'", "data:"}, True)
    assert server.http.get("/console/pages/search?text=%00").status_code == 422
