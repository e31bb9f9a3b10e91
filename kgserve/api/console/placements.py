"""Template context of the Placements page. Its preview records no list and no experiment assignment."""

import time
from typing import Any

import orjson
from pydantic import BaseModel, Field

from kgserve.api.http.errors import Problem
from kgserve.api.schemas.requests import ListOptions
from kgserve.api.serving.list_requests import ListRequest, apply_placement
from kgserve.api.serving.recommendation_service import RankingJob
from kgserve.api.serving.service import Service
from kgserve.service.placements import Placement
from kgserve.store.online.experiments import get_running_experiment
from kgserve.store.online.traffic import get_period_start, read_placement_traffic
from kgserve.store.placements import read_placements
from kgserve.store.records import MAX_ID_LENGTH

TRAFFIC_DAYS = 30
LINE_OPTIONS = ("filter", "required_filter", "max_items_per", "fields")  # edited as one value per line
FORM_OPTIONS = ("source", "k", "boost", "pin", *LINE_OPTIONS)
OPTIONAL_ID = Field("", max_length=MAX_ID_LENGTH)


class PlacementQuery(BaseModel):
    name: str = OPTIONAL_ID  # the placement to show, or to copy if `new` is set
    new: bool = False
    user: str = OPTIONAL_ID
    item: str = OPTIONAL_ID


async def build_page_context(service: Service, query: PlacementQuery) -> dict[str, Any]:
    await service.lists.recorder.flush()
    definitions = (await service.storage.call(read_placements)).definitions
    traffic = await service.storage.call(read_placement_traffic, get_period_start(TRAFFIC_DAYS))
    definition = definitions.get(query.name, {})
    is_stored = query.name in definitions and not query.new
    return {
        "query": query,
        "not_found": query.name and query.name not in definitions,
        "definitions": definitions,
        "definition": definition,
        "other_options": {name: value for name, value in definition.items() if name not in FORM_OPTIONS},
        "traffic": {row.placement: row for row in traffic},
        "traffic_days": TRAFFIC_DAYS,
        "experiment": await service.storage.call(get_running_experiment),
        "preview": await _build_preview(service, query, definition) if is_stored else None,
    }


async def _build_preview(
    service: Service, query: PlacementQuery, definition: dict[str, Any]
) -> dict[str, Any]:
    """Return the placement's list with explanations, or the `error` that a request would get."""
    context, placement = await service.read_context(query.user), Placement(query.name, definition)
    if placement.source == "similar" and not query.item:
        return {"error": "Enter an item id to preview its similar items."}
    options, item_ids = ListOptions(explain=True), [query.item] if query.item else []
    request = ListRequest(
        "",
        placement.source or "personal",
        options,
        context.revision,
        query.user or None,
        context.user,
        item_ids,
    )
    request = apply_placement(request, placement, time.time())
    try:
        response = await service.lists.get_list(
            RankingJob(request, service.lists.arms.resolve_arm(None, request.source))
        )
    except Problem as problem:
        return {"error": problem.detail}
    return {"error": None, "response": orjson.loads(response.json), "is_known_user": context.user is not None}
