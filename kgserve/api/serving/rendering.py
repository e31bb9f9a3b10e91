"""A ranking result as the `items` array of a response."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kgserve.index.arrays import Floats
from kgserve.index.eligibility.catalogue import Catalogue
from kgserve.index.fields import get_item_fields
from kgserve.index.requests import ItemExplanation, RankingResult

DECIMALS = 7  # the precision of a 32-bit score


def render_items(
    result: RankingResult, catalogue: Catalogue, unknown_ids: Sequence[str] = (), fields: Sequence[str] = ()
) -> list[dict[str, Any]]:
    item_ids, titles, names = catalogue.item_ids, catalogue.titles, result.component_names
    scores = _round_scores(result.scores)
    # Filling the objects by column takes half the time of `dict(zip(names, values))` for each item.
    components: list[dict[str, float]] = [{} for _ in scores]
    for name, values in zip(names, _round_scores(result.components.T), strict=True):
        for item_components, value in zip(components, values, strict=True):
            item_components[name] = value
    items: list[dict[str, Any]] = [
        {"item_id": item_ids[key], "title": titles[key], "score": score, "components": item_components}
        for key, score, item_components in zip(result.items, scores, components, strict=True)
    ]
    for key in result.pinned_items:
        items[result.items.index(key)]["pinned"] = True
    if fields:
        for item, key in zip(items, result.items, strict=True):
            item["fields"] = get_item_fields(catalogue, key, fields)
    if result.explanations is not None:
        for item, explanation in zip(items, result.explanations, strict=True):
            item["because"] = _render_explanation(explanation, catalogue)
    return items + [
        {"item_id": item_id, "title": None, "score": None, "components": None} for item_id in unknown_ids
    ]


def _round_scores(scores: Floats) -> Any:
    return scores.astype(np.float64).round(DECIMALS).tolist()


def _render_explanation(explanation: ItemExplanation, catalogue: Catalogue) -> dict[str, Any]:
    return {
        "history": [
            {
                "item_id": catalogue.item_ids[key],
                "title": catalogue.titles[key],
                "contribution": round(contribution, DECIMALS),
            }
            for key, contribution in explanation.history
        ],
        "attributes": [
            {"relation": relation, "entity": entity, "contribution": round(contribution, DECIMALS)}
            for relation, entity, contribution in explanation.attributes
        ],
    }
