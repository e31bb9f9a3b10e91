"""Pins: items at fixed positions of a list."""

from collections.abc import Collection, Sequence

from kgserve.index.arrays import Mask, Rows
from kgserve.index.rules.definitions import Pin
from kgserve.index.rules.ranked_items import RankedItems


def select_page_pins(
    pins: Sequence[Pin], offset: int, k: int, item_mask: Mask, item_rows: Rows, excluded_rows: Collection[int]
) -> list[Pin]:
    """Return the eligible pins of the page of `k` items after `offset`, with positions within that page."""
    pins_by_row: dict[int, Pin] = {}
    for position, item in pins:
        if offset < position <= offset + k and item_mask[item] and int(item_rows[item]) not in excluded_rows:
            pins_by_row.setdefault(int(item_rows[item]), Pin(position - offset, item))
    return list(pins_by_row.values())


def insert_pins(ranked: RankedItems, pinned: RankedItems, pins: Sequence[Pin]) -> RankedItems:
    """A pin beyond the end of a short list goes last."""
    order = list(range(len(ranked.keys)))
    for index, pin in enumerate(pins, len(order)):
        order.insert(pin.position - 1, index)
    return RankedItems.concatenate([ranked, pinned]).select(order)
