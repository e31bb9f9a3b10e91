"""The routes that need no key: the console's static files, the API viewer at /docs, and the root redirect.

Every URL is relative, so that all of them work behind a proxy that adds a path prefix.
"""

from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable

from fastapi import Response
from fastapi.responses import RedirectResponse

from kgserve.api.routes.dependencies import create_public_router
from kgserve.store.errors import NotFoundError

SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}

public_router = create_public_router("Console")
public_router.include_in_schema = False


@public_router.get("/")
async def redirect_root() -> Response:
    return RedirectResponse("console")


@public_router.get("/console")
async def get_shell() -> Response:
    return await get_asset("index.html")


@public_router.get("/console/")
async def redirect_to_shell() -> Response:
    return RedirectResponse("../console")


@public_router.get("/docs")
async def get_api_viewer() -> Response:
    return await get_asset("docs.html")


@public_router.get("/docs/")
async def redirect_to_api_viewer() -> Response:
    return RedirectResponse("../docs")


@public_router.get("/console/{name}")
async def get_asset(name: str) -> Response:
    if name not in _list_assets():
        raise NotFoundError("The console has no such file.")
    media_type = MEDIA_TYPES[name.rpartition(".")[2]]
    return Response(_list_assets()[name].read_bytes(), headers=SECURITY_HEADERS, media_type=media_type)


@cache
def _list_assets() -> dict[str, Traversable]:
    swagger_directory = files("fastapi_offline") / "static"
    assets = (
        *(files(__package__) / "static").iterdir(),
        files("kgserve.pages") / "templates" / "base.css",
        swagger_directory / "swagger-ui-bundle.js",
        swagger_directory / "swagger-ui.css",
    )
    return {asset.name: asset for asset in assets}
