"""Event identity: whether an event is new, a duplicate or a correction, for the API and the importer alike.

Two events match only if they have the same user and item, and one of the following:

1. the same event_id;
2. the same order_id and type;
3. the same type and time, where at least one of them has neither id.

A like and a dislike count as one type, so a changed rating matches the rating that it corrects. A match that
changes the type, value or weight, or adds the first id or time, replaces the stored event; any other is a
duplicate. docs/events.md describes these rules for users.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

# (user_key, item_key, type, time, value, event_id, order_id, request_id, weight, time_is_arrival, position).
# The position is the sequence of a stored event, or the index of an incoming one. Rows are plain tuples,
# because an import matches millions of them.
EventRow = tuple[Any, ...]
USER, ITEM, TYPE, TIME, VALUE, EVENT_ID, ORDER_ID, REQUEST_ID, WEIGHT, TIME_IS_ARRIVAL, POSITION = range(11)

RATING_TYPES = ("like", "dislike")
# Analytics exports fill the order column of these types with a placeholder such as "0" or "(not set)", so
# their order_id identifies them only if they have no timestamp.
NON_ORDER_TYPES = ("view", "click", "cart", *RATING_TYPES)
# A guest's and a customer's line of one order can differ in time by a time zone and by rounding to a date.
ORDER_TIME_TOLERANCE = 2 * 86_400_000_000  # in microseconds

# (user, item, type, value) -> weight -> indices of events
_ContentIndex = dict[tuple[Any, ...], dict[float | None, list[int]]]
_RATING = 0  # the type in the keys of a like or a dislike; no type has the code 0


def get_timestamp(row: EventRow) -> int | None:
    """The time that the event's source gave, in microseconds, or None."""
    return None if row[TIME_IS_ARRIVAL] else row[TIME]


class EventMatcher:
    """Applies batches of incoming events to the stored events that they could match.

    A batch is one request or one file. `stored_rows` must be in order of sequence.
    """

    def __init__(self, type_codes: Mapping[str, int], stored_rows: Sequence[EventRow]) -> None:
        self._key_types = {type_codes[name]: _RATING for name in RATING_TYPES if name in type_codes}
        self._non_order_types = {type_codes[name] for name in NON_ORDER_TYPES if name in type_codes}
        self._stored_rows = stored_rows
        self._rows = list(stored_rows)  # the current version of each event, stored ones first
        self._by_event_id: dict[tuple[Any, ...], int] = {}
        self._by_order: dict[tuple[Any, ...], int] = {}
        self._by_time: dict[tuple[Any, ...], int] = {}
        # Release 0.1.0 stored a changed rating beside the one that it corrects: index -> the earlier index.
        self._earlier_ratings: dict[int, int] = {}
        self._corrected_indices: set[int] = set()
        for index, row in enumerate(stored_rows):
            self._index_row(row, index)

    def apply_batch(self, batch: Iterable[EventRow], *, match_content: bool = False) -> tuple[int, int]:
        """Return how many events `batch` adds and how many it corrects. Its other rows are duplicates.

        With `match_content`, a row with no id and no time matches an earlier undated event of the same
        user, item, type and value that no other row of the batch has matched so.
        """
        rows, key_types = self._rows, self._key_types
        first_index = len(rows)
        unmatched_indices = self._index_undated_rows() if match_content else {}
        previous_rows: dict[int, EventRow] = {}  # the matched events as they were before this batch
        for row in batch:
            index = self._find_match(row)
            if index is None and unmatched_indices and row[TIME] is None and not _has_id(row):
                index = _pop_content_match(unmatched_indices, row)
            if index is None:
                self._index_row(row, len(rows))
                rows.append(row)
                continue
            current = rows[index]
            is_revision = row[TYPE] in key_types or row[EVENT_ID] is not None
            is_repeated_line = not is_revision and (index >= first_index or index in previous_rows)
            if index < first_index:
                previous_rows.setdefault(index, current)
            # Of several lines for one item in a batch's order, the first gives the quantity.
            if _adds_key(row, current) or (not is_repeated_line and _changes_value(row, current)):
                self._replace_row(index, _merge_rows(current, row))

        corrected_count = 0
        for index, previous in previous_rows.items():
            if (current := rows[index]) is previous:
                continue
            if current[:POSITION] == previous[:POSITION]:  # the batch changed it and changed it back
                rows[index] = previous
            else:
                corrected_count += 1
        return len(rows) - first_index, corrected_count

    def get_changes(self) -> tuple[list[int], list[EventRow], list[int]]:
        """Return the positions of the incoming rows to store as given, the corrected rows to store, and the
        sequences of the stored events that those replace. A corrected row has its correction's position."""
        stored_count = len(self._stored_rows)
        corrected_rows, replaced_sequences = [], []
        for index in sorted(self._corrected_indices):
            if index < stored_count:
                if self._rows[index] is self._stored_rows[index]:
                    continue
                replaced_index: int | None = index
                while replaced_index is not None:
                    replaced_sequences.append(self._stored_rows[replaced_index][POSITION])
                    replaced_index = self._earlier_ratings.get(replaced_index)
            corrected_rows.append(self._rows[index])
        new_rows = enumerate(self._rows[stored_count:], stored_count)
        positions = [row[POSITION] for index, row in new_rows if index not in self._corrected_indices]
        return positions, corrected_rows, replaced_sequences

    def _index_undated_rows(self) -> _ContentIndex:
        indices: _ContentIndex = {}
        for index, row in enumerate(self._rows):
            if row[TIME] is None:
                indices.setdefault(_get_content(row), {}).setdefault(row[WEIGHT], []).append(index)
        return indices

    def _find_match(self, row: EventRow) -> int | None:
        user, item, type_code, time, _, event_id, order_id, _, _, time_is_arrival, _ = row
        key_type = self._key_types.get(type_code, type_code)
        if event_id is not None and (index := self._by_event_id.get((user, item, event_id))) is not None:
            return index
        has_order = order_id is not None and (
            type_code not in self._non_order_types or time is None or time_is_arrival
        )
        if has_order and (index := self._by_order.get((user, item, key_type, order_id))) is not None:
            return index
        if time_is_arrival or (index := self._by_time.get((user, item, key_type, time))) is None:
            return None
        candidate = self._rows[index]
        if has_order:
            return None if _has_id(candidate) else index
        return index if event_id is None or candidate[EVENT_ID] is None is candidate[ORDER_ID] else None

    def _index_row(self, row: EventRow, index: int) -> None:
        user, item, type_code, time, _, event_id, order_id, _, _, _, _ = row
        key_type = self._key_types.get(type_code, type_code)
        if event_id is not None:
            self._by_event_id[user, item, event_id] = index
        if order_id is not None:
            self._by_order[user, item, key_type, order_id] = index
        if key_type == _RATING:  # a user has one undated rating of an item, so None is a time here
            earlier_index = self._by_time.get((user, item, key_type, time))
            if earlier_index is not None and not (_has_id(row) or _has_id(self._rows[earlier_index])):
                self._earlier_ratings[index] = earlier_index
        elif time is None:
            return
        self._by_time[user, item, key_type, time] = index

    def _replace_row(self, index: int, row: EventRow) -> None:
        user, item, type_code, time, _, _, order_id, _, _, _, _ = self._rows[index]
        key_type = self._key_types.get(type_code, type_code)
        for indices, last_field in ((self._by_order, order_id), (self._by_time, time)):
            if indices.get(key := (user, item, key_type, last_field)) == index:
                del indices[key]
        self._rows[index] = row
        self._corrected_indices.add(index)
        self._index_row(row, index)


