"""Hide the items that only events name, if the catalogue is complete enough for them to be mistakes."""

from sqlalchemy import ColumnElement, false, func, select, true, update

from kgserve.store.database import Writer
from kgserve.store.tables import items
from kgserve.store.vocabulary import find_next_key

# A complete catalogue has at least this many items for each event-only item that is about to be hidden.
ITEMS_PER_NEW_ID = 20
# The same ratio for up to FEW_IDS event-only items, so that a small catalogue can be complete too.
ITEMS_PER_FEW_IDS, FEW_IDS = 5, 3
# The same ratio for all event-only items. It is lower because mistyped ids accumulate over time.
ITEMS_PER_HIDDEN_ID = 4

# Equality with a constant lets both databases use every column of the index items_by_source.
_IS_LISTED = (items.c.delisted == false()) & (items.c.non_product == false())
_IS_CATALOGUED = (items.c.source == "catalogue") & _IS_LISTED
_IS_EVENT_ONLY = (items.c.source == "event") & _IS_LISTED
_IS_HIDDEN = _IS_EVENT_ONLY & (items.c.uncatalogued == true())
_IS_VISIBLE = _IS_EVENT_ONLY & (items.c.uncatalogued == false())


def update_uncatalogued(writer: Writer) -> None:
    """Set `uncatalogued` on every event-only item if the catalogue is complete, and clear it otherwise."""
    is_complete = _is_catalogue_complete(writer)
    statement = update(items).where(_IS_VISIBLE if is_complete else _IS_HIDDEN)
    if writer.connection.execute(
        statement.values(uncatalogued=is_complete, revision=writer.revision)
    ).rowcount:
        writer.state.catalogue_revision = writer.revision


def _is_catalogue_complete(writer: Writer) -> bool:
    """Every count has a limit beyond which the result is fixed, since posting an event can call this."""

    def count_items(condition: ColumnElement[bool], limit: int) -> int:
        rows = select(items.c.source).where(condition).limit(limit).subquery()
        return writer.connection.execute(select(func.count()).select_from(rows)).scalar_one()

    if not count_items(_IS_CATALOGUED, 1):
        return False
    max_item_count = find_next_key(writer.connection, items)
    visible_count = count_items(_IS_VISIBLE, max_item_count // ITEMS_PER_NEW_ID + FEW_IDS + 1)
    hidden_count = count_items(_IS_HIDDEN, max_item_count // ITEMS_PER_HIDDEN_ID + 1)
    required_count = max(
        visible_count * (ITEMS_PER_FEW_IDS if visible_count <= FEW_IDS else ITEMS_PER_NEW_ID),
        (visible_count + hidden_count) * ITEMS_PER_HIDDEN_ID,
    )
    return required_count < max_item_count and count_items(_IS_CATALOGUED, required_count) == required_count
