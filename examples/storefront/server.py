"""The storefront's back end: it stores the placements, serves the files, and issues tokens.

Usage: python examples/storefront/server.py KGSERVE_URL ADMIN_KEY [--port 8080]
"""

import argparse
import json
import re
import uuid
from contextlib import suppress
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from kgserve_client import Client

DIRECTORY = Path(__file__).resolve().parent
CLIENT_DIRECTORY = DIRECTORY.parents[1] / "client" / "typescript" / "dist"
VISITOR_COOKIE = re.compile(r"\bkgserve_visitor=(visitor-[0-9a-f]{32})")


class StorefrontHandler(SimpleHTTPRequestHandler):
    kgserve: Client
    kgserve_url: str

    def do_POST(self) -> None:
        """Return a token for the visitor in the cookie. A real shop uses the id of its own session."""
        if self.path != "/token":
            self.send_error(404)
            return
        match = VISITOR_COOKIE.search(self.headers.get("Cookie", ""))
        visitor_id = match[1] if match else f"visitor-{uuid.uuid4().hex}"
        self._send_json(
            self.kgserve.create_token(visitor_id), f"kgserve_visitor={visitor_id}; HttpOnly; SameSite=Lax"
        )

    def do_GET(self) -> None:
        if self.path == "/config":
            self._send_json({"url": self.kgserve_url})
        else:
            super().do_GET()

    def translate_path(self, path: str) -> str:
        self.directory = str(CLIENT_DIRECTORY if path.startswith("/client/") else DIRECTORY / "public")
        return super().translate_path(path.removeprefix("/client"))

    def _send_json(self, content: Any, cookie: str = "") -> None:
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        if cookie:
            self.send_header("Set-Cookie", cookie)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve the example storefront on loopback.")
    parser.add_argument("kgserve_url")
    parser.add_argument("admin_key")
    parser.add_argument("--port", type=int, default=8080)
    arguments = parser.parse_args()
    if not CLIENT_DIRECTORY.exists():
        parser.error("the TypeScript client is not built. Run `make typescript` first.")

    kgserve = Client(arguments.kgserve_url, arguments.admin_key)
    stored_names = {placement["name"] for placement in kgserve.list_placements()}
    for name, options in json.loads((DIRECTORY / "placements.json").read_bytes()).items():
        if name not in stored_names:  # a restart keeps the edits made in the console
            kgserve.put_placement(name, **options)

    StorefrontHandler.kgserve, StorefrontHandler.kgserve_url = kgserve, arguments.kgserve_url
    with ThreadingHTTPServer(("127.0.0.1", arguments.port), StorefrontHandler) as server:
        print(f"Storefront: http://127.0.0.1:{server.server_port}", flush=True)
        with suppress(KeyboardInterrupt):
            server.serve_forever()


if __name__ == "__main__":
    main()
