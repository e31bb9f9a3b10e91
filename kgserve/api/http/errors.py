"""Error responses as RFC 9457 problem documents."""

import traceback
from collections.abc import Iterable, Mapping, Sequence
from http import HTTPStatus
from itertools import islice
from typing import Any

import orjson
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.responses import Response

from kgserve.api.http.logging import write_log
from kgserve.store.errors import ConflictError, NotFoundError, UnavailableError, UserError

PROBLEM_MEDIA_TYPE = "application/problem+json"
MAX_ERRORS_IN_DETAIL = 3
MAX_FIELD_ERRORS = 50_000


class FieldError(BaseModel):
    field: str = Field(description="The path of the invalid field, such as `k` or `[3].item_id`.")
    message: str
    row: int | None = Field(default=None, description="The zero-based index of the row in a batch.")


class ProblemDocument(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    request_id: str
    errors: list[FieldError] = []


class Problem(Exception):
    """An exception that is returned to the client as a problem document with `status`."""

    def __init__(
        self,
        status: int,
        detail: str,
        field_errors: Sequence[FieldError] = (),
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(detail)
        self.status, self.detail, self.field_errors, self.headers = status, detail, field_errors, headers

    def build_response(self, request_id: str) -> Response:
        document = {
            "type": "about:blank",
            "title": HTTPStatus(self.status).phrase,
            "status": self.status,
            "detail": self.detail,
            "request_id": request_id,
        }
        if self.field_errors:
            document["errors"] = [error.model_dump(exclude_none=True) for error in self.field_errors]
        return Response(orjson.dumps(document), self.status, self.headers, PROBLEM_MEDIA_TYPE)


class UnavailableProblem(Problem):
    def __init__(self, detail: str) -> None:
        super().__init__(503, f"{detail} Retry the request.", headers={"Retry-After": "1"})


class OverloadProblem(UnavailableProblem):
    def __init__(self) -> None:
        super().__init__("The server is overloaded.")


class ValidationProblem(Problem):
    def __init__(self, field_errors: Sequence[FieldError]) -> None:
        detail = "; ".join(f"{error.field}: {error.message}" for error in field_errors[:MAX_ERRORS_IN_DETAIL])
        if len(field_errors) > MAX_ERRORS_IN_DETAIL:
            detail += f"; and {len(field_errors) - MAX_ERRORS_IN_DETAIL} more, listed under errors"
        super().__init__(422, detail, field_errors)


class InvalidFieldProblem(ValidationProblem):
    def __init__(self, field: str, message: str) -> None:
        super().__init__([FieldError(field=field, message=message)])


def convert_validation_errors(errors: Iterable[Mapping[str, Any]], prefix_length: int = 0) -> Problem:
    """Convert Pydantic's `errors` to a 422, omitting the first `prefix_length` parts of each location."""
    field_errors = []
    for error in islice(errors, MAX_FIELD_ERRORS):
        location, message, context = error["loc"][prefix_length:], error["msg"], error.get("ctx", {})
        if error["type"] == "too_long":
            unit = "entries" if location else "rows per batch"
            message = f"is over the limit of {context['max_length']:,} {unit}"
        if "field" in context:
            location = (*location, context["field"])
        field_errors.append(_build_field_error(location, message.removeprefix("Value error, ")))
    return ValidationProblem(field_errors)


def _build_field_error(location: Sequence[int | str], message: str) -> FieldError:
    field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)
    row = location[0] if location and isinstance(location[0], int) else None
    return FieldError(field=field.removeprefix(".") or "body", message=message, row=row)


def convert_to_problem(error: Exception) -> Problem | None:
    """Return the problem for an expected exception type, or None for any other."""
    match error:
        case Problem():
            return error
        case RequestValidationError():  # each location starts with "path", "query" or "body"
            return convert_validation_errors(error.errors(), prefix_length=1)
        case HTTPException():
            return Problem(error.status_code, error.detail, headers=error.headers)
        case UnavailableError():  # its message contains internal addresses, so it is only logged
            return UnavailableProblem("The database or the model store is not available.")
        case NotFoundError():
            return Problem(404, str(error))
        case ConflictError():
            return Problem(409, str(error))
        case UserError():
            return Problem(422, str(error))
    return None


def build_error_response(error: Exception, request_id: str) -> Response:
    """Build the response for `error`. An unexpected exception is logged with its traceback and gets 500."""
    problem = convert_to_problem(error)
    if problem is None:
        trace = "".join(traceback.format_exception(error))
        write_log("error", "unexpected failure", request_id=request_id, trace=trace)
        problem = Problem(500, "Internal server error. The log has the traceback under this request_id.")
    return problem.build_response(request_id)


def describe_errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI `responses` entries for the error `statuses`."""
    content = {PROBLEM_MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/ProblemDocument"}}}
    return {status: {"description": HTTPStatus(status).phrase, "content": content} for status in statuses}
