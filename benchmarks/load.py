"""Load testing for the HTTP benchmarks: a temporary deployment, loopback servers and a wrk wrapper."""

import http.client
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import Annotated, Any, NamedTuple
from urllib.parse import quote

import orjson
import typer
from sqlalchemy import delete

from kgserve.store import tables
from kgserve.store.database import open_database, read_state
from kgserve.store.settings import PREFIX, Settings
from kgserve.store.sql import get_driver_connection, insert_rows
from kgserve.store.users import read_user_ids

ROUND_COUNT = 5
API_KEY = "a-key-for-a-benchmark"
HEADERS = {"Authorization": f"Bearer {API_KEY}", "Content-Type": "application/json"}

DataArgument = Annotated[
    Path,
    typer.Argument(
        exists=True, help="A directory to import and train on, or a trained home directory to copy."
    ),
]
DatabaseUrlOption = Annotated[str | None, typer.Option(help="An empty PostgreSQL database. Default: SQLite.")]
RedisUrlOption = Annotated[str | None, typer.Option(help="A Redis server that the benchmark may write to.")]
SecondsOption = Annotated[int, typer.Option(min=1, help="Duration of each load test.")]

WRK_SCRIPT = """
local requests, index = {}, 0
function init(args)
  local headers = {["Authorization"] = "Bearer " .. args[2], ["Content-Type"] = "application/json"}
  for line in io.lines(args[1]) do
    local method, path, body = line:match("(%S+) (%S+) (.*)")
    requests[#requests + 1] = wrk.format(method, path, headers, body ~= "" and body or nil)
  end
end
function request()
  index = index % #requests + 1
  return requests[index]
end
function done(summary, latency)
  local e = summary.errors
  print(summary.requests / summary.duration * 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
        e.connect + e.read + e.write + e.status + e.timeout)
end
"""


class HttpRequest(NamedTuple):
    method: str
    path: str
    body: object = None


class LoadResult(NamedTuple):
    rate: float
    median_ms: float
    p99_ms: float
    errors: float

    def __str__(self) -> str:
        summary = f"{self.rate:8,.0f} requests/s, median {self.median_ms:.2f} ms, p99 {self.p99_ms:.1f} ms"
        return summary + (f", {self.errors:.0f} ERRORS" if self.errors else "")


def run_interleaved(loads: Mapping[str, Callable[[], LoadResult]]) -> dict[str, LoadResult]:
    """Run `loads` round-robin, so that speed drift affects all equally, and return each one's medians."""
    rounds = [[run_load() for run_load in loads.values()] for _ in range(ROUND_COUNT)]
    return {
        name: LoadResult(*map(median, zip(*results, strict=True)))._replace(
            errors=sum(r.errors for r in results)
        )
        for name, results in zip(loads, zip(*rounds, strict=True), strict=True)
    }


def build_recommendation_request(user_id: str, query: str = "k=20") -> HttpRequest:
    return HttpRequest("GET", f"/users/{quote(user_id, safe='')}/recommendations?{query}")


def list_user_ids(settings: Settings) -> list[str]:
    with open_database(settings) as database:
        return list(read_user_ids(database).values())


@contextmanager
def create_deployment(data: Path, database_url: str | None, redis_url: str | None) -> Iterator[Settings]:
    """Yield the settings of a trained deployment in a temporary home directory."""
    for name in [name for name in os.environ if name.startswith(PREFIX)]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="kgserve-benchmark-") as home:
        if (data / "kgserve.db").exists():
            shutil.copytree(data, home, dirs_exist_ok=True)
        else:
            for command in ["import", str(data)], ["train"]:
                subprocess.run(
                    [sys.executable, "-m", "kgserve.trainer", *command, "--home", home], check=True
                )
        settings = Settings(home=Path(home), database_url=database_url, redis_url=redis_url)
        if database_url:
            _copy_tables(Settings(home=Path(home)), settings)
        yield settings


def _copy_tables(source: Settings, target: Settings) -> None:
    with open_database(source) as source_database, open_database(target) as target_database:
        if read_state(target_database).catalogue_revision:
            sys.exit("--database-url must name an empty database.")
        with source_database.read() as source_connection, target_database.transaction() as target_connection:
            for table in tables.metadata.sorted_tables:
                target_connection.execute(delete(table))
                insert_rows(
                    target_connection,
                    table,
                    table.c.keys(),
                    get_driver_connection(source_connection).execute(str(table.select())),
                )
        with target_database.connect() as connection:
            connection.exec_driver_sql("VACUUM ANALYZE")


class Server:
    """A server subprocess. A free loopback port is appended to `command` as its last argument."""

    def __init__(self, command: list[str], environment_variables: dict[str, str] | None = None) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        start_time = time.perf_counter()
        with tempfile.TemporaryFile() as log:
            environment = os.environ | (environment_variables or {})
            self.process = subprocess.Popen(
                [*command, str(self.port)], env=environment, stdout=log, stderr=log
            )
            while self.process.poll() is None:
                with suppress(ConnectionError), closing(self.connect()) as connection:
                    connection.request("GET", "/readyz")
                    connection.getresponse()
                    self.ready_seconds = time.perf_counter() - start_time
                    return
                time.sleep(0.02)
            log.seek(0)
            sys.exit(log.read().decode())

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.wait()

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.port)

    def run_load(self, requests: Iterable[HttpRequest], seconds: int, connections: int = 16) -> LoadResult:
        """Send `requests` cyclically with wrk for `seconds`, over `connections` connections."""
        with tempfile.TemporaryDirectory() as directory:
            script_path, requests_path = Path(directory, "replay.lua"), Path(directory, "requests")
            script_path.write_text(WRK_SCRIPT)
            lines = (
                f"{request.method} {request.path} ".encode() + (_encode_body(request) or b"")
                for request in requests
            )
            requests_path.write_bytes(b"\n".join(lines))
            command = [
                "wrk",
                "-t1",
                f"-c{connections}",
                f"-d{seconds}",
                "--timeout",
                "20",
                "-s",
                str(script_path),
            ]
            command += [f"http://127.0.0.1:{self.port}", "--", str(requests_path), API_KEY]
            output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        return LoadResult(*map(float, output.splitlines()[-1].split()))


def start_kgserve(settings: Settings, *, cache: bool, workers: int = 1, **extra_settings: object) -> Server:
    """Start `kgserve serve` with authentication and request logging enabled, as in production."""
    setting_values = settings.model_dump(include={"home", "database_url", "redis_url"}, exclude_none=True)
    setting_values |= {"api_key": API_KEY} if cache else {"api_key": API_KEY, "cache_ttl": 0}
    environment_variables = {
        PREFIX + name.upper(): str(value) for name, value in (setting_values | extra_settings).items()
    }
    return Server(
        [sys.executable, "-m", "kgserve.api", "serve", "--workers", str(workers), "--port"],
        environment_variables,
    )


def send_request(connection: http.client.HTTPConnection, request: HttpRequest) -> Any:
    connection.request(request.method, request.path, _encode_body(request), HEADERS)
    response = connection.getresponse()
    body = response.read()
    if response.status != 200:
        raise RuntimeError(f"{request.method} {request.path} returned {response.status}: {body.decode()}")
    return orjson.loads(body)


def _encode_body(request: HttpRequest) -> bytes | None:
    return None if request.body is None else orjson.dumps(request.body)
