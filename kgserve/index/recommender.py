"""The entry point of the ranking pipeline, for the server, the export and the evaluation.

The stages are history, query, eligibility, candidates, components, blend, rules and diversity.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial

import numpy as np

from kgserve.index.arrays import CsrMatrix, Ints, Mask, Rows, build_indptr, expand_indptr
from kgserve.index.blend import build_group_matrix, get_component_names, score_candidates
from kgserve.index.candidates.proposals import Retrieval
from kgserve.index.components import uses_order
from kgserve.index.diversity import get_pool_size, rerank_mmr
from kgserve.index.eligibility.cache import EligibilityCache
from kgserve.index.eligibility.catalogue import Catalogue, CatalogueChanges
from kgserve.index.eligibility.eligible_items import EligibleItems
from kgserve.index.eligibility.filters import Filter
from kgserve.index.eligibility.row_mapping import ItemRowMapping
from kgserve.index.events import EventBatch, EventRules, Events
from kgserve.index.explanation import explain_rows
from kgserve.index.history import aggregate_events
from kgserve.index.manifest import Manifest, SearchConfig
from kgserve.index.overlay import Overlay
from kgserve.index.pipeline import MODEL_FREE_PROFILES, QueryPartition, partition_queries, rank_queries
from kgserve.index.query import Candidates, QueryBatch, RankingContext
from kgserve.index.realtime.row_activity import RowActivity
from kgserve.index.realtime.state import EventState
from kgserve.index.requests import (
    AggregatedEvents,
    BatchResult,
    ItemExplanation,
    RankingRequest,
    RankingResult,
    Source,
)
from kgserve.index.rules.boosts import convert_interests, get_boosted_items
from kgserve.index.rules.definitions import Boost, Pin
from kgserve.index.rules.item_limits import apply_item_limits
from kgserve.index.rules.pins import insert_pins, select_page_pins
from kgserve.index.rules.ranked_items import RankedItems
from kgserve.index.version import Version

Clock = Callable[[], float]


class Recommender:
    """A version, or none, bound to a catalogue. Threads may rank concurrently, but not during an update."""

    def __init__(
        self, version: Version | None, catalogue: Catalogue, event_state: EventState, clock: Clock
    ) -> None:
        self.catalogue, self.event_state, self.clock = catalogue, event_state, clock
        self.manifest = version.manifest if version else Manifest()
        self.overlay = Overlay(version) if version else None
        self.mapping = ItemRowMapping(catalogue, self.overlay)
        self._profiles = self.manifest.lists | MODEL_FREE_PROFILES
        self.is_realtime = any(uses_order(profile) for profile in self.manifest.lists.values())
        self._row_activity: RowActivity | None = None
        self._is_repeatable = self._mark_repeatable_rows()
        self._eligibility_cache = EligibilityCache(catalogue, self.mapping)

    @property
    def rules(self) -> EventRules:
        return self.event_state.rules

    def apply_changes(self, changes: CatalogueChanges) -> None:
        """Apply the catalogue changes after `catalogue.revision`."""
        relinked_keys = self.catalogue.apply_changes(changes)
        if len(relinked_keys) or len(self.mapping.rows) != self.catalogue.capacity:
            self.mapping.update_rows(relinked_keys)
            self._eligibility_cache.clear()
            self._row_activity = None
        self._is_repeatable = self._mark_repeatable_rows()

    def recommend_items(self, requests: Sequence[RankingRequest]) -> list[RankingResult]:
        """Return a list for each request. Those with equal source, filters, boosts and length are a batch."""
        batches: dict[tuple[Source, int, Hashable], list[int]] = {}
        for index, request in enumerate(requests):
            rules = request.rules
            # One row beyond the page shows whether there is a next page.
            row_count = get_pool_size(request.k) if request.diversity or rules.item_limits else request.k + 1
            # The factors of interests depend on the user's history.
            variant = index if rules.interests else (request.filters, rules.boosts)
            batches.setdefault((request.source, row_count, variant), []).append(index)
        results: dict[int, RankingResult] = {}
        for (source, row_count, _), indices in batches.items():
            query = self._build_request_query([requests[index] for index in indices])
            for partition in partition_queries(query, source):
                retrieval = self._prepare_retrieval(requests[indices[0]], partition.query, row_count)
                ranked = rank_queries(partition.query, partition.source, retrieval)
                all_keys, lengths = (
                    retrieval.eligible.item_keys[ranked.rows],
                    (ranked.rows >= 0).sum(axis=1).tolist(),
                )
                for user, index in enumerate(map(indices.__getitem__, partition.users.tolist())):
                    items = RankedItems(all_keys, *ranked).select((user, slice(lengths[user])))
                    results[index] = self._build_result(requests[index], partition, user, items, retrieval)
        return [results[index] for index in range(len(requests))]

    def recommend_batch(
        self,
        events: EventBatch,
        user_keys: Ints,
        k: int,
        *,
        source: Source = "personal",
        eligible: EligibleItems | None = None,
        search: SearchConfig | None = None,
        exclude_history: bool = False,
    ) -> BatchResult:
        """Return, as arrays, the lists that `recommend_items` gives without options.

        `eligible` replaces the available items, and `search` the version's retrieval settings.
        `exclude_history` also excludes the history items that are repeatable or not marked as seen.
        """
        query = self.build_query(source, events, user_keys, exclude_history=exclude_history)
        retrieval = Retrieval(eligible or self.get_eligible_items(), k, search or self.manifest.search)
        shape, names = (len(user_keys), k), get_component_names(query)
        result = BatchResult(
            np.empty(shape, np.int32),
            np.empty(shape, np.float32),
            np.zeros(len(user_keys), np.bool_),
            {name: np.zeros(shape, np.float32) for name in names},
        )
        for partition in partition_queries(query, source):
            rows, scores, component_scores = rank_queries(partition.query, partition.source, retrieval)
            result.items[partition.users] = np.where(rows < 0, -1, retrieval.eligible.item_keys[rows])
            result.scores[partition.users] = scores
            result.is_fallback[partition.users] = partition.source != source
            for column, name in enumerate(names if partition.source == source else ()):
                result.component_scores[name][partition.users] = component_scores[..., column]
        return result

    def rank_items(self, request: RankingRequest, item_keys: Sequence[int]) -> RankingResult:
        """Sort `item_keys` by score, without those that are unavailable or disliked."""
        query = self._build_request_query([request._replace(include_seen=True)])
        [partition] = partition_queries(query, request.source)
        keys = np.array(item_keys, np.int64)
        keys = keys[
            self.get_eligible_items().item_mask[keys]
            & ~np.isin(self.mapping.rows[keys], query.excluded.indices)
        ]
        rows, scores, component_scores = score_candidates(
            partition.query, Candidates.repeat_rows(self.mapping.rows[keys], 1)
        )
        order = np.argsort(-scores, kind="stable")
        groups, group_matrix = build_group_matrix(get_component_names(partition.query))
        explanations = self._explain_rows(request, partition, 0, rows[order]) if request.explain else None
        components = component_scores[order] @ group_matrix
        return RankingResult(
            partition.source, keys[order].tolist(), scores[order], groups, components, explanations
        )

    def build_query(
        self,
        source: Source,
        events: EventBatch,
        user_keys: Ints,
        *,
        include_seen: Mask | None = None,
        exclude_history: bool = False,
        aggregated: AggregatedEvents | None = None,
    ) -> QueryBatch:
        """Run the history stage, unless `aggregated` is its result, and the query stage.

        Each user's history items are the seeds.
        """
        events, histories = aggregated or self.aggregate_histories(events)
        seeds, formula = histories.weights, self.manifest.formula
        is_excluded = histories.is_seen & ~self._is_repeatable[seeds.indices] & (source != "again")
        if include_seen is not None:
            is_excluded &= ~include_seen[expand_indptr(seeds.indptr)]
        excluded = seeds if exclude_history else seeds.select_entries(is_excluded | histories.is_disliked)
        context = RankingContext(
            self.overlay, formula, self.rules, self._get_row_activity(), self.catalogue, self.clock()
        )
        profile = self._profiles.get(source, MODEL_FREE_PROFILES["popular"])
        return QueryBatch(context, profile, seeds, histories, events, user_keys, excluded)

    def aggregate_histories(self, events: EventBatch) -> AggregatedEvents:
        """Run the history stage."""
        rows, formula = self.mapping.get_rows(events.events.items), self.manifest.formula
        events = events.replace_items(rows)
        if rows.min(initial=0) < 0:
            events = events.select_events(rows >= 0)
        histories = aggregate_events(
            events, self.rules, formula.recency, formula.history_limit, formula.sequence_weights
        )
        return AggregatedEvents(events, histories)

    def _build_request_query(self, requests: Sequence[RankingRequest]) -> QueryBatch:
        source, include_seen = requests[0].source, [request.include_seen for request in requests]
        query = self.build_query(
            source,
            EventBatch.from_users([request.events for request in requests]),
            np.array([request.user_key for request in requests]),
            include_seen=np.array(include_seen) if any(include_seen) else None,
            aggregated=requests[0].aggregated if len(requests) == 1 else None,
        )
        if any(request.exclude or request.seed_items or request.previous_items for request in requests):
            named_rows = self._map_item_sets(
                [[*request.exclude, *request.seed_items, *request.previous_items] for request in requests]
            )
            query.excluded = query.excluded.concatenate_columns(named_rows)
        if source in ("similar", "together"):
            query.seeds = self._map_item_sets([request.seed_items for request in requests])
            query.user_keys = np.zeros_like(query.user_keys)
        return query

    def _map_item_sets(self, item_sets: Sequence[Sequence[int]]) -> CsrMatrix:
        """Return a binary [sets, rows] matrix."""
        rows = self.mapping.get_rows(np.array([key for keys in item_sets for key in keys], np.int64))
        pairs = expand_indptr(build_indptr([len(keys) for keys in item_sets])) << 32 | rows
        pairs = np.unique(pairs[rows >= 0])
        return CsrMatrix.from_indices(
            (pairs >> 32).searchsorted(np.arange(len(item_sets) + 1)), pairs & 0xFFFFFFFF
        )

    def _prepare_retrieval(self, request: RankingRequest, query: QueryBatch, row_count: int) -> Retrieval:
        """Run the eligibility stage, and give `query` the factors of the request's boosts and interests."""
        cache, now, rules = self._eligibility_cache, query.context.now, request.rules
        interests: tuple[Boost, ...] = ()
        if rules.interests and request.source == "personal":
            popularity = query.context.get_popularity()
            interests = convert_interests(
                rules.interests, int(query.count_seeds()[0]), popularity, cache, now
            )
        if not (rules.boosts or interests):
            return Retrieval(cache.get_eligible_items(request.filters, now), row_count, self.manifest.search)
        boosted = get_boosted_items(request.filters, rules.boosts, interests, cache, now)
        query.set_log_factors(boosted.log_factors)
        return Retrieval(boosted.eligible, row_count, self.manifest.search, boosted.tiers)

    def _build_result(
        self,
        request: RankingRequest,
        partition: QueryPartition,
        user: int,
        items: RankedItems,
        retrieval: Retrieval,
    ) -> RankingResult:
        """Run the rules and diversity stages on the top `items` of one user of `partition`."""
        rules, pins = request.rules, self.select_pins(request, partition.query.context.now)
        pinned_keys = [pin.item for pin in pins]
        if partition.source == "again":
            items = self._select_purchased_variants(request.events, items, retrieval.eligible)
        if pins:
            items = items.select(~np.isin(items.rows, self.mapping.rows[pinned_keys]))
        if rules.item_limits:
            items = apply_item_limits(
                rules.item_limits,
                items,
                retrieval.k if request.diversity else request.k + 1 - len(pins),
                [*request.previous_items, *pinned_keys],
                partial(self._rank_remaining_items, request, partition.select_user(user), retrieval),
                self._eligibility_cache,
            )
        count = request.k - len(pins)
        has_more = len(items.keys) > count
        if request.diversity:
            links = [self.catalogue.links.get_codes(key) for key in items.keys.tolist()]
            items = items.select(rerank_mmr(items.scores, links, count, request.diversity))
        else:
            items = items.select(slice(count))
        if pins:
            candidates = Candidates.repeat_rows(self.mapping.rows[pinned_keys], 1)
            scored = score_candidates(partition.select_user(user).query, candidates)
            items = insert_pins(items, RankedItems(np.array(pinned_keys, np.int32), *scored), pins)
        groups, group_matrix = build_group_matrix(get_component_names(partition.query))
        return RankingResult(
            request.source if "interests" in groups else partition.source,
            items.keys.tolist(),
            items.scores,
            groups,
            items.component_scores @ group_matrix,
            self._explain_rows(request, partition, user, items.rows) if request.explain else None,
            has_more,
            pinned_keys,
        )

    def select_pins(self, request: RankingRequest, now: float) -> list[Pin]:
        """Unlike a ranked item, a pinned one may be an item that the user has seen."""
        if not request.rules.pins:
            return []
        excluded = self._build_request_query([request._replace(include_seen=True)]).excluded
        return select_page_pins(
            request.rules.pins,
            len(request.previous_items),
            request.k,
            self._eligibility_cache.get_eligible_items(request.filters, now).item_mask,
            self.mapping.rows,
            set(excluded.indices.tolist()),
        )

    def _rank_remaining_items(
        self,
        request: RankingRequest,
        partition: QueryPartition,
        retrieval: Retrieval,
        item_mask: Mask,
        k: int,
    ) -> RankedItems:
        """Return the top `k` of `item_mask` for a partition of one user."""
        retrieval = retrieval.restrict_items(item_mask, self.mapping, k)
        ranked = rank_queries(partition.query, partition.source, retrieval)
        items = RankedItems(retrieval.eligible.item_keys[ranked.rows], *ranked).select(ranked.rows >= 0)
        if partition.source == "again":
            return self._select_purchased_variants(request.events, items, retrieval.eligible)
        return items

    def _select_purchased_variants(
        self, events: Events, items: RankedItems, eligible: EligibleItems
    ) -> RankedItems:
        """Replace each product's key with the eligible variant that the customer bought last."""
        purchased = events.items[self.rules.is_purchase[events.types]]
        purchased = purchased[eligible.item_mask.take(purchased, mode="clip")]
        variants = dict(zip(self.mapping.rows[purchased].tolist(), purchased.tolist(), strict=True))
        keys = map(variants.get, items.rows.tolist(), items.keys.tolist())
        return items._replace(keys=np.array(list(keys), np.int32))

    def _explain_rows(
        self, request: RankingRequest, partition: QueryPartition, user: int, rows: Rows
    ) -> list[ItemExplanation]:
        if partition.source in MODEL_FREE_PROFILES:
            return [ItemExplanation([], [])] * len(rows)
        seed_keys = np.array(request.seed_items) if request.seed_items else request.events.items
        keys_by_row = dict(zip(self.mapping.get_rows(seed_keys).tolist(), seed_keys.tolist(), strict=True))
        return [
            ItemExplanation([(keys_by_row[row], value) for row, value in seeds], attributes)
            for seeds, attributes in explain_rows(partition.select_user(user).query, rows)
        ]

    def get_eligible_items(self, filters: frozenset[Filter] = frozenset()) -> EligibleItems:
        return self._eligibility_cache.get_eligible_items(filters, self.clock())

    def _get_row_activity(self) -> RowActivity:
        view, activity = self._row_activity, self.event_state.activity
        if not view or view.activity is not activity or view.revision != activity.revision:
            view = self._row_activity = RowActivity(activity, self.mapping.rows, self.mapping.product_keys)
        return view

    def _mark_repeatable_rows(self) -> Mask:
        is_repeatable = np.zeros(self.mapping.row_count, np.bool_)
        is_repeatable[self.mapping.rows[self.catalogue.is_repeatable & self.catalogue.is_present]] = True
        return is_repeatable
