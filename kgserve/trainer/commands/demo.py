"""The `trainer demo` command."""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from kgserve.trainer.options import create_output_directory


def demo(
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Default: 8000, or any free port if 8000 is in use.")
    ] = None,
    keep: Annotated[
        Path | None,
        typer.Option(metavar="DIRECTORY", help="A new directory in which to keep the data and the model."),
    ] = None,
) -> None:
    """Generate a synthetic shop, train a model, serve it on loopback and print example requests.

    The demo uses a temporary directory and ignores your settings, so it never accesses your data.
    """
    from kgserve.trainer.demo.run import run_demo

    with (
        tempfile.TemporaryDirectory(prefix="kgserve-demo-") as temporary_directory,
        suppress(KeyboardInterrupt),
    ):
        run_demo(create_output_directory(keep, "--keep") if keep else Path(temporary_directory), port)
