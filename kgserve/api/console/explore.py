"""Template context of the Explore page: recommendations and explanations for a user, visitor or item.

Its requests record no served list and no experiment assignment.
"""

from typing import Any, NamedTuple

import orjson

from kgserve.api.console.links import MAX_VISITED_ITEMS, ExploreQuery
from kgserve.api.schemas.requests import ListOptions
from kgserve.api.serving.list_requests import ListRequest
from kgserve.api.serving.recommendation_service import RankingJob
from kgserve.api.serving.service import Service
from kgserve.index.components import get_group_descriptions
from kgserve.index.eligibility.catalogue import Catalogue
from kgserve.index.requests import Source
from kgserve.store.database import Database
from kgserve.store.items import get_item
from kgserve.store.online.lookup import find_user_summary, list_recent_users, read_item_titles
from kgserve.store.users import read_interactions

EVENTS_PER_PAGE = 50
MAX_RECENT_USERS = 6
Attribute = tuple[str, str]  # (relation, entity)


class ExplanationGraph(NamedTuple):
    """A three-layer graph of an item's `because`: history items, attributes, and the recommended item."""

    history_nodes: list[tuple[str, str | None]]  # (item_id, title)
    attribute_nodes: list[Attribute | None]  # None represents the other contributions
    edges: list[tuple[int, int]]  # (index in history_nodes, index in attribute_nodes)


async def build_page_context(service: Service, query: ExploreQuery) -> dict[str, Any]:
    context = await service.storage.call(_read_subject, query)
    context |= {"query": query, "max_visited_items": MAX_VISITED_ITEMS}
    return context if context["not_found"] else context | await _build_list_context(service, query)


def _read_subject(database: Database, query: ExploreQuery) -> dict[str, Any]:
    """Read the item, or else the user with a page of their events."""
    if query.item:
        exists = query.item in read_item_titles(database, [query.item])
        return {"not_found": not exists, "item": get_item(database, query.item) if exists else None}
    user = find_user_summary(database, query.user) if query.user else None
    page = read_interactions(database, query.user, EVENTS_PER_PAGE, query.before) if query.user else None
    events = page.events if page else []
    return {
        "not_found": query.user and not user,
        "item": None,
        "user": user,
        "events": events,
        "next_before": page and page.next_before,
        "titles": read_item_titles(database, [*query.visit, *(event.item_id for event in events)]),
        "recent_users": [] if user else list_recent_users(database, MAX_RECENT_USERS),
    }


async def _build_list_context(service: Service, query: ExploreQuery) -> dict[str, Any]:
    user_id = None if query.item else query.user
    source: Source = "similar" if query.item else "personal"
    item_ids, history = ([query.item], []) if query.item else ([], list(dict.fromkeys(query.visit)))
    context, arm = await service.read_context(user_id), service.lists.arms.resolve_arm(None, source)
    options = ListOptions(explain=True)
    request = ListRequest(
        "", source, options, context.revision, user_id, context.user, item_ids, history=history
    )
    response = orjson.loads((await service.lists.get_list(RankingJob(request, arm))).json)

    items, catalogue = response["items"], arm.model.recommender.catalogue
    names = list(dict.fromkeys(name for item in items for name, score in item["components"].items() if score))
    return {
        "response": response,
        "component_names": names,
        "component_descriptions": get_group_descriptions(),
        "component_scores": [[item["components"].get(name, 0) for name in names] for item in items],
        "explanation_graphs": [_build_explanation_graph(item["because"], catalogue) for item in items],
        "item_attributes": _get_attributes(catalogue, query.item) if query.item else [],
        "assignment": service.lists.arms.assign_arm(user_id, source),
        "is_model_broken": service.models.load_failure is not None,
    }


def _build_explanation_graph(because: dict[str, Any], catalogue: Catalogue) -> ExplanationGraph:
    history_nodes = [(reason["item_id"], reason["title"]) for reason in because["history"]]
    attributes = [(reason["relation"], reason["entity"]) for reason in because["attributes"]]
    edges = []
    for history_index, (item_id, _) in enumerate(history_nodes):
        item_attributes = set(_get_attributes(catalogue, item_id))
        shared_indices = [index for index, attribute in enumerate(attributes) if attribute in item_attributes]
        edges += [(history_index, index) for index in shared_indices or [len(attributes)]]
    has_other_node = any(index == len(attributes) for _, index in edges)
    return ExplanationGraph(history_nodes, [*attributes, *[None] * has_other_node], edges)


def _get_attributes(catalogue: Catalogue, item_id: str) -> list[Attribute]:
    links = catalogue.links
    return [
        attribute
        for key in catalogue.find_keys([item_id])
        for attribute in links.get_names(links.get_codes(key))
    ]
