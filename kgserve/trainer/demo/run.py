"""Run the import, training and server in sequence, in a separate home directory."""

import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import orjson

from kgserve.store.errors import UserError
from kgserve.store.settings import PREFIX, load_settings
from kgserve.trainer.demo.shop import write_shop
from kgserve.trainer.demo.traffic import add_traffic
from kgserve.trainer.importing.options import ImportOptions
from kgserve.trainer.importing.run import run_import
from kgserve.trainer.importing.session import InputFiles
from kgserve.trainer.options import print_status

HOST = "127.0.0.1"
DEFAULT_PORT = 8000
EXAMPLE_USER_ID = "customer-1"
# (description, path, JSON body)
EXAMPLE_REQUESTS = (
    (
        "Recommendations for a customer, with explanations",
        f"/users/{EXAMPLE_USER_ID}/recommendations?k=3&explain=true",
        None,
    ),
    (
        "Filtered to camping items with a price of at most 60",
        f"/users/{EXAMPLE_USER_ID}/recommendations?k=3&filter=activity:Camping&filter=price:..60",
        None,
    ),
    ("Items similar to this tent", "/items/cairn-tent/similar?k=3", None),
    ("Bought together with this stove", "/baskets/recommendations", {"item_ids": ["ember-stove"], "k": 3}),
    (
        "A new customer buys a rope",
        "/interactions",
        {"user_id": "you", "item_id": "fjell-rope", "type": "purchase"},
    ),
    ("The purchase affects their recommendations immediately", "/users/you/recommendations?k=3", None),
)


def run_demo(home_directory: Path, port: int | None) -> None:
    """Build the demo in `home_directory`, and serve it on `port` until interrupted."""
    port = _find_free_port(port)
    # Clear KGSERVE_* so that no process of the demo uses the user's database, cache or model store.
    for name in [name for name in os.environ if name.upper().startswith(PREFIX)]:
        del os.environ[name]
    api_key = f"demo-{secrets.token_urlsafe(18)}"
    os.environ |= {f"{PREFIX}HOME": str(home_directory), f"{PREFIX}API_KEY": api_key}
    os.environ[f"{PREFIX}CORS_ORIGINS"] = "*"  # for examples/storefront; every request still needs the key
    # Threads do not speed up a model this small, and they contend for cores on a loaded machine.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    settings = load_settings()

    counts = run_import(
        settings, InputFiles(*([path] for path in write_shop(home_directory))), ImportOptions()
    ).counts
    print_status(f"Imported a synthetic shop: {counts.events_stored:,} events, {counts.items:,} items.")
    if subprocess.call(_build_command("trainer", "train", "--device", "cpu"), stdout=sys.stderr):
        raise UserError("The demo's `trainer train` subprocess failed. See its error output above.")
    add_traffic(settings)

    log_path = home_directory / "server.log"
    with log_path.open("wb") as output:
        command = _build_command("api", "serve", "--host", HOST, "--port", str(port))
        server = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        while server.poll() is None and not _is_ready(port):
            time.sleep(0.1)
        if server.poll() is None:
            print(_format_instructions(f"http://{HOST}:{port}", api_key), flush=True)
        # Polars makes SIGINT restart system calls, so a blocking wait() would not be interrupted.
        while server.poll() is None:
            time.sleep(0.2)
        if server.returncode:
            log_tail = log_path.read_text(errors="replace")[-2000:]
            raise UserError(f"The demo's server exited with status {server.returncode}:\n{log_tail}")
    finally:
        server.terminate()
        server.wait()


def _build_command(package: str, *arguments: str) -> list[str]:
    """Build a command line. -P stops a ./kgserve directory from shadowing the installed package."""
    return [sys.executable, "-P", "-m", f"kgserve.{package}", *arguments]


def _find_free_port(requested_port: int | None) -> int:
    for port in (DEFAULT_PORT, 0) if requested_port is None else (requested_port,):
        with suppress(OSError), socket.create_server((HOST, port)) as listener:
            return int(listener.getsockname()[1])
    raise UserError(f"Cannot listen on port {requested_port}. Choose another with --port.")


def _is_ready(port: int) -> bool:
    with suppress(OSError, HTTPException), closing(HTTPConnection(HOST, port, timeout=5)) as connection:
        connection.request("GET", "/readyz")
        return connection.getresponse().status == 200
    return False


def _format_instructions(url: str, api_key: str) -> str:
    lines = [
        f"\nServing on {url}. Try these in another terminal:\n",
        f"AUTH='Authorization: Bearer {api_key}'",
    ]
    for description, path, body in EXAMPLE_REQUESTS:
        body_arguments = (
            f" -H 'Content-Type: application/json' \\\n  -d '{orjson.dumps(body).decode()}'" if body else ""
        )
        lines += ["", f"# {description}", f"curl -H \"$AUTH\" '{url}{path}'{body_arguments}"]
    links = [f"Console:  {url}/console (its key is {api_key})", f"API docs: {url}/docs"]
    return "\n".join([*lines, "", *links, "Ctrl-C stops the demo."])
