"""The options, argument parsers and output functions that commands share."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kgserve.store.errors import UserError

if TYPE_CHECKING:
    from rich.progress import Progress

HomeOption = Annotated[
    Path | None,
    typer.Option(
        "--home",
        file_okay=False,
        help="The home directory: database, models, kgserve.toml. Default: KGSERVE_HOME, or ./kgserve-data.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]


def print_json(result: object) -> None:
    print(json.dumps(result, default=str))


def print_status(message: str) -> None:
    """Print `message` on standard error. Standard output is reserved for the result."""
    typer.echo(message, err=True)


def create_progress_bars() -> "Progress":
    """Create progress bars on standard error, drawn on a terminal or in a notebook. Text is not markup."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    if console.is_jupyter:
        from kgserve.trainer.notebook_progress import NotebookProgress

        return NotebookProgress(console=console)
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )


def parse_duration(duration: str, flag: str) -> float:
    """Return the seconds in a `duration` such as 90s, 30m, 1.5h or 2d."""
    match = re.fullmatch(r"\s*(\d+\.?\d*)\s*([smhd])\s*", duration.lower())
    if not match or not float(match[1]):
        raise typer.BadParameter(f"{duration!r} is not a duration like 90s, 30m, 1h or 2d.", param_hint=flag)
    return float(match[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86_400}[match[2]]


def create_output_directory(path: Path, flag: str) -> Path:
    """Create the directory `path` given by `flag`. Raises UserError if it exists and is not empty."""
    try:
        path.mkdir(parents=True, exist_ok=True, mode=0o700)
        if any(path.iterdir()):
            raise UserError(f"{path} is not empty. Set {flag} to a new or empty directory.")
    except OSError as error:
        raise UserError(
            f"Cannot create {path}: {error.strerror}. Set {flag} to another directory."
        ) from error
    return path.absolute()
