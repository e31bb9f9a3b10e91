"""`kgserve backup` and `kgserve restore`."""

from pathlib import Path
from typing import Annotated

import typer

from kgserve.api.commands import HomeOption


def back_up_home(
    output_directory: Annotated[
        Path, typer.Argument(metavar="DIRECTORY", help="A directory that does not exist yet.")
    ],
    home: HomeOption = None,
) -> None:
    """Copy the SQLite database, the model versions and kgserve.toml, while the service runs."""
    from kgserve.store.backup import create_backup
    from kgserve.store.settings import load_settings

    for name in create_backup(load_settings(home=home), output_directory):
        typer.echo(f"The backup lacks version {name}: its files are missing from the model store.", err=True)
    print(f"Wrote {output_directory}. `kgserve restore {output_directory}` restores it.")


def restore_home(
    backup_directory: Annotated[Path, typer.Argument(metavar="DIRECTORY", help="The backup.")],
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite an existing database.")] = False,
    home: HomeOption = None,
) -> None:
    """Copy a backup to the configured SQLite database and model store."""
    from kgserve.store.backup import restore_backup

    print(f"Restored {backup_directory} to {restore_backup(backup_directory, home, replace=replace)}.")
