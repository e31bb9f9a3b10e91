"""The route that issues browser tokens. token_policy.py has what they permit."""

import time
from datetime import datetime
from typing import Annotated

from fastapi import Body, Request
from pydantic import BaseModel, ConfigDict, Field

from kgserve.api.http.parsing import get_header
from kgserve.api.http.tokens import create_token
from kgserve.api.routes.dependencies import ServiceDependency, create_router
from kgserve.api.schemas.requests import STRICT, Id
from kgserve.index.fields import convert_to_datetime
from kgserve.store.keys import create_token_secret

DEFAULT_TTL_SECONDS, MAX_TTL_SECONDS = 3_600, 86_400

write_router = create_router("write", "Browser tokens")


class TokenRequest(BaseModel):
    model_config = STRICT | ConfigDict(json_schema_extra={"examples": [{"user_id": "u1"}]})

    user_id: Id
    ttl_seconds: int = Field(default=DEFAULT_TTL_SECONDS, ge=1, le=MAX_TTL_SECONDS)


class IssuedToken(BaseModel):
    token: str = Field(description="Send it in place of a key. It is signed, and not encrypted.")
    expires_at: datetime


@write_router.post("/tokens")
async def issue_token(
    request: Request, service: ServiceDependency, body: Annotated[TokenRequest, Body()]
) -> IssuedToken:
    """Create a token that reads one user's placements, and posts their views and clicks."""
    secret = request.scope["context"].revision.token_secret or await service.storage.call(create_token_secret)
    authenticator = service.authenticator
    key_digest = authenticator.get_key_digest(
        authenticator.parse_credential(get_header(request, b"authorization"))
    )
    expires_at = round(time.time() + body.ttl_seconds, 3)
    token = create_token(secret, key_digest, body.user_id, expires_at)
    return IssuedToken(token=token, expires_at=convert_to_datetime(expires_at))
