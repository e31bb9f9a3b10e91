"""`kgserve keys`."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from kgserve.api.commands import HomeOption, JsonOption

if TYPE_CHECKING:
    from kgserve.store.database import Database

keys = typer.Typer(help="Create, list and revoke API keys.", no_args_is_help=True)


@keys.command("create")
def create_api_key(
    scope: Annotated[Literal["read", "write", "admin"], typer.Option(help="Each includes those before it.")],
    name: Annotated[str, typer.Option(help="What the key is for.")] = "",
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Print a new key. Only its hash is stored, so it cannot be shown again."""
    from kgserve.store.keys import create_key

    with _open_home(home, create=True) as database:
        key = create_key(database, scope, name)
    typer.echo(f"Created the {scope} key {key.key_id}. It is shown only this once.", err=True)
    print(json.dumps({"id": key.key_id, "scope": scope, "key": key.secret}) if as_json else key.secret)


@keys.command("list")
def list_api_keys(as_json: JsonOption = False, home: HomeOption = None) -> None:
    """List the keys' ids, never the keys."""
    from kgserve.store.keys import list_keys

    with _open_home(home, create=False) as database:
        api_keys = list_keys(database)
    rows = [
        {
            "id": key.key_id,
            "scope": key.scope,
            "created": datetime.fromtimestamp(key.created_at / 1e6, UTC).isoformat(timespec="seconds"),
            "state": "revoked" if key.revoked_at else "active",
            "name": key.name,
        }
        for key in api_keys
    ]
    if as_json:
        print(json.dumps({"keys": rows}))
        return
    for row in rows:
        print("{id}  {scope:5}  {created}  {state:7}  {name}".format(**row).rstrip())
    if not rows:
        typer.echo("There are no keys. `kgserve keys create --scope read` makes one.", err=True)


@keys.command("revoke")
def revoke_api_key(key_id: Annotated[str, typer.Argument(metavar="ID")], home: HomeOption = None) -> None:
    """Reject a key from the next request on, on every server."""
    from kgserve.store.keys import revoke_key

    with _open_home(home, create=False) as database:
        revoke_key(database, key_id)
    typer.echo(f"Revoked the key {key_id}.", err=True)


def _open_home(home: Path | None, *, create: bool) -> "Database":
    from kgserve.store.database import open_database
    from kgserve.store.settings import load_settings

    return open_database(load_settings(home=home), create=create)
