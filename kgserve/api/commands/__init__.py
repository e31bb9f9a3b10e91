"""The commands of `kgserve`. Each defers its slow imports, so that --help is fast."""

from pathlib import Path
from typing import Annotated

import typer

HomeOption = Annotated[
    Path | None,
    typer.Option(
        "--home", file_okay=False, help="The data directory. Default: KGSERVE_HOME, or ./kgserve-data."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
