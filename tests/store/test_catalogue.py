import time

import pytest

from kgserve.store.catalogue import read_changes
from kgserve.store.database import read_state
from kgserve.store.errors import NotFoundError
from kgserve.store.events import write_events
from kgserve.store.items import delete_item, get_item, patch_items, put_items
from kgserve.store.records import Event, Triple
from kgserve.store.snapshot import read_snapshot
from kgserve.store.triples import add_triples, delete_triples


def get_named_links(changes):
    ids = {item.key: item.item_id for item in changes.items}
    return sorted((ids[i], changes.relations[r], changes.entities[e]) for i, r, e in changes.links.tolist())


def test_put_replaces_and_patch_merges(database):
    fields = {
        "title": "A",
        "attributes": {"genre": ["b", "a", "b"], "year": ["1994"]},
        "properties": {"price": 3},
    }
    assert put_items(database, [("1994", fields)]) == 1
    patch_items(database, [("1994", {"attributes": {"year": None}}), ("1994", {"properties": {"stock": 0}})])
    item = get_item(database, "1994")
    assert (item.title, item.attributes) == ("A", {"genre": ["b", "a"]})
    assert (item.properties, item.available) == ({"price": 3, "stock": 0}, False)
    assert put_items(database, [("1994", {"group": "g"})]) == 0
    replaced = get_item(database, "1994")
    assert (replaced.key, replaced.title, replaced.properties, replaced.available) == (
        item.key,
        None,
        {},
        True,
    )


def test_creation_time_survives_replacement_but_not_deletion(database):
    start_time = time.time()
    put_items(database, [("a", {"url": "/a", "expires_at": 1e10})])
    first = get_item(database, "a")
    assert (first.url, first.expires_at) == ("/a", 1e10)
    assert start_time <= first.created_at <= time.time()
    put_items(database, [("a", {})])
    replaced = get_item(database, "a")
    assert (replaced.url, replaced.expires_at, replaced.created_at) == (None, None, first.created_at)
    delete_item(database, "a")
    put_items(database, [("a", {})])
    assert get_item(database, "a").created_at > first.created_at


@pytest.mark.parametrize(
    ("field", "value", "is_training_data"),
    [
        ("title", "B", True),
        ("description", "B", True),
        ("image", "/b.png", False),
        ("expires_at", 5.0, False),
    ],
)
def test_only_text_fields_increment_links_revision(database, field, value, is_training_data):
    put_items(database, [("a", {"title": "A"})])
    before, data_revision = get_item(database, "a"), read_state(database).revision
    patch_items(database, [("a", {field: value})])
    after = get_item(database, "a")
    assert after.revision > before.revision
    assert (after.links_revision > before.links_revision) == is_training_data
    assert (read_state(database).revision > data_revision) == is_training_data


def test_patch_with_unknown_item_changes_nothing(database):
    put_items(database, [("a", {})])
    with pytest.raises(NotFoundError, match="'b'"):
        patch_items(database, [("a", {"hidden": True}), ("b", {"hidden": True})])
    assert not get_item(database, "a").hidden


def test_links_are_attributes_and_triples_in_either_direction(database):
    put_items(database, [("book", {"entity": "Book", "attributes": {"by": ["Ada"]}}), ("bare", {})])
    graph = [Triple("Book", "by", "Ada"), Triple("Prize", "won", "Book"), Triple("Ada", "born", "Oslo")]
    assert add_triples(database, graph + graph) == 3
    assert add_triples(database, graph) == 0
    assert get_named_links(read_changes(database, 0)) == [("book", "by", "Ada"), ("book", "won", "Prize")]


def test_read_changes_returns_only_changed_items_and_links(database):
    put_items(database, [("a", {"entity": "A"}), ("b", {"entity": "B", "attributes": {"genre": ["x"]}})])
    add_triples(database, [Triple("A", "by", "Ada"), Triple("A", "by", "Bo")])
    since = read_changes(database, 0).revision

    def read_next_changes():
        nonlocal since
        changes = read_changes(database, since)
        since = changes.revision
        return [(item.item_id, item.deleted) for item in changes.items], get_named_links(changes)

    data_revision = read_state(database).revision
    patch_items(database, [("b", {"properties": {"stock": 4}}), ("a", {"entity": "A"})])
    assert read_next_changes() == ([("b", False)], [])
    assert read_state(database).revision == data_revision
    assert delete_triples(database, [Triple("A", "by", "Bo"), Triple("B", "no", "such")]) == 1
    assert read_next_changes() == ([("a", False)], [("a", "by", "Ada")])
    delete_item(database, "b")
    assert read_next_changes() == ([("b", True)], [])
    assert read_next_changes() == ([], [])


def test_late_event_does_not_recreate_deleted_item(database, settings):
    put_items(database, [("a", {})])
    delete_item(database, "a")
    write_events(database, settings, [[Event("u", "a")]])
    with pytest.raises(NotFoundError):
        get_item(database, "a")
    assert len(read_snapshot(database).events.sequences) == 0
    assert put_items(database, [("a", {})]) == 1
    assert len(read_snapshot(database).events.sequences) == 1


def test_snapshot_contains_events_items_and_graph(database, settings):
    assert read_snapshot(database).triples.shape == (0, 3)
    put_items(database, [("a", {"entity": "A"}), ("b", {"attributes": {"genre": ["x"]}})])
    add_triples(database, [Triple("A", "by", "Ada")])
    events = [
        Event("u", "b", "purchase", 2, 30.5, order_id="o"),
        Event("v", "a", timestamp=10),
        Event("u", "a", "purchase", 1, 20, order_id="o"),
    ]
    write_events(database, settings, [events])
    snapshot = read_snapshot(database)
    event_columns, entity_names, relation_names = (
        snapshot.events,
        snapshot.entity_names,
        snapshot.relation_names,
    )
    ids = {item.key: item.item_id for item in snapshot.items}
    assert [ids[key] for key in event_columns.item_keys] == ["b", "a", "a"]
    assert [snapshot.type_names[code] for code in event_columns.types] == ["purchase", "view", "purchase"]
    assert (event_columns.times.tolist(), snapshot.order_keys.tolist()) == ([30.5, 10, 20], [1, 0, 1])
    assert snapshot.event_watermark == event_columns.sequences[-1]
    assert [entity_names[key] for key in snapshot.item_entities] == ["A", ""]
    assert [(entity_names[h], relation_names[r], entity_names[t]) for h, r, t in snapshot.triples] == [
        ("A", "by", "Ada")
    ]
    assert [(ids[i], relation_names[r], entity_names[e]) for i, r, e in snapshot.links] == [
        ("a", "by", "Ada"),
        ("b", "genre", "x"),
    ]
