"""A snapshot of the store as arrays. Items are indexed by row, and the variants of a group share one row."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kgserve.index.arrays import Floats, Ints, Mask, Rows, expand_indptr
from kgserve.index.eligibility.catalogue import Catalogue
from kgserve.index.events import EventBatch, EventRules, Events
from kgserve.index.history import aggregate_events
from kgserve.index.manifest import Formula
from kgserve.index.realtime.activity import Activity, UserTimelines
from kgserve.index.realtime.row_activity import POPULARITY_FLOOR, RowActivity
from kgserve.index.realtime.state import EventState
from kgserve.index.text import extract_tokens
from kgserve.service.events import build_event_rules, group_by_user
from kgserve.store.catalogue import Changes
from kgserve.store.settings import Settings
from kgserve.store.snapshot import Snapshot
from kgserve.trainer.data.graph import KnowledgeGraph, build_graph, build_token_links
from kgserve.trainer.data.sparse import build_binary_matrix, build_history_matrix


class Pairs(NamedTuple):
    """The distinct (user, row) pairs that have an event. A split is a mask over them."""

    users: Ints
    rows: Rows
    is_positive: Mask  # whether the pair's aggregated event weight is above 0
    times: NDArray[np.float64]  # the pair's earliest timestamp, or NaN
    sequences: Ints  # the pair's lowest event sequence number


@dataclass(frozen=True)
class Dataset:
    """All events grouped by user, with the item rows and the knowledge graph."""

    catalogue: Catalogue
    item_ids: list[str]
    item_rows: Rows
    row_keys: Ints  # the store's key of each row's first item
    rows_by_key: Rows  # -1 for a key without an item, which the last entry always is
    user_keys: Ints
    user_events: EventBatch  # items are rows
    sequences: Ints
    orders: Ints  # each event's order key, or 0
    rules: EventRules
    graph: KnowledgeGraph
    event_watermark: int

    @property
    def events(self) -> Events:
        return self.user_events.events

    @cached_property
    def event_users(self) -> Ints:
        return expand_indptr(self.user_events.indptr)

    @cached_property
    def is_row_available(self) -> Mask:
        return np.bincount(self.rows_by_key[self.catalogue.is_available], minlength=self.shape[1]) > 0

    @property
    def shape(self) -> tuple[int, int]:
        """The number of users and the number of item rows."""
        return len(self.user_keys), len(self.row_keys)

    @cached_property
    def pair_of_event(self) -> Ints:
        """Each event's index in `pairs`."""
        return np.unique(self.event_users << 32 | self.events.items, return_inverse=True)[1]

    @cached_property
    def pairs(self) -> Pairs:
        histories = aggregate_events(self.user_events, self.rules, Formula().recency).weights
        times = np.full(len(histories.indices), np.nan)
        sequences = np.full(len(histories.indices), np.iinfo(np.int64).max)
        np.fmin.at(times, self.pair_of_event, self.events.times)
        np.minimum.at(sequences, self.pair_of_event, self.sequences)
        return Pairs(expand_indptr(histories.indptr), histories.indices, histories.data > 0, times, sequences)

    def get_event_state(self, catalogue: Catalogue) -> EventState:
        """Return the real-time state after all events, as an `EventSource`."""
        return self._event_state

    def build_event_state(self) -> EventState:
        activity = Activity()
        activity.replace_users(self.build_timelines(np.arange(self.shape[0]), self.user_events))
        return EventState(self.rules, activity)

    def view_activity(self, activity: Activity) -> RowActivity:
        return RowActivity(activity, self.rows_by_key, self.row_keys.astype(np.int32))

    def build_timelines(self, users: Ints, batch: EventBatch) -> UserTimelines:
        batch = batch.replace_items(self.row_keys[batch.events.items])
        return UserTimelines.from_events(
            self.user_keys[users], batch, self.rules, self.catalogue.product_keys
        )

    @cached_property
    def _event_state(self) -> EventState:
        return self.build_event_state()

    def select_events(self, event_mask: Mask, users: Ints | None = None) -> EventBatch:
        """Return the events in `event_mask`, grouped by `users` (ascending; default: all users)."""
        if users is None:
            return self.user_events.select_events(event_mask)
        event_mask = event_mask & np.isin(self.event_users, users)
        indptr = np.append(np.searchsorted(self.event_users[event_mask], users), np.count_nonzero(event_mask))
        return EventBatch(indptr, self.events.select(event_mask))

    def filter_events(self, event_mask: Mask) -> "Dataset":
        """Return a dataset with the same users and rows, and only the events in `event_mask`."""
        return replace(
            self,
            user_events=self.select_events(event_mask),
            sequences=self.sequences[event_mask],
            orders=self.orders[event_mask],
        )

    def build_interaction_matrix(self, pair_mask: Mask, recency: float) -> Any:
        """Return the weights of the pairs in `pair_mask` as a CSR array of shape [users, rows]."""
        histories = aggregate_events(self.select_events(pair_mask[self.pair_of_event]), self.rules, recency)
        return build_history_matrix(histories, self.shape[1])

    def build_basket_matrix(self, event_mask: Mask) -> Any:
        """Return the purchases in `event_mask` as a binary CSR array of shape [orders, rows]."""
        is_purchase = event_mask & (self.orders > 0) & self.rules.is_purchase[self.events.types]
        order_keys, orders = np.unique(self.orders[is_purchase], return_inverse=True)
        return build_binary_matrix(orders, self.events.items[is_purchase], (len(order_keys), self.shape[1]))

    def count_users_per_row(self, pair_mask: Mask | bool = True) -> Ints:
        """Return each row's number of positive pairs in `pair_mask`."""
        return np.bincount(self.pairs.rows[pair_mask & self.pairs.is_positive], minlength=self.shape[1])

    def compute_log_popularity(self) -> Floats:
        """Return log(popularity / maximum popularity) per row. A row without users counts as having one."""
        view = self.view_activity(self._event_state.activity)
        scores = view.get_popularity_counts(Formula().popularity_half_life).clip(POPULARITY_FLOOR)
        return np.asarray(np.log(scores / scores.max()), np.float32)


