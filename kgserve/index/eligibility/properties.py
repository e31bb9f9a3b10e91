"""Item properties, such as price and market. Filters and rules use them; models do not."""

from array import array
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from kgserve.index.arrays import Ints, Mask, Rows
from kgserve.index.eligibility.values import (
    PATH_SEPARATOR,
    Interval,
    get_path_root,
    is_within_path,
    normalize_value,
    parse_date,
)

Scalar = str | float | bool
PropertyValue = Scalar | Sequence[Scalar]

UNUSED_CODE = 0


class PropertyIndex:
    """One table of (item, code, number), so that memory is proportional to the number of values.

    A numeric value's code identifies its property name. A text value's code identifies the name and the
    normalised text, and its number is the time if the text is a date, or else NaN.
    """

    def __init__(self) -> None:
        self.names: set[str] = set()
        self._value_codes: dict[tuple[str, str | None], int] = {}
        self._name_codes = array("i", [UNUSED_CODE])  # by code, the numeric code of the same name
        self._paths_by_root: dict[tuple[str, str], list[str]] = {}
        self._items, self._codes, self._numbers = np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0)
        self._entry_count = 0

    def replace_items(self, properties_by_item: Mapping[int, Mapping[str, PropertyValue]]) -> None:
        self._codes[np.isin(self._items, list(properties_by_item))] = UNUSED_CODE
        entries = [
            (item, *entry)
            for item, properties in properties_by_item.items()
            for entry in self._encode_properties(properties)
        ]
        if not entries:
            return
        if self._entry_count + len(entries) > len(self._items):
            self._compact_entries(len(entries))
        span = slice(self._entry_count, self._entry_count + len(entries))
        self._items[span], self._codes[span], self._numbers[span] = zip(*entries, strict=True)
        self._entry_count = span.stop

    def match_interval(self, name: str, interval: Interval) -> Rows:
        """Return the items whose property `name` has a number, or for times also a date, in `interval`."""
        entry_mask = self._mark_entries(name) if interval.is_time else self._mark_numeric_entries(name)
        return self._items[entry_mask & (self._numbers >= interval.low) & (self._numbers <= interval.high)]

    def match_text(self, name: str, path: str) -> Rows:
        """Return the items whose property `name` has the normalised text `path`, or a descendant of it."""
        paths = self._paths_by_root.get((name, get_path_root(path)), ())
        texts = [path, *(text for text in paths if is_within_path(text, path))]
        return self._items[np.isin(self._codes, [self._value_codes.get((name, text), -1) for text in texts])]

    def list_numbers(self, name: str) -> tuple[Rows, NDArray[np.float64]]:
        """Return the item and the value of each numeric entry of `name`."""
        entry_mask = self._mark_numeric_entries(name)
        return self._items[entry_mask], self._numbers[entry_mask]

    def list_values(self, name: str) -> tuple[Rows, Ints]:
        """Return the item of each entry of `name`, and an id that is equal for equal values."""
        entry_mask = self._mark_entries(name)
        value_ids = np.where(self._mark_numeric_entries(name), self._numbers.view(np.int64), self._codes)
        return self._items[entry_mask], value_ids[entry_mask]

    def _mark_entries(self, name: str) -> Mask:
        is_named: Mask = np.array(self._name_codes) == self._value_codes.get((name, None), -1)
        return is_named[self._codes]

    def _mark_numeric_entries(self, name: str) -> Mask:
        entry_mask: Mask = self._codes == self._value_codes.get((name, None), -1)
        return entry_mask

    def _encode_properties(self, properties: Mapping[str, PropertyValue]) -> Iterator[tuple[int, float]]:
        self.names.update(properties)
        for name, value in properties.items():
            for scalar in [value] if isinstance(value, str | int | float) else value:
                if isinstance(scalar, str):
                    yield self._intern_value(name, normalize_value(scalar)), parse_date(scalar)
                else:
                    yield self._intern_value(name, None), scalar

    def _intern_value(self, name: str, text: str | None) -> int:
        if (name, text) not in self._value_codes:
            name_code = len(self._name_codes) if text is None else self._intern_value(name, None)
            self._value_codes[name, text] = len(self._name_codes)
            self._name_codes.append(name_code)
            if text and PATH_SEPARATOR in text:
                self._paths_by_root.setdefault((name, get_path_root(text)), []).append(text)
        return self._value_codes[name, text]

    def _compact_entries(self, added_count: int) -> None:
        is_used = self._codes != UNUSED_CODE
        self._entry_count = int(np.count_nonzero(is_used))
        padding = (0, added_count + self._entry_count // 8 + 64)
        self._items = np.pad(self._items[is_used], padding)
        self._numbers = np.pad(self._numbers[is_used], padding)
        self._codes = np.pad(self._codes[is_used], padding, constant_values=UNUSED_CODE)
