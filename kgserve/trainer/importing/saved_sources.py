"""The [sources.NAME] tables of kgserve.toml, and the state that makes their imports incremental."""

import glob
import hashlib
from collections.abc import Callable, Mapping
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from kgserve.store.database import open_database
from kgserve.store.errors import UserError
from kgserve.store.metadata import read_metadata, write_metadata
from kgserve.store.settings import Settings
from kgserve.trainer.importing.mapping import ColumnMapping
from kgserve.trainer.importing.report import Report
from kgserve.trainer.importing.request import (
    ImportRequest,
    normalize_arguments,
    parse_request,
    read_inputs,
    run_request,
)
from kgserve.trainer.importing.sources.base import TableSource
from kgserve.trainer.importing.sql.connection import format_source_label, parse_source_url
from kgserve.trainer.importing.sql.queries import Cursor

# Events with one of these roles are recognised as duplicates in any subset of their source's rows.
IDENTIFYING_ROLES = {"timestamp", "event_id", "order_id"}
WATERMARK_PARSERS: dict[str, Callable[[str], Any]] = {
    "int": int,
    "float": float,
    "str": str,
    "Decimal": Decimal,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
}


def read_saved_source(settings: Settings, name: str, overrides: Mapping[str, Any] = {}) -> ImportRequest:
    """Return the request of [sources.`name`] with `overrides`. Its paths are relative to `settings.home`."""
    if name not in settings.sources:
        raise UserError(
            f"{settings.home / 'kgserve.toml'} has no [sources.{name}]. "
            f"Its sources: {', '.join(settings.sources) or 'none'}."
        )
    try:
        arguments = normalize_arguments(settings.sources[name])
        request = parse_request(arguments)
    except UserError as error:
        raise UserError(f"[sources.{name}] in kgserve.toml: {error}") from None
    home = settings.home.absolute()
    if request.directory:
        arguments["directory"] = home / request.directory.expanduser()
    for kind in ("interactions", "items", "triples"):
        arguments[kind] = [path for each in getattr(request, kind) for path in _expand_pattern(home, each)]
    return parse_request(arguments | normalize_arguments(overrides))


def _expand_pattern(home: Path, pattern: Path) -> list[Path]:
    """A pattern without matches stays as it is, so that the import fails and names it."""
    path = home / pattern.expanduser()
    matches = [] if path.exists() else glob.glob(str(pattern.expanduser()), root_dir=home)  # noqa: PTH207
    return [home / match for match in sorted(matches)] or [path]


def import_saved_source(
    settings: Settings, name: str, overrides: Mapping[str, Any] = {}, *, full_refresh: bool = False
) -> Report:
    """Import the source, without the event files and query rows that its last import has read.

    The state is saved after the import has committed, so a failure causes rows to be read again, never lost.
    """
    request = read_saved_source(settings, name, overrides)
    state_key, definition = f"source {name}", _hash_definition(request, settings)
    with open_database(settings) as database:
        state = read_metadata(database, state_key) or {}
    if full_refresh or state.get("definition") != definition:
        state = {}
    # Taken before reading: a file that grows meanwhile is read again next time.
    file_signatures = {
        str(path): _get_file_signature(path) for path in request.interactions if path.is_file()
    }
    unchanged_names = {
        file for file, signature in file_signatures.items() if signature == state.get("files", {}).get(file)
    }
    skipped_names = unchanged_names | {file for file, (size, _) in file_signatures.items() if not size}
    cursor = None
    if request.cursor_column:
        type_name, text = state.get("watermark") or ("", "")
        watermark = WATERMARK_PARSERS[type_name](text) if type_name else None
        cursor = Cursor(request.cursor_column, request.cursor_overlap_rows, watermark)

    inputs = read_inputs(request, settings.home, cursor=cursor, allow_no_events=True)
    if not isinstance(inputs, Path) and skipped_names:
        # The skipped files' columns still decide between the possible id columns of an items table.
        note = "Unchanged since the last import, or empty. --full-refresh reads all files."
        label = f"{len(skipped_names):,} event files"
        columns = state.get("event_columns") or [label]
        placeholder = TableSource(label, columns, lambda: iter(()), mapping=ColumnMapping(notes=(note,)))
        changed_inputs = [each for each in inputs.interactions if str(each) not in skipped_names]
        inputs = inputs._replace(interactions=[placeholder, *changed_inputs])
    report = run_request(settings, request, inputs, allow_no_events=True)

    event_reports = [file for file in report.files if file.types]
    watermark = cursor and cursor.get_next_watermark()
    if cursor and event_reports and IDENTIFYING_ROLES.isdisjoint(event_reports[-1].columns.values()):
        event_reports[-1].add_note("With no time, event id or order id, every import reads all rows.")
        watermark = None
    event_columns = [
        *state.get("event_columns", ()),
        *(each for file in event_reports for each in file.columns),
    ]
    if not request.dry_run:
        new_state = {
            "definition": definition,
            "files": file_signatures,
            "event_columns": list(dict.fromkeys(event_columns)),
            "watermark": None if watermark is None else (type(watermark).__name__, str(watermark)),
        }
        with open_database(settings) as database, database.transaction() as connection:
            write_metadata(connection, state_key, new_state)
    return report


def _get_file_signature(path: Path) -> list[int]:
    status = path.stat()
    # Unlike the modification time, the inode's change time cannot be preserved by a copy.
    return [status.st_size, status.st_ctime_ns]


def _hash_definition(request: ImportRequest, settings: Settings) -> str:
    """Return a digest of what decides the source's events. The credentials are not part of it."""
    url = request.source_url and parse_source_url(request.source_url.get_secret_value(), settings.home)
    definition = (
        url and format_source_label(url),
        request.interactions_query,
        request.cursor_column,
        request.options,
    )
    return hashlib.sha256(repr(definition).encode()).hexdigest()
