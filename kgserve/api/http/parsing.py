"""Strict parsing of request bodies and query strings, shared by FastAPI routes and the fast path."""

from functools import cache
from typing import Any, get_origin
from urllib.parse import parse_qs

from pydantic import BaseModel
from pydantic_core import from_json
from starlette.requests import HTTPConnection, Request

from kgserve.api.http.errors import InvalidFieldProblem, Problem
from kgserve.api.http.limits import MAX_BODY_BYTES


async def read_body(request: Request) -> bytes:
    """Read the body, and raise 413 as soon as its declared or received size exceeds `MAX_BODY_BYTES`."""
    if request.method == "GET":
        return b""
    declared_size = int(get_header(request, b"content-length") or 0)
    received_size, chunks = 0, []
    while max(declared_size, received_size) <= MAX_BODY_BYTES:
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise Problem(400, "The client disconnected before sending the complete body.")
        chunks.append(message["body"])
        received_size += len(message["body"])
        if not message["more_body"] and received_size <= MAX_BODY_BYTES:
            return b"".join(chunks)
    raise Problem(413, f"The body is over the limit of {MAX_BODY_BYTES // 2**20} MiB. Send smaller batches.")


def get_header(request: HTTPConnection, name: bytes) -> bytes:
    """Return the raw value of the header with the lower-case `name`, or b"" if there is none."""
    headers: dict[bytes, bytes] = dict(request.scope["headers"])
    return headers.get(name, b"")


def parse_json_body(request: Request, body: bytes) -> Any:
    """Parse `body`. Unlike the `json` module, reject NaN, infinity, lone surrogates and deep nesting."""
    # A web page can POST other media types to a server on loopback without a CORS preflight.
    if not get_header(request, b"content-type").lower().startswith(b"application/json"):
        raise Problem(415, "Send a JSON body, with the header Content-Type: application/json.")
    try:
        return from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise InvalidFieldProblem("body", f"is not JSON: {error}") from None


def parse_query_string(query_string: bytes, model: type[BaseModel]) -> dict[str, str | list[str]]:
    """Parse `query_string` into input for `model`. Reject invalid UTF-8 and repeated scalar parameters."""
    try:
        parameters = parse_qs(query_string.decode(), keep_blank_values=True, errors="strict")
    except UnicodeDecodeError:
        raise InvalidFieldProblem("query", "is not percent-encoded UTF-8") from None
    scalar_names = _get_scalar_field_names(model)
    for name, values in parameters.items():
        if len(values) > 1 and name in scalar_names:
            raise InvalidFieldProblem(name, f"takes one value, but was given {len(values)}")
    return {name: values[0] if name in scalar_names else values for name, values in parameters.items()}


@cache
def _get_scalar_field_names(model: type[BaseModel]) -> set[str]:
    return {name for name, field in model.model_fields.items() if get_origin(field.annotation) is not list}
