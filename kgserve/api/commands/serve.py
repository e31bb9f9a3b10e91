"""`kgserve serve`."""

from typing import Annotated

import typer

from kgserve.api.commands import HomeOption


def serve_api(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    workers: Annotated[int, typer.Option(min=1, help="Worker processes; use one per core.")] = 1,
    no_auth: Annotated[bool, typer.Option("--no-auth", help="Require no API key. Only on loopback.")] = False,
    quiet: Annotated[bool, typer.Option("--quiet", help="Do not log each request.")] = False,
    home: HomeOption = None,
) -> None:
    """Serve recommendations over HTTP."""
    from kgserve.api.server import run_server
    from kgserve.store.settings import load_settings

    run_server(load_settings(home=home), host, port, workers, auth=not no_auth, log_requests=not quiet)
