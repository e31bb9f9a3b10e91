"""Read items and their graph links: all of them for training, or those changed since a revision."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, bindparam, select

from kgserve.store.database import Database
from kgserve.store.items import read_items
from kgserve.store.records import Item
from kgserve.store.sql import fetch_rows, match_any, to_matrix
from kgserve.store.tables import entities, items, relations, state, triples
from kgserve.store.vocabulary import find_keys, find_names, read_names

_SELECT_CHANGED = select(items).where(items.c.revision > bindparam("since"))
_SELECT_REVISION = select(state.c.catalogue_revision)
_SELECT_ITEM_ENTITIES = (
    select(items.c.key)
    .join(entities, entities.c.name == items.c.entity)
    .where(match_any(items.c.key, "keys"))
)
_SELECT_OUTGOING = _SELECT_ITEM_ENTITIES.add_columns(triples.c.relation, triples.c.tail).join(
    triples, triples.c.head == entities.c.key
)
_SELECT_INCOMING = _SELECT_ITEM_ENTITIES.add_columns(triples.c.relation, triples.c.head).join(
    triples, triples.c.tail == entities.c.key
)


class Changes(NamedTuple):
    revision: int
    items: list[Item]  # sorted by key, including deleted items
    links: NDArray[np.int64]  # [n, 3] from `read_links`, for the items whose links_revision changed
    relations: dict[int, str]  # every relation, if any item's links changed
    entities: dict[int, str]  # the names of the entities in `links`


def read_changes(database: Database, since: int) -> Changes:
    """Return the changes after catalogue revision `since`. With 0, return the whole catalogue."""
    with database.read() as connection:
        revision = connection.execute(_SELECT_REVISION).scalar_one()
        changed_items = sorted(
            read_items(connection, _SELECT_CHANGED, since=since), key=lambda item: item.key
        )
        relinked_items = [item for item in changed_items if item.links_revision > since]
        if not relinked_items:
            return Changes(revision, changed_items, np.empty((0, 3), np.int64), {}, {})
        links = read_links(connection, relinked_items)
        return Changes(
            revision,
            changed_items,
            links,
            dict(enumerate(read_names(connection, relations)[1:], 1)),
            find_names(connection, entities, np.unique(links[:, 2]).tolist()),
        )


def read_links(connection: Connection, selected_items: list[Item]) -> NDArray[np.int64]:
    """Return the sorted, distinct (item, relation, entity) keys of `selected_items`.

    An item's links are its attributes, and the triples that touch its own entity in either direction.
    """
    attributes = [(item.key, *attribute) for item in selected_items for attribute in item.attributes.items()]
    relation_keys = find_keys(connection, relations, {relation for _, relation, _ in attributes})
    entity_keys = find_keys(connection, entities, {name for _, _, names in attributes for name in names})
    rows = [
        (key, relation_keys[relation], entity_keys[name])
        for key, relation, names in attributes
        for name in names
    ]
    if keys := [item.key for item in selected_items if item.entity is not None]:
        rows += fetch_rows(connection, _SELECT_OUTGOING, keys=keys) + fetch_rows(
            connection, _SELECT_INCOMING, keys=keys
        )
    links = to_matrix(rows, 3)
    links = links[np.lexsort(links.T[::-1])]
    return links[np.diff(links, axis=0, prepend=0).any(axis=1)]
