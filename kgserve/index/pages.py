"""Pages: several lists for one user, with no product twice."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kgserve.index.events import EventBatch
from kgserve.index.recommender import Recommender
from kgserve.index.requests import RankingRequest, RankingResult


class Section(NamedTuple):
    recommender: Recommender  # sections can differ in their version during an experiment
    request: RankingRequest

    def rank_items(self, exclude: Collection[int]) -> RankingResult:
        request = self.request._replace(exclude=[*self.request.exclude, *exclude])
        return self.recommender.recommend_items([request])[0]


def rank_page(sections: Sequence[Section]) -> list[RankingResult]:
    """Return a list for each section. All sections have the same events.

    A product goes to the first section that pins it, or else to the first that ranks it. A section that
    this leaves short is ranked before the others, if the page then has more items.
    """
    seeded_sections = list(_select_seed_items(_share_history(sections)))
    reserved_sections = list(_reserve_pinned_items(seeded_sections))
    order = list(range(len(sections)))
    results = _rank_in_order(reserved_sections, order)
    for index, section in enumerate(reserved_sections):
        item_count = len(results[index].items)
        if item_count < section.request.k and order[0] != index:
            if len(section.rank_items(()).items) == item_count:
                continue
            new_order = sorted(order, key=index.__ne__)
            new_results = _rank_in_order(reserved_sections, new_order)
            if _count_items(new_results) > _count_items(results):
                order, results = new_order, new_results
    for index, (section, seeded) in enumerate(zip(sections, seeded_sections, strict=True)):
        if section.request.source == "item_based" and results[index].source == "similar":
            [seed_item] = seeded.request.seed_items
            results[index] = results[index]._replace(source="item_based", seed_item=seed_item)
    return [results[index] for index in range(len(sections))]


def _share_history(sections: Sequence[Section]) -> list[Section]:
    events = EventBatch.from_users([sections[0].request.events])
    results = {
        each: each.aggregate_histories(events) for each in {section.recommender for section in sections}
    }
    return [Section(each, request._replace(aggregated=results[each])) for each, request in sections]


def _select_seed_items(sections: Sequence[Section]) -> Iterator[Section]:
    """Make the nth `item_based` section the `similar` list of the nth most recent product."""
    recent_items: Iterator[int] | None = None
    for recommender, request in sections:
        if request.source == "item_based":
            recent_items = recent_items or _iterate_recent_items(recommender, request)
            if (seed_item := next(recent_items, None)) is None:
                request = request._replace(source="popular")
            else:
                request = request._replace(source="similar", seed_items=[seed_item])
        yield Section(recommender, request)


def _iterate_recent_items(recommender: Recommender, request: RankingRequest) -> Iterator[int]:
    """Yield an available variant of each product that has a weight in the history, newest first."""
    assert request.aggregated
    histories = request.aggregated.histories
    eligible, order = recommender.get_eligible_items(), np.argsort(histories.lags)
    event_rows = recommender.mapping.get_rows(request.events.items)
    for row in histories.weights.indices[order[histories.peak_weights[order] > 0]].tolist():
        if eligible.row_mask[row]:
            key = request.events.items[event_rows == row][-1]
            yield int(key if eligible.item_mask[key] else eligible.item_keys[row])


def _reserve_pinned_items(sections: Sequence[Section]) -> Iterator[Section]:
    """Exclude each pinned item from all sections but the first that can pin it."""
    owners: dict[int, int] = {}  # the section's index by item key
    for index, (recommender, request) in enumerate(sections):
        if request.rules.pins:
            remaining_request = request._replace(exclude=[*request.exclude, *owners])
            owners |= {
                pin.item: index for pin in recommender.select_pins(remaining_request, recommender.clock())
            }
    for index, (recommender, request) in enumerate(sections):
        reserved_items = [item for item, owner in owners.items() if owner != index]
        yield Section(recommender, request._replace(exclude=[*request.exclude, *reserved_items]))


def _rank_in_order(sections: Sequence[Section], order: Sequence[int]) -> dict[int, RankingResult]:
    results: dict[int, RankingResult] = {}
    page_items: list[int] = []
    for index in order:
        results[index] = sections[index].rank_items(page_items)
        page_items += results[index].items
    return results


def _count_items(results: dict[int, RankingResult]) -> int:
    return sum(len(result.items) for result in results.values())
