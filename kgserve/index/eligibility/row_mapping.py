"""The model row of each catalogue item. The variants of a group are one product and share a row."""

import numpy as np
from numpy.typing import NDArray

from kgserve.index.arrays import MISSING, Ints, Rows, scatter_minimum
from kgserve.index.eligibility.catalogue import Catalogue
from kgserve.index.overlay import Link, Overlay
from kgserve.index.text import TOKEN_RELATION, extract_tokens


class ItemRowMapping:
    """Maps items to rows, and upserts into the overlay the products that are new or changed since training.

    A product is identified by its representative key, the lowest key of its items. A trained row belongs to
    the product that now contains the first of the row's items, so the mapping is independent of when a
    worker started. Without a version, a product's row is its representative key.
    """

    def __init__(self, catalogue: Catalogue, overlay: Overlay | None) -> None:
        self.rows: Rows = np.empty(0, np.int32)  # by item key; -1 where there is no item
        self._catalogue, self._overlay = catalogue, overlay
        self._trained_rows = np.zeros(0, np.int64)  # by item key, or MISSING
        self._added_rows = np.zeros(0, np.int64)  # by representative key, or MISSING
        if overlay:
            version = overlay.version
            self._unmatched_rows = dict(zip(version.item_ids, version.item_rows.tolist(), strict=True))
        self.update_rows(np.flatnonzero(catalogue.links_revisions))

    @property
    def row_count(self) -> int:
        return self._overlay.row_count if self._overlay else len(self.rows)

    def get_rows(self, keys: NDArray[np.integer]) -> Rows:
        """Return -1 also for a key that is newer than the catalogue, whose last entry is always unused."""
        return self.rows.take(keys, mode="clip")

    def update_rows(self, changed_keys: Ints) -> None:
        """Follow the catalogue after `changed_keys` were added, deleted, relinked or regrouped."""
        catalogue = self._catalogue
        keys = np.flatnonzero(catalogue.is_present)
        rows = representatives = catalogue.product_keys[keys].astype(np.int64)
        if self._overlay:
            rows = self._assign_model_rows(self._overlay, keys, representatives, changed_keys)
        self.rows = np.full(catalogue.capacity, -1, np.int32)
        self.rows[keys] = rows
        self.product_keys = np.full(self.row_count, -1, np.int32)  # by row
        self.product_keys[rows] = representatives

    def _assign_model_rows(
        self, overlay: Overlay, keys: Ints, representatives: Ints, changed_keys: Ints
    ) -> Ints:
        catalogue = self._catalogue
        previous_rows = self._pad_to_capacity(self.rows, -1)
        product_rows = self._find_trained_rows(overlay, keys, representatives, changed_keys)
        is_newer = catalogue.links_revisions > overlay.version.manifest.catalogue_revision
        # A product is also stale if a variant that it was trained with has left it.
        stale_rows = self._trained_rows[is_newer & (self._trained_rows != MISSING)]
        is_stale = (product_rows == MISSING) | np.isin(product_rows, stale_rows)
        is_stale[representatives[is_newer[keys]]] = True
        self._added_rows = self._pad_to_capacity(self._added_rows, MISSING)
        product_rows = np.minimum(product_rows, self._added_rows)

        # A product is affected by a change of a current or former item, or by a move to another row.
        is_affected = np.isin(keys, changed_keys) | np.isin(previous_rows[keys], previous_rows[changed_keys])
        is_affected |= previous_rows[keys] != product_rows[representatives]
        is_affected &= is_stale[representatives] | np.isin(
            product_rows[representatives], overlay.relinked_rows
        )
        affected_products = np.unique(representatives[is_affected])
        added = affected_products[product_rows[affected_products] == MISSING]
        product_rows[added] = self._added_rows[added] = overlay.row_count + np.arange(len(added))
        rows: Ints = product_rows[representatives]

        links_by_row: dict[int, list[Link]] = {}
        is_member = np.isin(representatives, affected_products)
        for key, row in zip(keys[is_member].tolist(), rows[is_member].tolist(), strict=True):
            links_by_row.setdefault(row, []).extend(catalogue.links.get_names(catalogue.links.get_codes(key)))
            if overlay.version.manifest.formula.new_term_weight:
                tokens = extract_tokens(catalogue.titles[key], catalogue.descriptions[key])
                links_by_row[row] += [(TOKEN_RELATION, token) for token in tokens]
        overlay.upsert_items(links_by_row)
        # A trained row without a product is still a neighbour of other rows.
        overlay.restore_items(overlay.relinked_rows[~np.isin(overlay.relinked_rows, rows)])
        return rows

    def _find_trained_rows(
        self, overlay: Overlay, keys: Ints, representatives: Ints, changed_keys: Ints
    ) -> Ints:
        """Return, by representative key, the product's row in the version, or MISSING."""
        self._trained_rows = self._pad_to_capacity(self._trained_rows, MISSING)
        if self._unmatched_rows:  # an id's key is permanent, so each id is looked up once
            new_keys, item_ids = (
                changed_keys[self._trained_rows[changed_keys] == MISSING],
                self._catalogue.item_ids,
            )
            self._trained_rows[new_keys] = [
                self._unmatched_rows.pop(item_ids[key], MISSING) for key in new_keys.tolist()
            ]
            self._unmatched_rows = dict(self._unmatched_rows.items())  # `pop` does not free a dict's memory
        trained = np.flatnonzero(self._trained_rows[keys] != MISSING)
        rows = self._trained_rows[keys[trained]]
        is_first = scatter_minimum(overlay.row_count, rows, trained)[rows] == trained
        return scatter_minimum(self._catalogue.capacity, representatives[trained[is_first]], rows[is_first])

    def _pad_to_capacity(self, array: NDArray[np.integer], value: int) -> Ints:
        return np.concatenate([array, np.full(self._catalogue.capacity - len(array), value)])
