"""RecBole's atomic files: NAME.inter, and NAME.item, NAME.kg and NAME.link where they exist."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl

from kgserve.store.errors import UserError
from kgserve.trainer.importing import columns
from kgserve.trainer.importing.mapping import ColumnMapping, TableKind, Treatment
from kgserve.trainer.importing.session import ImportSession
from kgserve.trainer.importing.sources import streams
from kgserve.trainer.importing.sources.base import TableSource
from kgserve.trainer.importing.sources.delimited import TextLayout, open_with_layout
from kgserve.trainer.importing.tables import Table

TREATMENTS_BY_FIELD_TYPE = {"token_seq": Treatment.WORDS, "float_seq": Treatment.IGNORE}


def add_recbole(session: ImportSession, directory: Path) -> None:
    all_paths = sorted(directory.glob("*.inter"))
    # A data set that is already split has NAME.train.inter beside files that must stay unread.
    event_paths = [path for path in all_paths if path.name.endswith(".train.inter")] or all_paths
    if len(event_paths) > 1:
        names = ", ".join(path.name for path in event_paths)
        raise UserError(f"{directory} has several .inter files: {names}. Keep one data set in a directory.")
    name = event_paths[0].name.removesuffix(".inter").removesuffix(".train")
    items_path, graph_path, links_path = (directory / f"{name}.{suffix}" for suffix in ("item", "kg", "link"))
    if items_path.exists():
        source = _open_source(session, items_path)
        treatments = {
            column: treatment
            for column in source.columns
            if (treatment := TREATMENTS_BY_FIELD_TYPE.get(column.rpartition(":")[2]))
            and "description" not in columns.normalize_name(column)
        }
        source = replace(source, mapping=ColumnMapping(treatments=treatments))
        session.add_items(session.open_table(source, TableKind.ITEMS))
    session.add_events(session.open_table(_open_source(session, event_paths[0]), TableKind.INTERACTIONS))
    if graph_path.exists():
        source = _expand_sequences(_open_source(session, graph_path))
        session.add_triples(session.open_table(source, TableKind.TRIPLES))
    if links_path.exists():
        _add_links(session, Table(_expand_sequences(_open_source(session, links_path)), session.options))


def _open_source(session: ImportSession, path: Path) -> TableSource:
    """Atomic files have no quoting, so a title may start with a quote."""
    with streams.open_text(path, session.options.encoding) as file:
        header = streams.read_line(file, path).split("\t")
    layout = TextLayout(header, "\t", skipped_line_count=1, has_quoting=False)
    return open_with_layout(path, session.options.encoding, layout)


def _expand_sequences(source: TableSource) -> TableSource:
    """Return a source with one row for each token of a `token_seq` field."""

    def read_frames() -> Iterator[pl.DataFrame]:
        for frame in source.read_frames():
            for column in source.columns:
                if column.endswith(":token_seq"):
                    frame = frame.with_columns(frame[column].str.extract_all(r"\S+")).explode(column)
            yield frame

    return replace(source, read_frames=read_frames)


def _add_links(session: ImportSession, table: Table) -> None:
    session.register_table(table)
    roles = table.detect_roles(columns.ITEM_ROLES)
    table.require_roles(roles, "item_id", "entity")
    rows = table.read_all()
    links = pl.DataFrame(
        {
            "item_id": rows.read_ids(roles["item_id"], required=True),
            "entity": rows.read_names(roles["entity"]),
        }
    )
    for item_id, entity in rows.drop_excluded(links).iter_rows():
        if item_id in session.catalogue.items or item_id in session.event_item_ids:
            session.catalogue.change_set.item_entities[item_id] = entity
        else:
            table.report.count_skipped_rows("link to an absent item", 1)
