"""Routes that manage placements."""

from typing import Annotated

from fastapi import Body, Request, Response

from kgserve.api.http.errors import InvalidFieldProblem, describe_errors
from kgserve.api.routes.catalogue import DeleteResult
from kgserve.api.routes.dependencies import ServiceDependency, create_router
from kgserve.api.schemas.placements import PlacementBody, PlacementList, PlacementName, StoredPlacement
from kgserve.api.schemas.responses import build_json_response
from kgserve.service.list_rules import RuleError
from kgserve.service.placements import Placement
from kgserve.store import placements

admin_router = create_router("admin", "Placements")


@admin_router.put("/placements/{name}", response_model=StoredPlacement, responses=describe_errors(409))
async def put_placement(
    request: Request, service: ServiceDependency, name: PlacementName, body: Annotated[PlacementBody, Body()]
) -> Response:
    """Create or replace a placement. It applies from the next request, on every worker."""
    definition, model = body.dump_definition(), service.models.live
    await model.sync_catalogue(request.scope["context"].revision)
    try:
        Placement(name, definition).validate_rules(model.recommender.catalogue, model.recommender.clock())
    except RuleError as error:
        raise InvalidFieldProblem(error.option, error.reason) from None
    await service.storage.call(placements.put_placement, name, definition)
    return build_json_response({"name": name, **definition})


@admin_router.get("/placements", response_model=PlacementList)
async def list_placements(service: ServiceDependency) -> Response:
    """List all placements, by name."""
    definitions = (await service.storage.call(placements.read_placements)).definitions
    return build_json_response(
        {"placements": [{"name": name, **definition} for name, definition in definitions.items()]}
    )


@admin_router.get("/placements/{name}", response_model=StoredPlacement)
async def get_placement(service: ServiceDependency, name: PlacementName) -> Response:
    """Return a placement as it was stored."""
    return build_json_response({"name": name, **await service.storage.call(placements.get_placement, name)})


@admin_router.delete("/placements/{name}", response_model=DeleteResult, responses=describe_errors(409))
async def delete_placement(service: ServiceDependency, name: PlacementName) -> Response:
    """Delete a placement, unless a running experiment serves it. Its traffic counts remain."""
    await service.storage.call(placements.delete_placement, name)
    return build_json_response({"deleted": 1})
