"""Console pages. Each is an HTML fragment, and requires the same key scope as its data in the API.

To add a page, add its route here, its template, and its link in static/index.html. A page's query model
ignores unknown parameters, because shared links gain some, such as utm_source.
"""

import asyncio
from typing import Annotated, Any

from fastapi import Query, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel

from kgserve.api.console import experiments, explore, models, overview, placements, search
from kgserve.api.console.assets import SECURITY_HEADERS
from kgserve.api.console.links import ExploreQuery
from kgserve.api.routes.dependencies import ServiceDependency, create_router
from kgserve.api.schemas.requests import IdText
from kgserve.pages.templating import get_template_environment

read_router, admin_router = create_router("read", "Console"), create_router("admin", "Console")
read_router.include_in_schema = admin_router.include_in_schema = False


class SelectionQuery(BaseModel):
    name: IdText | None = None


@read_router.get("/console/pages/overview")
async def get_overview_page(
    service: ServiceDependency, query: Annotated[overview.OverviewQuery, Query()]
) -> Response:
    return await _render_page("overview", await overview.build_page_context(service, query))


@read_router.get("/console/pages/explore")
async def get_explore_page(service: ServiceDependency, query: Annotated[ExploreQuery, Query()]) -> Response:
    return await _render_page("explore", await explore.build_page_context(service, query))


@read_router.get("/console/pages/search")
async def get_search_results(
    service: ServiceDependency, query: Annotated[search.SearchQuery, Query()]
) -> Response:
    return await _render_page("search", await search.build_page_context(service, query))


@admin_router.get("/console/pages/models")
async def get_models_page(service: ServiceDependency, query: Annotated[SelectionQuery, Query()]) -> Response:
    return await _render_page("models", await models.build_page_context(service, query.name))


@admin_router.get("/console/pages/experiments")
async def get_experiments_page(
    service: ServiceDependency, query: Annotated[SelectionQuery, Query()]
) -> Response:
    return await _render_page("experiments", await experiments.build_page_context(service, query.name))


@admin_router.get("/console/pages/placements")
async def get_placements_page(
    service: ServiceDependency, query: Annotated[placements.PlacementQuery, Query()]
) -> Response:
    return await _render_page("placements", await placements.build_page_context(service, query))


async def _render_page(name: str, context: dict[str, Any]) -> Response:
    """Render the template `name`, with status 404 if `context` has a true `not_found`."""

    def render_template() -> str:
        return get_template_environment(__package__).get_template(f"{name}.html").render(context)

    status = 404 if context.get("not_found") else 200
    return HTMLResponse(await asyncio.to_thread(render_template), status, SECURITY_HEADERS)
