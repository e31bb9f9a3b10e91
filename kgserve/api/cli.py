"""The `kgserve` program."""

import sys

import typer

from kgserve.api.commands.backup import back_up_home, restore_home
from kgserve.api.commands.doctor import run_doctor
from kgserve.api.commands.event_settings import show_event_settings
from kgserve.api.commands.keys import keys
from kgserve.api.commands.migrate import migrate_database
from kgserve.api.commands.serve import serve_api
from kgserve.store.errors import UserError

app = typer.Typer(
    help="Serve recommendations, and administer the service.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("serve")(serve_api)
app.command("doctor")(run_doctor)
app.command("migrate")(migrate_database)
app.command("backup")(back_up_home)
app.command("restore")(restore_home)
app.command("event-settings")(show_event_settings)
app.add_typer(keys, name="keys")


def main() -> None:
    try:
        app(prog_name="kgserve")
    except UserError as error:
        sys.exit(f"Error: {error}")
