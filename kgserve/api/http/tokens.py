"""Browser tokens: a user id and an expiry time, signed with HMAC-SHA256 on behalf of one API key.

A token is `kgt_<issuer>.<claims>.<signature>`. Its signing key is derived from the API key's digest, so it
ends when that key is revoked, and from a secret in the database, so it reveals nothing about a weak API key.
"""

import base64
import hashlib
import hmac
import time
from collections.abc import Iterable
from functools import lru_cache

import orjson

TOKEN_PREFIX = "kgt_"


class TokenError(ValueError):
    """A token is malformed, altered, expired, or from a revoked key."""


def create_token(secret: str, key_digest: str, user_id: str, expires_at: float) -> str:
    signing_key = _derive_signing_key(secret, key_digest)
    claims = _encode_base64(orjson.dumps({"user_id": user_id, "expires_at": expires_at}))
    return _sign_message(signing_key, f"{_derive_issuer(signing_key)}.{claims}")


def verify_token(token: str, secret: str, key_digests: Iterable[str]) -> str:
    """Return the user id of an unexpired token that one of `key_digests` has issued."""
    message = token.rpartition(".")[0]
    issuer, _, encoded_claims = message.partition(".")
    signing_key = _index_signing_keys(secret, tuple(key_digests)).get(issuer) if secret else None
    if not signing_key or not hmac.compare_digest(
        _sign_message(signing_key, message).encode(), token.encode()
    ):
        raise TokenError("The token is invalid, or the key that created it is revoked.")
    claims = orjson.loads(base64.urlsafe_b64decode(encoded_claims + "=="))
    if time.time() >= claims["expires_at"]:
        raise TokenError("The token has expired. Create another with POST /tokens.")
    return str(claims["user_id"])


@lru_cache(maxsize=1)
def _index_signing_keys(secret: str, key_digests: tuple[str, ...]) -> dict[str, bytes]:
    signing_keys = (_derive_signing_key(secret, key_digest) for key_digest in key_digests)
    return {_derive_issuer(signing_key): signing_key for signing_key in signing_keys}


def _derive_signing_key(secret: str, key_digest: str) -> bytes:
    return hmac.digest(secret.encode(), key_digest.encode(), "sha256")


def _derive_issuer(signing_key: bytes) -> str:
    return TOKEN_PREFIX + hashlib.sha256(signing_key).hexdigest()[:16]


def _sign_message(signing_key: bytes, message: str) -> str:
    return f"{message}.{_encode_base64(hmac.digest(signing_key, message.encode(), 'sha256'))}"


def _encode_base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()
