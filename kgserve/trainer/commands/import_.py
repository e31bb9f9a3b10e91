"""`trainer import`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from kgserve.trainer.importing.options import (
    DateOrder,
    DecimalMark,
)
from kgserve.trainer.options import HomeOption, JsonOption, print_json

READING_PANEL = "Reading the files"
SOURCE_PANEL = "Databases and saved sources"


def import_(
    context: typer.Context,
    directory: Annotated[
        Path | None,
        typer.Argument(help="A data set's directory, such as KGAT's, or one from `trainer export --data`."),
    ] = None,
    interactions: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Events or order lines. Repeatable.")
    ] = None,
    items: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="Products, whose columns are the graph. Repeatable."),
    ] = None,
    triples: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Head, relation, tail; or N-Triples. Repeatable.")
    ] = None,
    sync: Annotated[bool, Option("--sync", help="Hide the items that the items file lacks.")] = False,
    allow_mass_removal: Annotated[
        bool, Option("--allow-mass-removal", help="Let --sync hide a large share of the items.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the report and store nothing.")] = False,
    source_url: Annotated[
        str | None,
        Option(
            metavar="URL",
            help="The SQLAlchemy URL of a database to query. ${NAME} is an environment variable.",
            rich_help_panel=SOURCE_PANEL,
        ),
    ] = None,
    interactions_query: Annotated[
        str | None,
        Option(metavar="SQL", help="A SELECT of events or order lines.", rich_help_panel=SOURCE_PANEL),
    ] = None,
    items_query: Annotated[
        str | None, Option(metavar="SQL", help="A SELECT of products.", rich_help_panel=SOURCE_PANEL)
    ] = None,
    triples_query: Annotated[
        str | None,
        Option(metavar="SQL", help="A SELECT of head, relation and tail.", rich_help_panel=SOURCE_PANEL),
    ] = None,
    source: Annotated[
        str | None,
        Option(metavar="NAME", help="A source that is saved in kgserve.toml.", rich_help_panel=SOURCE_PANEL),
    ] = None,
    full_refresh: Annotated[
        bool,
        Option(
            "--full-refresh",
            help="Read all of --source, not only its new events.",
            rich_help_panel=SOURCE_PANEL,
        ),
    ] = False,
    format_name: Annotated[
        str | None,
        Option(
            "--format",
            metavar="NAME",
            help="The platform of an export, such as shopify; or generic. Default: detected.",
            rich_help_panel=READING_PANEL,
        ),
    ] = None,
    column: Annotated[
        list[str] | None,
        Option(
            metavar="ROLE=NAME",
            help="A column's role, as in user_id=customer, or its treatment: attribute, list, bands, "
            "property or ignore. ROLE= says that no column has the role. Repeat it for more.",
            rich_help_panel=READING_PANEL,
        ),
    ] = None,
    event_type: Annotated[
        str | None, Option("--type", help="The type of events that name none.", rich_help_panel=READING_PANEL)
    ] = None,
    map_event_type: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=TYPE",
            help='As in "Product Added=cart". NAME=skip leaves the rows out. Repeatable.',
            rich_help_panel=READING_PANEL,
        ),
    ] = None,
    no_header: Annotated[
        bool,
        Option(
            "--no-header",
            help="The first row is data. Columns are numbered, as in --column user_id=1.",
            rich_help_panel=READING_PANEL,
        ),
    ] = False,
    timezone: Annotated[
        str | None,
        Option(
            metavar="ZONE",
            help="The zone of times that name none. Default: UTC.",
            rich_help_panel=READING_PANEL,
        ),
    ] = None,
    dates: Annotated[
        DateOrder | None,
        Option(help="The order of day, month and year in 01/02/24.", rich_help_panel=READING_PANEL),
    ] = None,
    decimal: Annotated[
        DecimalMark | None, Option(help="The decimal mark of 1,234 and 1.234.", rich_help_panel=READING_PANEL)
    ] = None,
    rating_threshold: Annotated[
        float | None, Option(help="The lowest rating that is a like.", rich_help_panel=READING_PANEL)
    ] = None,
    unrated: Annotated[
        str | None,
        Option(
            metavar="VALUES",
            help='The ratings that mean "not rated", such as 0,-1; or none.',
            rich_help_panel=READING_PANEL,
        ),
    ] = None,
    whole_ids: Annotated[
        bool, Option("--whole-ids", help="Read the id 17850.0 as 17850.", rich_help_panel=READING_PANEL)
    ] = False,
    null: Annotated[
        str | None, Option(help="Text that means an empty cell, such as NULL.", rich_help_panel=READING_PANEL)
    ] = None,
    encoding: Annotated[
        str | None, Option(help="Such as utf-16 or cp1252. Default: UTF-8.", rich_help_panel=READING_PANEL)
    ] = None,
    sheet: Annotated[
        str | None, Option(help="The workbook's sheet to read.", rich_help_panel=READING_PANEL)
    ] = None,
    reband: Annotated[
        bool,
        Option("--reband", help="Recompute the bands of numeric columns.", rich_help_panel=READING_PANEL),
    ] = False,
    skip_bad_rows: Annotated[
        bool,
        Option("--skip-bad-rows", help="Leave out bad rows and count them.", rich_help_panel=READING_PANEL),
    ] = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Import events, items and triples, atomically and without duplicates.

    Tables may be CSV, TSV, Parquet, JSON, JSON Lines or xlsx, and may be compressed.
    """
    from kgserve.store.settings import load_settings
    from kgserve.trainer.importing.request import parse_request, read_inputs, run_request
    from kgserve.trainer.importing.saved_sources import import_saved_source

    # `parse_request` takes the flags by name, as it does the keys of a saved source.
    arguments = {
        name: value
        for name, value in context.params.items()
        if name not in ("source", "full_refresh", "home", "as_json")
        and value is not False
        and value not in (None, (), [])
    }
    settings = load_settings(home=home)
    if source is not None:
        report = import_saved_source(settings, source, arguments, full_refresh=full_refresh)
    else:
        request = parse_request(arguments)
        report = run_request(settings, request, read_inputs(request, Path()))
    if as_json:
        print_json(report.as_json())
    else:
        print(report)