def read_dataset(snapshot: Snapshot, settings: Settings) -> Dataset:
    """Convert `snapshot` to arrays. A group of variants becomes one row, with all their events and links."""
    row_of_group: dict[str | int, int] = {}
    item_rows = np.array(
        [row_of_group.setdefault(item.group or item.key, len(row_of_group)) for item in snapshot.items],
        np.int32,
    )
    item_keys = np.array([item.key for item in snapshot.items], np.int64)
    relation_names, entity_names = (
        dict(enumerate(snapshot.relation_names)),
        dict(enumerate(snapshot.entity_names)),
    )
    del relation_names[0]
    catalogue = Catalogue.from_changes(
        Changes(snapshot.catalogue_revision, snapshot.items, snapshot.links, relation_names, entity_names)
    )
    row_of_key = np.full(catalogue.capacity, -1, np.int32)
    row_of_key[item_keys] = item_rows

    links = np.column_stack([row_of_key[snapshot.links[:, 0]], snapshot.links[:, 1:]])
    item_tokens = (extract_tokens(item.title, item.description) for item in snapshot.items)
    token_links, tokens = build_token_links(item_tokens, item_rows, len(snapshot.entity_names))

    by_user = np.argsort(snapshot.events.user_keys, kind="stable")
    columns = snapshot.events.select(by_user)
    user_keys = np.unique(columns.user_keys)
    return Dataset(
        catalogue=catalogue,
        item_ids=[item.item_id for item in snapshot.items],
        item_rows=item_rows,
        row_keys=item_keys[np.unique(item_rows, return_index=True)[1]],
        rows_by_key=row_of_key,
        user_keys=user_keys,
        user_events=group_by_user(columns, user_keys).replace_items(row_of_key[columns.item_keys]),
        sequences=columns.sequences,
        orders=snapshot.order_keys[by_user],
        rules=build_event_rules(snapshot.type_names, settings),
        graph=build_graph(
            len(row_of_group),
            np.concatenate([links, token_links]).astype(np.int64),
            item_rows,
            snapshot.item_entities,
            snapshot.triples.astype(np.int64),
            snapshot.relation_names,
            [*snapshot.entity_names, *tokens],
        ),
        event_watermark=snapshot.event_watermark,
    )
