"""An HTTP request for a list, and its resolution from ids to the item keys of a ranking request."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kgserve.api.http.errors import InvalidFieldProblem, Problem
from kgserve.api.http.limits import MAX_IDS
from kgserve.api.schemas.requests import ListOptions
from kgserve.api.serving.cursors import decode_cursor, encode_cursor
from kgserve.index.eligibility.catalogue import Catalogue
from kgserve.index.events import Events
from kgserve.index.requests import RankingRequest, Source
from kgserve.service.list_rules import ResolvedRules, RuleError, resolve_rules
from kgserve.service.placements import Placement
from kgserve.store.serving import StoreRevision, User


class ListRequest(NamedTuple):
    request_id: str
    source: Source
    options: ListOptions
    revision: StoreRevision
    user_id: str | None
    user: User | None
    item_ids: Sequence[str] = ()  # a basket, or the item of a `similar` list; other sources exclude them
    candidate_ids: Sequence[str] | None = None  # the ids to sort, instead of retrieving candidates
    history: Sequence[str] = ()  # the items that a visitor has viewed
    is_default_source: bool = False  # whether a placement's source replaces `source`
    placement: Placement | None = None  # set by `apply_placement`
    field_prefix: str = ""  # of the field in a validation error, such as "sections[2]."

    def build_problem(self, option: str, reason: str) -> Problem:
        return InvalidFieldProblem(self.field_prefix + option, reason)


def apply_placement(request: ListRequest, placement: Placement, now: float) -> ListRequest:
    return request._replace(
        source=placement.source if placement.source and request.is_default_source else request.source,
        options=placement.merge_options(request.options, now),
        placement=placement,
    )


def append_visits(events: Events, history: Sequence[str], catalogue: Catalogue) -> Events:
    """Visited items are later than every stored event, even one from a client whose clock is ahead."""
    if not (keys := catalogue.find_keys(history)):
        return events
    visits = Events.create_visits(keys, np.fmax.reduce(events.times, initial=time.time()))
    return Events.concatenate([events, visits])


def resolve_request(
    request: ListRequest, source: Source, events: Events, rules: ResolvedRules, catalogue: Catalogue
) -> RankingRequest:
    """`source` is that of the user's experiment arm, and `events` include the request's history."""
    options, seed_items = request.options, catalogue.find_keys(request.item_ids)
    if request.source == "similar" and len(request.item_ids) != 1:
        raise request.build_problem("item_id", "must name one item, because the source is similar")
    if request.source == "similar" and not seed_items:
        raise Problem(404, f"There is no item {request.item_ids[0]!r}.")
    excluded_items = _resolve_exclusions(options.exclude, catalogue)
    if source not in ("similar", "together"):
        excluded_items, seed_items = excluded_items + seed_items, []
    return RankingRequest(
        source,
        events,
        request.user.key if request.user else 0,
        seed_items,
        options.k,
        rules.filters,
        excluded_items,
        options.include_seen,
        options.diversity,
        options.explain,
        rules.ranking,
        _get_previous_pages(request),
    )


def resolve_list_rules(request: ListRequest, catalogue: Catalogue, now: float) -> ResolvedRules:
    try:
        rules = resolve_rules(request.options, catalogue, now)
        if request.placement:
            return rules._replace(filters=rules.filters | request.placement.resolve_filters(catalogue, now))
        return rules
    except RuleError as error:
        raise request.build_problem(error.option, error.reason) from None


def build_next_cursor(request: ListRequest, page_items: list[int]) -> str | None:
    return encode_cursor(_get_previous_pages(request) + page_items, _get_cursor_subject(request))


def _resolve_exclusions(values: list[str], catalogue: Catalogue) -> list[int]:
    """A value that is not itself an item id may be several comma-separated ids."""
    item_ids = [
        part for value in values for part in ([value] if value in catalogue.keys else value.split(","))
    ]
    if len(item_ids) > MAX_IDS:
        raise InvalidFieldProblem("exclude", f"is over the limit of {MAX_IDS:,} entries")
    return catalogue.find_keys(item_ids)


def _get_previous_pages(request: ListRequest) -> list[int]:
    cursor = request.options.cursor
    return decode_cursor(cursor, _get_cursor_subject(request)) if cursor else []


def _get_cursor_subject(request: ListRequest) -> bytes:
    """Return what a cursor is bound to. A visitor's history and a basket may change between pages."""
    subject_id = request.item_ids[0] if request.source == "similar" else request.user_id
    return f"{request.source} {subject_id}".encode()
