"""The supervisor process: runs the one-time startup checks, binds the socket and starts the workers."""

import gc
import ipaddress
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
from multiprocessing.process import BaseProcess
from typing import NamedTuple

import orjson
import uvicorn
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from kgserve.api.http.logging import LOG_CONFIG, write_log
from kgserve.store.cleanup import clean_up_storage
from kgserve.store.database import open_database
from kgserve.store.errors import UserError
from kgserve.store.event_settings import store_event_settings
from kgserve.store.keys import create_first_key
from kgserve.store.model_store import ModelStore
from kgserve.store.settings import Settings, load_settings

OPTIONS_VARIABLE = "_KGSERVE_WORKER"  # passes the flags to spawned workers
SHUTDOWN_TIMEOUT_SECONDS = 20
LISTEN_BACKLOG = 2048


class WorkerOptions(NamedTuple):
    home: str
    auth: bool
    log_requests: bool


def run_server(
    settings: Settings, host: str, port: int, workers: int, *, auth: bool, log_requests: bool
) -> None:
    _validate_urls(settings)
    listener = _bind_listener(host, port, loopback_only=not auth)
    with open_database(settings) as database:
        clean_up_storage(database)
        for difference in store_event_settings(database, settings):
            write_log("warning", "replaced a stored event setting", difference=difference)
        if auth and not settings.api_key and (key := create_first_key(database)):
            print(f"Created an admin key. It is shown only once:\n\n    {key.secret}\n", flush=True)
    options = WorkerOptions(str(settings.home), auth, log_requests)
    config = uvicorn.Config(
        "kgserve.api.server:start_worker",
        factory=True,
        workers=workers,
        lifespan="on",
        http="kgserve.api.http.protocol:LongUrlProtocol",
        ws="none",
        log_config=LOG_CONFIG,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # longer than a load balancer's idle timeout, so that it closes first
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
        timeout_worker_healthcheck=60,
    )
    address = f"[{host}]" if ":" in host else host
    write_log("info", "listening", url=f"http://{address}:{listener.getsockname()[1]}", workers=workers)
    with tempfile.TemporaryDirectory(prefix="kgserve-metrics-") as metrics_directory:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = metrics_directory
        os.environ[OPTIONS_VARIABLE] = orjson.dumps(options._asdict()).decode()
        for variable in "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS":
            os.environ.setdefault(variable, "1")
        if workers > 1:
            Multiprocess(config, [listener]).run()
            return
        # uvicorn re-raises the signal after shutdown, which would skip deleting the metrics directory.
        for stop_signal in signal.SIGINT, signal.SIGTERM:
            signal.signal(stop_signal, lambda *_: sys.exit())
        uvicorn.Server(config).run([listener])


def start_worker() -> ASGIApp:
    """Create a worker's application. The import is deferred until `run_server` has set the environment."""
    gc.disable()  # re-enabled when the worker is ready; startup creates little garbage
    if parent := multiprocessing.parent_process():
        threading.Thread(target=_exit_with_parent, args=[parent], daemon=True).start()
    from kgserve.api.app import create_app

    options = WorkerOptions(**orjson.loads(os.environ[OPTIONS_VARIABLE]))
    return create_app(load_settings(home=options.home), auth=options.auth, log_requests=options.log_requests)


def _exit_with_parent(parent: BaseProcess) -> None:
    """Terminate this worker when `parent` exits. An orphaned worker would keep the port bound."""
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)


def _validate_urls(settings: Settings) -> None:
    """Reject a malformed model store or Redis URL, without connecting to either server."""
    ModelStore(settings)
    if settings.redis_url:
        from kgserve.api.serving.redis_client import parse_redis_url

        parse_redis_url(settings.redis_url)


def _bind_listener(host: str, port: int, *, loopback_only: bool) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(
            host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )[0]
        if loopback_only and not ipaddress.ip_address(address[0]).is_loopback:
            raise UserError(
                f"--no-auth requires a loopback address, but --host is {host}. "
                "Use --host 127.0.0.1, or remove --no-auth."
            )
        listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen(LISTEN_BACKLOG)  # connections queue until the workers are ready
    except OSError as error:
        raise UserError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from error
    return listener
