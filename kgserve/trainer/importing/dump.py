"""The directory that `trainer export --data` writes, and its import.

Format 2 has Parquet files for every table. Format 1 (release 0.1.0) has events, items and triples by id.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import BaseModel, TypeAdapter, ValidationError
from sqlalchemy import Connection, Table, select

from kgserve.store import schema, tables
from kgserve.store.bulk import export, table_copy
from kgserve.store.database import Database, get_current_time, open_database
from kgserve.store.errors import UserError
from kgserve.store.items import ITEM_COLUMNS, read_items
from kgserve.store.metadata import find_metadata
from kgserve.store.model_store import ModelStore
from kgserve.store.records import Item, Triple
from kgserve.store.scratch_directories import create_scratch_directory
from kgserve.store.settings import Settings
from kgserve.store.sql import fetch_rows
from kgserve.store.tombstones import find_tombstones
from kgserve.store.users import find_users
from kgserve.trainer.importing.events.ratings import UNRATED_METADATA_KEY
from kgserve.trainer.importing.report import FileReport, Report
from kgserve.trainer.importing.session import ImportSession
from kgserve.trainer.importing.sources.streams import open_text

MARKER = "kgserve-data.json"
TRIPLE_COLUMNS = pl.Schema(dict.fromkeys(Triple._fields, pl.String))
FORMAT_1_EVENT_COLUMNS = pl.Schema(
    {
        **dict.fromkeys(("user_id", "item_id", "type"), pl.String),
        **dict.fromkeys(("value", "time"), pl.Float64),
        **dict.fromkeys(("event_id", "order_id", "request_id"), pl.String),
    }
)
# The facts that say how the added events and items were read.
IMPORT_FACTS = (ITEM_COLUMNS, "rating_scale", "rating_threshold", UNRATED_METADATA_KEY)


class Manifest(BaseModel):
    """The content of MARKER. Its row counts detect an incomplete copy of the directory."""

    format: int = 1
    events: int
    items: int
    triples: int
    schema_revision: str | None = None  # format 2
    row_counts: dict[str, int] = {}  # format 2, by table
    facts: dict[str, Any] = {}  # format 1


def write_dump(database: Database, output_directory: Path) -> dict[str, int]:
    """Write one snapshot of all tables. Return the numbers of events, items and triples."""
    row_counts = dict.fromkeys(tables.metadata.tables, 0)
    deleted_item_count = 0
    with database.read() as connection:
        for name, table in tables.metadata.tables.items():
            (output_directory / name).mkdir()
            for index, frame in enumerate(table_copy.read_table(connection, table)):
                with (output_directory / name / f"{index:06}.parquet").open("wb") as file:
                    frame.write_parquet(file)
                row_counts[name] += frame.height
                deleted_item_count += int(frame["deleted"].sum()) if table is tables.items else 0
    counts = {
        "events": row_counts["events"],
        "items": row_counts["items"] - deleted_item_count,
        "triples": row_counts["triples"],
    }
    manifest = Manifest.model_validate(
        {"format": 2, "schema_revision": schema.HEAD, "row_counts": row_counts, **counts}
    )
    (output_directory / MARKER).write_text(
        manifest.model_dump_json(indent=1, exclude={"facts"}), encoding="utf-8"
    )
    return counts


def restore_dump(settings: Settings, directory: Path, *, dry_run: bool) -> Report | None:
    """Restore a format 2 export into an empty database. Return None, with no change, in any other case."""
    if not (directory / MARKER).exists() or (manifest := _read_manifest(directory)).format != 2:
        return None
    report = FileReport(str(directory), rows=sum(manifest.row_counts.values()))
    with open_database(settings) as database, _translate_read_errors(directory):
        with database.connect() as connection:
            if not table_copy.is_empty(connection):
                return None
        model_store = ModelStore(settings)
        version_names = [
            name for frame in _read_table(directory, manifest, tables.versions) for name in frame["name"]
        ]
        missing_versions = [name for name in version_names if not model_store.exists(name)]

        def read_frames(table: Table) -> Iterator[pl.DataFrame]:
            for frame in _read_table(directory, manifest, table):
                yield _exclude_versions(table, frame, missing_versions)

        counts = table_copy.restore_tables(database, read_frames, dry_run=dry_run)
    report.add_note("The database is empty, so all tables are restored.")
    if missing_versions:
        report.add_note(
            f"{len(missing_versions):,} model versions are not restored, and their experiments are stopped, "
            f"because {model_store.address} does not have their files. `trainer train` makes a new version."
        )
    return Report([report], counts, dry_run)


def _exclude_versions(table: Table, frame: pl.DataFrame, version_names: list[str]) -> pl.DataFrame:
    """Drop the registry rows of `version_names`, and stop the experiments that serve one of them."""
    if table is tables.versions:
        return frame.filter(~pl.col("name").is_in(version_names))
    if table is tables.experiments and version_names:
        uses_version = pl.col("arms").str.contains_any([f'"{name}"' for name in version_names])
        return frame.with_columns(
            pl.col("stopped_at").fill_null(pl.when(uses_version).then(get_current_time()))
        )
    return frame


def add_dump(session: ImportSession, directory: Path) -> None:
    """Add an export's events, items and triples to an import, which deduplicates them like any others."""
    manifest = _read_manifest(directory)
    with _translate_read_errors(directory):
        if manifest.format == 1:
            _add_format_1(session, directory, manifest)
        else:
            _add_format_2(session, directory, manifest)