def _has_id(row: EventRow) -> bool:
    return row[EVENT_ID] is not None or row[ORDER_ID] is not None


def _adds_key(row: EventRow, current: EventRow) -> bool:
    """Whether `row` gives `current` its first id or its first time."""
    adds_time = current[TIME] is None and get_timestamp(row) is not None
    return adds_time or (_has_id(row) and not _has_id(current))


def _pop_content_match(content_index: _ContentIndex, row: EventRow) -> int | None:
    """Remove and return the index of an event with the content of `row`, and its weight if there is one."""
    if not (indices_by_weight := content_index.get(_get_content(row))):
        return None
    weight = row[WEIGHT] if row[WEIGHT] in indices_by_weight else next(iter(indices_by_weight))
    index = indices_by_weight[weight].pop()
    if not indices_by_weight[weight]:
        del indices_by_weight[weight]
    return index


def _get_content(row: EventRow) -> tuple[Any, ...]:
    return row[USER], row[ITEM], row[TYPE], row[VALUE]


def _changes_value(row: EventRow, current: EventRow) -> bool:
    """Whether `row` is a newer version of `current` with another type, value or weight. Null counts as 1."""
    if row[TYPE] == current[TYPE] and all(
        row[field] in (None, 1 if current[field] is None else current[field]) for field in (VALUE, WEIGHT)
    ):
        return False
    if row[EVENT_ID] is None or current[EVENT_ID] is None:
        return True
    time, current_time = get_timestamp(row), get_timestamp(current)
    is_outdated = time is not None and current_time is not None and time < current_time
    return row[EVENT_ID] == current[EVENT_ID] and not is_outdated


def _merge_rows(current: EventRow, correction: EventRow) -> EventRow:
    """The correction, with each field that it lacks taken from the event that it corrects."""
    merged = [old if new is None else new for old, new in zip(current, correction, strict=True)]
    time_source = current if get_timestamp(correction) is None else correction
    merged[TIME], merged[TIME_IS_ARRIVAL] = time_source[TIME], time_source[TIME_IS_ARRIVAL]
    if correction[TYPE] != current[TYPE]:
        merged[VALUE] = correction[VALUE]
    return tuple(merged)


def find_customer_owned_lines(
    type_codes: Mapping[str, int], guest_rows: Iterable[EventRow], customer_rows: Iterable[EventRow]
) -> list[int]:
    """Return the positions of the `guest_rows` that are also a customer's order line, and so are not stored.

    The lines have the same order, item and type. Timestamps further apart than ORDER_TIME_TOLERANCE show
    that the order number was used again.
    """
    non_order_types = {type_codes[name] for name in NON_ORDER_TYPES if name in type_codes}
    customer_times = defaultdict(list)
    for row in customer_rows:
        customer_times[row[ORDER_ID], row[ITEM], row[TYPE]].append(get_timestamp(row))
    positions = []
    for row in guest_rows:
        time = get_timestamp(row)
        tolerance = 0 if row[TYPE] in non_order_types else ORDER_TIME_TOLERANCE
        other_times = customer_times.get((row[ORDER_ID], row[ITEM], row[TYPE]), ())
        if any(
            time is None or other_time is None or abs(time - other_time) <= tolerance
            for other_time in other_times
        ):
            positions.append(row[POSITION])
    return positions
