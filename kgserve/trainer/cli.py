"""The `trainer` program."""

import importlib
import io
import signal
import sys

import typer

from kgserve.installation import describe_missing_packages
from kgserve.store.errors import UserError
from kgserve.trainer.process_tuning import tune_process

# Each names a module of `commands` and the function or Typer app in it, in the order that --help shows.
COMMANDS = ["demo", "import_", "train", "evaluate", "tune", "schedule", "models", "export"]


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Import events and items, train recommendation models, and manage them.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    app.callback()(lambda: None)
    for name in COMMANDS:
        command = getattr(importlib.import_module(f"kgserve.trainer.commands.{name}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name.rstrip("_"))(command)
    return app


def main() -> None:
    if description := describe_missing_packages():
        sys.exit(f"Error: {description}")
    tune_process()
    # SystemExit runs the cleanup that removes temporary files and partial results.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # A title that the terminal cannot show must not fail a command whose work is done.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build_app()(prog_name="trainer")
    except Exception as error:
        from kgserve.index.version_files import VersionError

        if not isinstance(error, UserError | VersionError):
            raise
        sys.exit(f"Error: {error}")
