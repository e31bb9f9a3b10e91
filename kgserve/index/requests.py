"""Ranking requests and their results. Items are identified by key."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from kgserve.index.arrays import Floats, Mask, Rows
from kgserve.index.eligibility.filters import Filter
from kgserve.index.events import NO_EVENTS, EventBatch, Events
from kgserve.index.history import Histories
from kgserve.index.rules.definitions import NO_RULES, RankingRules

Source = Literal["personal", "similar", "together", "again", "popular", "trending", "latest", "item_based"]
"""Only `rank_page` ranks `item_based`: it selects a history item, and requests its `similar` list."""


class AggregatedEvents(NamedTuple):
    """The result of the history stage."""

    events: EventBatch  # by model row
    histories: Histories


class RankingRequest(NamedTuple):
    source: Source = "personal"
    events: Events = NO_EVENTS
    user_key: int = 0  # selects the user's learned embedding, if the version has one
    seed_items: Sequence[int] = ()  # the item of a `similar` list, or the basket of a `together` list
    k: int = 10
    filters: frozenset[Filter] = frozenset()
    exclude: Sequence[int] = ()
    include_seen: bool = False
    diversity: float = 0.0
    explain: bool = False
    rules: RankingRules = NO_RULES
    previous_items: Sequence[int] = ()  # of earlier pages: excluded, and counted by pins and item limits
    aggregated: AggregatedEvents | None = None  # of `events`, where the sections of a page share it


class ItemExplanation(NamedTuple):
    history: list[tuple[int, float]]  # item, contribution
    attributes: list[tuple[str, str, float]]  # relation, entity, contribution


class RankingResult(NamedTuple):
    source: Source  # `popular` if the requested source has no signal for this request
    items: list[int]
    scores: Floats
    component_names: tuple[str, ...]
    components: Floats  # [items, component_names]; each row sums to the score
    explanations: list[ItemExplanation] | None = None
    has_more: bool = False  # whether more eligible items remain
    pinned_items: Sequence[int] = ()
    seed_item: int | None = None  # of an `item_based` list


class BatchResult(NamedTuple):
    """The lists of many users as arrays."""

    items: Rows  # [users, k], padded with -1
    scores: Floats  # [users, k]
    is_fallback: Mask  # the users who got popular items
    component_scores: dict[str, Floats]  # weighted [users, k] scores by component name; 0 in a fallback list

    @classmethod
    def concatenate(cls, parts: Sequence["BatchResult"]) -> "BatchResult":
        items, scores, is_fallback, component_scores = zip(*parts, strict=True)
        return cls(
            np.concatenate(items),
            np.concatenate(scores),
            np.concatenate(is_fallback),
            {name: np.concatenate([part[name] for part in component_scores]) for name in component_scores[0]},
        )
