"""The items that were added or relinked after a version was trained."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kgserve.index.arrays import CsrMatrix, Rows, build_indptr, concatenate_ranges, pad_rows, view_read_only
from kgserve.index.cold_start import encode_item_attributes, impute_embeddings
from kgserve.index.tables import ItemTable
from kgserve.index.version import Version

Link = tuple[str, str]  # relation, entity
MIN_SPARE_LINKS = 4096


class Overlay:
    """A version's item and link tables with the changes applied. The version itself is never written.

    An item array is a copy-on-write mapping of the version's file, so only the pages of changed rows are
    private. Threads may rank concurrently, but not during an update.
    """

    def __init__(self, version: Version) -> None:
        self.version = version
        self.row_count = version.manifest.row_count
        self.items, self.links, self.knn_weights = version.items, version.links, version.attributes.knn_weight
        self.changed_rows: Rows = np.empty(0, np.int32)
        self.is_changed = np.zeros(self.row_count, np.bool_)
        # The files are mapped now because the model cache may delete them before the first update.
        self._item_buffers: dict[str, NDArray[Any]] = version.items._asdict() | {
            name: np.asarray(np.load(path, mmap_mode="c")) for name, path in version.item_files.items()
        }
        self._link_buffer, self._link_count = version.links, len(version.links)
        self._new_attribute_names: list[Link] = []

    @property
    def relinked_rows(self) -> Rows:
        """The trained rows whose links differ from the version's."""
        return self.changed_rows[self.changed_rows < self.version.manifest.row_count]

    def get_attribute_name(self, attribute: int) -> Link:
        names = self.version.attribute_names
        return (
            names[attribute] if attribute < len(names) else self._new_attribute_names[attribute - len(names)]
        )

    def upsert_items(self, stated_links: Mapping[int, Iterable[Link]]) -> None:
        """Set the stated links of each row. New rows must be consecutive from `row_count`."""
        version, trained_count = self.version, self.version.manifest.row_count
        changed: dict[int, tuple[list[int], list[int]]] = {}
        unchanged = []
        for row, links in stated_links.items():
            begin, split, end = version.items.link_spans[row] if row < trained_count else (0, 0, 0)
            derived = version.links[begin:split].tolist()
            stated = sorted({self._intern_attribute(link) for link in links}.difference(derived))
            if row < trained_count and stated == version.links[split:end].tolist():
                unchanged.append(row)
            else:
                changed[row] = derived, stated
        self.restore_items(np.array(unchanged, np.int32))
        if changed:
            self._write_rows(changed)

    def restore_items(self, rows: Rows) -> None:
        """Revert trained rows, so that they score as on a worker that never received their changes."""
        if len(rows := rows[self.is_changed[rows]]):
            for name, array in self.version.items._asdict().items():
                self._item_buffers[name][rows] = array[rows]
            self._mark_changed(rows, False)

    def _write_rows(self, changed: dict[int, tuple[list[int], list[int]]]) -> None:
        version, rows = self.version, np.array(list(changed), np.int32)
        indptr = build_indptr([len(derived) + len(stated) for derived, stated in changed.values()])
        attributes = np.array(
            [index for parts in changed.values() for part in parts for index in part], np.int32
        )
        links = CsrMatrix.from_indices(indptr, attributes)
        self._reserve_rows(max(self.row_count, int(rows.max()) + 1))
        buffers = self._item_buffers

        begins = self._append_links(attributes) + indptr[:-1]
        splits = begins + [len(derived) for derived, _ in changed.values()]
        buffers["link_spans"][rows] = np.column_stack([begins, splits, begins + np.diff(indptr)])
        id_embeddings, popularity_factors = buffers["id_embedding"][rows], buffers["popularity_factor"][rows]
        for name, values in encode_item_attributes(version, links, id_embeddings, popularity_factors).items():
            buffers[name][rows] = values
        if len(added := np.flatnonzero(rows >= version.manifest.row_count)):
            for name, values in impute_embeddings(version, links.select_rows(added)).items():
                buffers[name][rows[added]] = values
        attribute_count = len(version.attribute_names) + len(self._new_attribute_names)
        if (missing := attribute_count - len(self.knn_weights)) > 0:
            weights = np.full(missing + 1024, version.manifest.formula.new_attribute_weight, np.float32)
            self.knn_weights = view_read_only(np.concatenate([self.knn_weights, weights]))
        self._mark_changed(rows, True)

    def _reserve_rows(self, row_count: int) -> None:
        for name, buffer in self._item_buffers.items():
            if len(buffer) < row_count or not buffer.flags.writeable:
                self._item_buffers[name] = pad_rows(buffer, max(row_count, len(buffer)) * 5 // 4 + 64)
        self.row_count, self.is_changed = row_count, pad_rows(self.is_changed, row_count)
        self.items = ItemTable(
            *(view_read_only(buffer[:row_count]) for buffer in self._item_buffers.values())
        )

    def _append_links(self, attributes: Rows) -> int:
        """Append to the link buffer and return the offset. A full buffer is compacted first."""
        if self._link_count + len(attributes) > len(self._link_buffer) or self.links is self.version.links:
            spans, rows = self._item_buffers["link_spans"], self.changed_rows
            indptr, entries = concatenate_ranges(spans[rows, 0], spans[rows, 2])
            spans[rows] += (len(self.version.links) + indptr[:-1] - spans[rows, 0])[:, None]
            live_links = np.concatenate([self.version.links, self._link_buffer[entries]])
            self._link_count = len(live_links)
            spare_count = len(attributes) + max(self._link_count // 4, MIN_SPARE_LINKS)
            self._link_buffer = pad_rows(live_links, self._link_count + spare_count)
            self.links = view_read_only(self._link_buffer)
        offset, self._link_count = self._link_count, self._link_count + len(attributes)
        self._link_buffer[offset : self._link_count] = attributes
        return offset

    def _mark_changed(self, rows: Rows, is_changed: bool) -> None:
        self.is_changed[rows] = is_changed
        self.changed_rows = np.flatnonzero(self.is_changed).astype(np.int32)

    @cached_property
    def _attribute_indices(self) -> dict[Link, int]:
        return {name: index for index, name in enumerate(self.version.attribute_names)}

    def _intern_attribute(self, link: Link) -> int:
        if link not in self._attribute_indices:
            self._attribute_indices[link] = len(self.version.attribute_names) + len(self._new_attribute_names)
            self._new_attribute_names.append(link)
        return self._attribute_indices[link]