def _add_format_1(session: ImportSession, directory: Path, manifest: Manifest) -> None:
    facts = manifest.facts
    unpublished_ids = set(facts.get(ITEM_COLUMNS, {}).pop("unlisted", ()))
    adapter = TypeAdapter(Item)
    with open_text(directory / "items.jsonl", None) as file:
        items = [adapter.validate_python({**json.loads(line), "key": 0}) for line in file]
    _check_row_count(directory / "items.jsonl", manifest.items, len(items))
    _convert_format_1_items(items, unpublished_ids)
    triples = _read_parts(directory / "triples", TRIPLE_COLUMNS, manifest.triples)
    events = _read_parts(directory / "events", FORMAT_1_EVENT_COLUMNS, manifest.events)
    _add_rows(session, directory, items, triples, events, facts)


def _convert_format_1_items(items: list[Item], unpublished_ids: set[str]) -> None:
    """Infer the source and the reason to hide, as migration 0002 does for a database."""
    for item in items:
        is_described = item.attributes or item.properties or item.group or item.hidden or item.repeatable
        item.source = "catalogue" if is_described else "graph" if item.entity else "event"
        if item.hidden and item.item_id in unpublished_ids:
            is_inherited = item.group != item.item_id and item.group in unpublished_ids
            item.hidden, item.unpublished, item.parent_unpublished = False, not is_inherited, is_inherited
    titled_items = [item for item in items if item.source != "catalogue" and item.title is not None]
    if len(titled_items) <= sum(item.source == "catalogue" for item in items):
        for item in titled_items:
            item.source = "catalogue"


def _add_format_2(session: ImportSession, directory: Path, manifest: Manifest) -> None:
    """Keys differ between databases, so the export is restored into a temporary one and read back by id."""
    with (
        create_scratch_directory() as temporary_home,
        open_database(Settings(home=temporary_home, database_url=None)) as source_database,
    ):
        table_copy.restore_tables(source_database, lambda table: _read_table(directory, manifest, table))
        with source_database.read() as source:
            with session.database.read() as target:
                _require_known_user_changes(source, target, directory)
            items = read_items(source, select(tables.items).order_by(tables.items.c.key))
            facts = {name: find_metadata(source, name) for name in IMPORT_FACTS}
            _add_rows(
                session, directory, items, export.read_triples(source), export.read_events(source), facts
            )


