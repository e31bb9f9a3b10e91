"""The live catalogue, updated from the store's change sets. Arrays are indexed by item key."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import orjson
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from kgserve.index.arrays import Ints, Mask, Rows, pad_rows, scatter_minimum
from kgserve.index.eligibility.links import LinkIndex
from kgserve.index.eligibility.properties import PropertyIndex, PropertyValue

TIME_FIELDS = ("published_at", "expires_at", "created_at")


class CatalogueItem(Protocol):
    key: int
    item_id: str
    title: str | None
    description: str | None
    url: str | None
    image: str | None
    published_at: float | None
    expires_at: float | None
    created_at: float | None
    group: str | None
    repeatable: bool
    deleted: bool
    links_revision: int

    @property
    def available(self) -> bool: ...
    @property
    def properties(self) -> Mapping[str, PropertyValue]: ...


class CatalogueChanges(Protocol):
    """The items that changed after a revision. `links` has every link of those whose links changed."""

    @property
    def revision(self) -> int: ...
    @property
    def items(self) -> Sequence[CatalogueItem]: ...
    @property
    def links(self) -> NDArray[np.integer]: ...
    @property
    def relations(self) -> Mapping[int, str]: ...
    @property
    def entities(self) -> Mapping[int, str]: ...


class _DerivedArrays(NamedTuple):
    variants: Ints  # the keys of the items that have a parent, ascending
    parents: Ints
    start_times: NDArray[np.float64]  # by key: the later published_at of the item and its parent, or NaN
    has_start_times: bool
    end_times: NDArray[np.float64]
    change_times: NDArray[np.float64]  # the starts and ends of available items, ascending, and then infinity


class Catalogue:
    """The current state of every item, independent of any model version.

    `digest` covers everything but the time that an unfiltered list depends on, and is equal on all workers.
    A price or a stock count can change without changing it, so cached lists survive most updates.
    """

    def __init__(self) -> None:
        self.revision = 0
        self.digest = 0
        self.keys: dict[str, int] = {}
        self.item_ids: list[str] = []
        self.titles: list[str | None] = []
        self.descriptions: list[str | None] = []
        self.links = LinkIndex()
        self.properties = PropertyIndex()
        self.is_present = np.zeros(0, np.bool_)
        self.is_available = np.zeros(0, np.bool_)  # present, not hidden and in stock, at any time
        self.times = {name: np.zeros(0) for name in TIME_FIELDS}  # seconds since 1970, or NaN
        self.is_repeatable = np.zeros(0, np.bool_)
        self.groups = np.zeros(0, np.int32)  # 0 for an item without variants
        self.links_revisions = np.zeros(0, np.int64)
        self._is_parent = np.zeros(0, np.bool_)
        self._encoded_fields: list[bytes] = []  # JSON needs a fraction of the memory of dicts
        self._derived: tuple[tuple[int, int], _DerivedArrays] | None = None
        self._item_digests = np.zeros(0, np.uint64)
        self._group_codes: dict[str | None, int] = {None: 0}
        self._reserve_capacity(1)
        self._update_product_keys()

    @classmethod
    def from_changes(cls, changes: CatalogueChanges) -> "Catalogue":
        """Create a catalogue from the changes since revision 0."""
        catalogue = cls()
        catalogue.apply_changes(changes)
        return catalogue

    @property
    def capacity(self) -> int:
        return len(self.is_present)

    def find_keys(self, item_ids: Iterable[str]) -> list[int]:
        """Return the keys of the ids that are in the catalogue."""
        return [self.keys[item_id] for item_id in item_ids if item_id in self.keys]

    def has_name(self, name: str) -> bool:
        """Return whether `name` is a relation or a property."""
        return name in self.links.relations or name in self.properties.names

    def list_values(self, name: str) -> tuple[Ints, Ints]:
        """Return the item of each value of the relation or property `name`, and an id for that value."""
        link_items, link_ids = self.links.list_values(self.links.relations.get(name, -1))
        property_items, property_ids = self.properties.list_values(name)
        return np.concatenate([link_items, property_items]), np.concatenate([link_ids, property_ids])

    def decode_fields(self, key: int) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return an item's url, image and group, and its properties."""
        url, image, group, properties = orjson.loads(self._encoded_fields[key])
        return {"url": url, "image": image, "group": group}, properties

    def get_variant_parents(self) -> tuple[Ints, Ints]:
        """Return the keys of the variants whose group is the id of an item, and those items' keys."""
        derived = self._get_derived_arrays()
        return derived.variants, derived.parents

    def find_parent(self, key: int) -> int | None:
        variants, parents = self.get_variant_parents()
        index = variants.searchsorted(key)
        return int(parents[index]) if index < len(variants) and variants[index] == key else None

    def get_publication_times(self) -> NDArray[np.float64] | None:
        """Return, by key, the time from which an item is eligible, or NaN; None if no item has one."""
        derived = self._get_derived_arrays()
        return derived.start_times if derived.has_start_times else None

    def mark_published(self, now: float) -> Mask:
        """Mark the items for which `now` is in [published_at, expires_at), and in their parent's interval."""
        derived = self._get_derived_arrays()
        return self.is_present & ~((now < derived.start_times) | (now >= derived.end_times))

    def get_next_change_time(self, now: float) -> float:
        """Return the first time after `now` when an available item starts or ends, or infinity."""
        change_times = self._get_derived_arrays().change_times
        return float(change_times[bisect_right(change_times, now, hi=len(change_times) - 1)])

    def _get_derived_arrays(self) -> _DerivedArrays:
        state = self.digest, self.capacity
        if self._derived is None or self._derived[0] != state:
            self._derived = state, self._derive_arrays()
        return self._derived[1]

    def _derive_arrays(self) -> _DerivedArrays:
        group_parents = np.zeros(len(self._group_codes), np.int64)
        group_parents[self.groups[self._is_parent]] = np.flatnonzero(self._is_parent)
        variants = np.flatnonzero((group_parents[self.groups] > 0) & ~self._is_parent)
        parents = group_parents[self.groups[variants]]
        start_times, end_times = (
            np.where(self.is_present, self.times[name], np.nan) for name in TIME_FIELDS[:2]
        )
        start_times[variants] = np.fmax(start_times[variants], start_times[parents])
        end_times[variants] = np.fmin(end_times[variants], end_times[parents])
        times = np.concatenate([start_times[self.is_available], end_times[self.is_available], [np.inf]])
        has_start_times = not np.isnan(start_times).all()
        return _DerivedArrays(
            variants, parents, start_times, has_start_times, end_times, np.sort(times[~np.isnan(times)])
        )

    def apply_changes(self, changes: CatalogueChanges) -> Ints:
        """Apply `changes` and return the keys that were added, deleted, relinked or regrouped."""
        self.links.add_names(changes.relations, changes.entities)
        self.revision = changes.revision
        if not changes.items:
            return np.empty(0, np.int64)
        keys = np.array([item.key for item in changes.items], np.int64)
        self._reserve_capacity(int(keys.max()) + 2)  # the last entry stays unused
        previous_revisions = self.links_revisions[keys]
        self.digest ^= int(np.bitwise_xor.reduce(self._item_digests[keys]))
        self.properties.replace_items({item.key: item.properties for item in changes.items})
        for item in changes.items:
            self._store_item(item)
        for name, times in self.times.items():
            times[keys] = np.array([getattr(item, name) for item in changes.items], np.float64)
        self.digest ^= int(np.bitwise_xor.reduce(self._item_digests[keys]))

        relinked_keys: Ints = keys[self.links_revisions[keys] != previous_revisions]
        if len(relinked_keys):
            self.links.replace_items(relinked_keys.tolist(), changes.links)
        if len(relinked_keys) or len(self.product_keys) != self.capacity:
            self._update_product_keys()
        return relinked_keys

    def _update_product_keys(self) -> None:
        """A product's key is its variants' lowest key. The array is replaced, so threads may keep it."""
        variants = np.flatnonzero(self.is_present & (self.groups > 0))
        product_keys, groups = np.arange(self.capacity, dtype=np.int32), self.groups[variants]
        product_keys[variants] = scatter_minimum(len(self._group_codes), groups, variants)[groups]
        merged = variants[product_keys[variants] != variants]
        self.product_keys: Rows = product_keys
        self.grouping_digest = xxh3_64_intdigest(merged.tobytes() + product_keys[merged].tobytes())

    def _store_item(self, item: CatalogueItem) -> None:
        key, available = item.key, item.available
        self.item_ids[key], self.titles[key] = item.item_id, item.title
        self.descriptions[key] = item.description
        self.is_present[key], self.is_available[key] = not item.deleted, available
        self.is_repeatable[key], self._is_parent[key] = item.repeatable, item.group == item.item_id
        # The copy drops orjson's spare capacity.
        encoded_fields = orjson.dumps((item.url, item.image, item.group, item.properties))
        self._encoded_fields[key] = bytes(memoryview(encoded_fields))
        self.groups[key] = self._group_codes.setdefault(item.group, len(self._group_codes))
        self.links_revisions[key] = item.links_revision
        if item.deleted:
            self.keys.pop(item.item_id, None)
            self._item_digests[key] = 0
            return
        self.keys[item.item_id] = key
        fields = (key, item.item_id, item.title, item.group, available, item.repeatable, item.links_revision)
        self._item_digests[key] = xxh3_64_intdigest(
            repr((fields, item.published_at, item.expires_at)).encode()
        )

    def _reserve_capacity(self, minimum: int) -> None:
        if minimum <= self.capacity:
            return
        capacity = minimum + minimum // 16
        self.item_ids += [""] * (capacity - self.capacity)
        self.titles += [None] * (capacity - self.capacity)
        self.descriptions += [None] * (capacity - self.capacity)
        self._encoded_fields += [b""] * (capacity - self.capacity)
        self._is_parent = pad_rows(self._is_parent, capacity)
        self.times = {name: pad_rows(times, capacity) for name, times in self.times.items()}
        self.is_present = pad_rows(self.is_present, capacity)
        self.is_available = pad_rows(self.is_available, capacity)
        self.is_repeatable = pad_rows(self.is_repeatable, capacity)
        self.groups = pad_rows(self.groups, capacity)
        self.links_revisions = pad_rows(self.links_revisions, capacity)
        self._item_digests = pad_rows(self._item_digests, capacity)
