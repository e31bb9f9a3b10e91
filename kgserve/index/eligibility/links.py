"""The current links of items to (relation, entity) pairs, indexed in both directions."""

from bisect import bisect_left
from collections.abc import Collection, Mapping

import numpy as np
from numpy.dtypes import StringDType
from numpy.typing import NDArray

from kgserve.index.arrays import Ints, Mask, build_indptr, expand_indptr, pad_rows
from kgserve.index.eligibility.values import get_path_root, is_within_path, normalize_value

MAX_PENDING_ITEMS = 512


def encode_link(relation: int, entity: int) -> int:
    return relation << 32 | entity


class LinkIndex:
    """Links as integer codes in sorted arrays. Small updates go to a dict, so that a write needs no sort."""

    def __init__(self) -> None:
        self.relations: dict[str, int] = {}
        self._relation_names: dict[int, str] = {}
        # Entities outnumber items. In a dict, their names would be most of a worker's memory.
        self._entity_names: np.ndarray = np.zeros(0, StringDType())
        self._root_hashes = np.zeros(0, np.int32)  # of the first level of the normalised name
        self._name_hashes = np.zeros(0, np.int64)  # of the whole normalised name
        self._pending_codes: dict[int, Ints] = {}
        self._build_arrays(np.empty(0, np.int64), np.empty(0, np.int64))

    def add_names(self, relations: Mapping[int, str], entities: Mapping[int, str]) -> None:
        self._relation_names.update(relations)
        self.relations.update(zip(relations.values(), relations, strict=True))
        if not entities:
            return
        if (minimum := max(entities) + 1) > len(self._entity_names):
            self._entity_names = pad_rows(self._entity_names, minimum + minimum // 16)
            self._root_hashes = pad_rows(self._root_hashes, len(self._entity_names))
            self._name_hashes = pad_rows(self._name_hashes, len(self._entity_names))
        self._entity_names[list(entities)] = list(entities.values())
        normalized_names = list(map(normalize_value, entities.values()))
        self._root_hashes[list(entities)] = list(map(_hash_root, normalized_names))
        self._name_hashes[list(entities)] = list(map(hash, normalized_names))

    def find_entities(self, path: str) -> list[int]:
        """Return the keys of the entities whose normalised name is `path`, or a descendant of it."""
        keys = np.flatnonzero(self._root_hashes == _hash_root(path)).tolist()
        return [key for key in keys if is_within_path(normalize_value(self._entity_names[key]), path)]

    def replace_items(self, items: Collection[int], links: NDArray[np.integer]) -> None:
        """Replace the links of `items` with `links`, whose rows are (item, relation, entity) keys."""
        link_items, relations, entities = links.astype(np.int64).T
        codes = relations << 32 | entities
        if len(self._pending_codes) + len(items) <= MAX_PENDING_ITEMS:
            self._pending_codes.update((item, codes[link_items == item]) for item in items)
            return
        pending = {item: self._pending_codes[item] for item in self._pending_codes.keys() - items}
        stored_items = expand_indptr(self._indptr)
        keep_mask = ~np.isin(stored_items, [*pending, *items])
        pending_items = (np.full(len(item_codes), item) for item, item_codes in pending.items())
        self._build_arrays(
            np.concatenate([stored_items[keep_mask], link_items, *pending_items]),
            np.concatenate([self._codes[keep_mask], codes, *pending.values()]),
        )
        self._pending_codes = {}

    def get_codes(self, item: int) -> Ints:
        if item in self._pending_codes:
            return self._pending_codes[item]
        if item + 1 >= len(self._indptr):
            return self._codes[:0]
        return self._codes[self._indptr[item] : self._indptr[item + 1]]

    def get_names(self, codes: Ints) -> list[tuple[str, str]]:
        """Return the relation and entity name of each code."""
        relations = map(self._relation_names.__getitem__, (codes >> 32).tolist())
        return list(zip(relations, self._entity_names[codes & 0xFFFFFFFF].tolist(), strict=True))

    def list_entities(self, relation: int) -> list[tuple[str, int]]:
        """Return the name and link code of each entity of `relation`."""
        codes = np.concatenate([self._codes, *self._pending_codes.values()])
        codes = np.unique(codes[codes >> 32 == relation])
        return [(name, code) for (_, name), code in zip(self.get_names(codes), codes.tolist(), strict=True)]

    def list_values(self, relation: int) -> tuple[Ints, Ints]:
        """Return the item of each link of `relation`, and an id that is equal for equal normalised names."""
        entries = np.flatnonzero(self._codes >> 32 == relation)
        items = self._indptr.searchsorted(entries, "right") - 1
        is_current = ~np.isin(items, list(self._pending_codes))
        pending_items = (np.full(len(codes), item) for item, codes in self._pending_codes.items())
        items = np.concatenate([items[is_current], *pending_items])
        codes = np.concatenate([self._codes[entries[is_current]], *self._pending_codes.values()])
        is_relation = codes >> 32 == relation
        return items[is_relation], self._name_hashes[codes[is_relation] & 0xFFFFFFFF]

    def match_items(self, codes: Collection[int], item_count: int) -> Mask:
        """Mark the items that have any of the links `codes`."""
        matches = np.zeros(item_count, np.bool_)
        for code in codes:
            begin, end = (
                bisect_left(self._code_order, bound, key=self._codes.item) for bound in (code, code + 1)
            )
            matches[self._indptr.searchsorted(self._code_order[begin:end], "right") - 1] = True
        code_set = set(codes)
        for item, item_codes in self._pending_codes.items():
            matches[item] = not code_set.isdisjoint(item_codes.tolist())
        return matches

    def _build_arrays(self, items: Ints, codes: Ints) -> None:
        self._codes = codes[np.argsort(items, kind="stable")]
        self._indptr = build_indptr(np.bincount(items))
        self._code_order = np.argsort(self._codes, kind="stable").astype(np.int32)


def _hash_root(normalized_name: str) -> int:
    return hash(get_path_root(normalized_name)) & 0x7FFFFFFF