def _require_known_user_changes(source: Connection, target: Connection, directory: Path) -> None:
    """Refuse an export with erasures or merges that `target` lacks, since adding its rows would drop them.

    A tombstone cannot be converted for another database, whose secret differs.
    """
    digests = select(tables.tombstones.c.digest)
    erasure_count = len(set(source.scalars(digests)) - set(target.scalars(digests)))
    visitors, accounts = tables.users, tables.users.alias()
    merge_statement = select(visitors.c.user_id, accounts.c.user_id).join(
        accounts, accounts.c.key == visitors.c.merged_into
    )
    merges = dict(fetch_rows(source, merge_statement))
    user_keys = find_users(target, {*merges, *merges.values()})
    erased_ids = find_tombstones(target, merges)
    merge_count = sum(
        visitor_id not in erased_ids and user_keys.get(visitor_id, -1) != user_keys.get(account_id)
        for visitor_id, account_id in merges.items()
    )
    if erasure_count or merge_count:
        raise UserError(
            f"{directory} has {erasure_count:,} erasures and {merge_count:,} user merges that this database "
            "lacks, and they can only be restored into an empty database. Import it into a new home or "
            "database, and then import your other files there."
        )


def _add_rows(
    session: ImportSession,
    directory: Path,
    items: list[Item],
    triples: Iterable[pl.DataFrame],
    events: Iterable[pl.DataFrame],
    facts: dict[str, Any],
) -> None:
    report = session.add_file_report(directory)
    report.rows = len(items)
    change_set = session.catalogue.change_set
    change_set.replacements = {item.item_id: item for item in items}
    change_set.item_columns = facts.pop(ITEM_COLUMNS, None)
    for name in IMPORT_FACTS:
        if facts.get(name) is not None:
            session.bulk_import.set_metadata(name, facts[name])
    for frame in triples:
        change_set.triples.append(frame)
        report.rows += frame.height
    for frame in events:
        if unknown_types := set(frame["type"].unique()).difference(session.settings.event_types):
            raise UserError(
                f"{directory} has events of type {min(unknown_types)!r}. Add it to the setting event_weights."
            )
        session.bulk_import.add_events(frame, is_distinct=True)
        report.rows += frame.height
        session.on_read(report)


def _read_manifest(directory: Path) -> Manifest:
    with _translate_read_errors(directory), open_text(directory / MARKER, None) as file:
        manifest = Manifest.model_validate_json(file.read())
    if manifest.format > 2 or manifest.schema_revision not in (None, schema.HEAD):
        raise UserError(
            f"{directory} has format {manifest.format} and schema {manifest.schema_revision}, which this "
            "kgserve cannot read. Install the kgserve release that wrote it."
        )
    return manifest


def _read_table(directory: Path, manifest: Manifest, table: Table) -> Iterator[pl.DataFrame]:
    expected_count = manifest.row_counts.get(table.name, 0)
    return _read_parts(directory / table.name, table_copy.get_frame_schema(table), expected_count)


def _read_parts(directory: Path, frame_schema: pl.Schema, expected_count: int) -> Iterator[pl.DataFrame]:
    row_count = 0
    for path in sorted(directory.glob("[0-9]*.parquet")):
        frame = pl.read_parquet(path, schema=frame_schema, glob=False)
        row_count += frame.height
        yield frame
    _check_row_count(directory, expected_count, row_count)


def _check_row_count(path: Path, expected_count: int, row_count: int) -> None:
    if row_count != expected_count:
        raise UserError(
            f"Row count mismatch in {path}: {MARKER} declares {expected_count:,}, read {row_count:,}. "
            "Copy the complete directory again."
        )


@contextmanager
def _translate_read_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except (ValidationError, json.JSONDecodeError, pl.exceptions.PolarsError) as error:
        cause = " ".join(str(error).splitlines()[:3])
        raise UserError(f"{directory} is damaged: {cause}. Export it again.") from error
