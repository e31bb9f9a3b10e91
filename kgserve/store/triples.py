"""Insert and delete knowledge graph triples."""

from collections.abc import Sequence

from sqlalchemy import delete, select, update

from kgserve.store.database import Database, Writer
from kgserve.store.records import Triple
from kgserve.store.sql import fetch_rows, insert_rows, match_any, match_any_row
from kgserve.store.tables import entities, items, relations, triples
from kgserve.store.vocabulary import find_keys, intern_names

_IS_REQUESTED = match_any_row(triples.c, "rows")


def add_triples(database: Database, named_triples: Sequence[Triple]) -> int:
    """Return the number of triples inserted."""
    with database.write() as writer:
        return insert_triples(writer, named_triples)


def insert_triples(writer: Writer, named_triples: Sequence[tuple[str, str, str]]) -> int:
    connection = writer.connection
    entity_keys = intern_names(
        connection, entities, (name for head, _, tail in named_triples for name in (head, tail))
    )
    relation_keys = intern_names(connection, relations, (relation for _, relation, _ in named_triples))
    rows = {
        (entity_keys[head], relation_keys[relation], entity_keys[tail])
        for head, relation, tail in named_triples
    }
    new_rows = sorted(
        rows.difference(fetch_rows(connection, select(triples).where(_IS_REQUESTED), rows=rows))
    )
    insert_rows(connection, triples, triples.c.keys(), new_rows)
    _touch_linked_items(writer, entity_keys, new_rows)
    return len(new_rows)


def delete_triples(database: Database, named_triples: Sequence[Triple]) -> int:
    """Return the number of triples deleted."""
    with database.write() as writer:
        connection = writer.connection
        entity_keys = find_keys(
            connection, entities, {name for head, _, tail in named_triples for name in (head, tail)}
        )
        relation_keys = find_keys(connection, relations, {relation for _, relation, _ in named_triples})
        rows = [
            (entity_keys.get(head, 0), relation_keys.get(relation, 0), entity_keys.get(tail, 0))
            for head, relation, tail in named_triples
        ]
        deleted_rows = fetch_rows(connection, select(triples).where(_IS_REQUESTED), rows=rows)
        connection.execute(delete(triples).where(_IS_REQUESTED), {"rows": deleted_rows})
        _touch_linked_items(writer, entity_keys, deleted_rows)
        return len(deleted_rows)


def _touch_linked_items(
    writer: Writer, entity_keys: dict[str, int], changed: list[tuple[int, int, int]]
) -> None:
    """Give a new revision to the items at either end of the changed triples."""
    if not changed:
        return
    endpoint_keys = {key for head, _, tail in changed for key in (head, tail)}
    is_linked = match_any(items.c.entity, [name for name, key in entity_keys.items() if key in endpoint_keys])
    writer.connection.execute(
        update(items)
        .where(is_linked, items.c.links_revision < writer.revision)
        .values(revision=writer.revision, links_revision=writer.revision)
    )
    writer.state.catalogue_revision = writer.revision
    writer.mark_changed()
