"""Authentication by an API key, which is configured or stored in the database, or by a browser token."""

import hmac
from functools import lru_cache

from kgserve.api.http.errors import Problem
from kgserve.api.http.tokens import TOKEN_PREFIX, TokenError, verify_token
from kgserve.store.keys import Scope, hash_secret
from kgserve.store.settings import Settings

GRANTED_SCOPES = {"read": {"read"}, "write": {"read", "write"}, "admin": {"read", "write", "admin"}}
NO_KEY_DIGEST = ""  # issues the tokens of a server without authentication


class UnauthorizedProblem(Problem):
    def __init__(self, detail: str) -> None:
        super().__init__(401, detail, headers={"WWW-Authenticate": "Bearer"})


class Authenticator:
    """`active_keys` and `token_secret` are those of a `StoreRevision`.

    Without `requires_key`, a token is still verified and restricted, so that a site behaves as in production.
    """

    def __init__(self, settings: Settings, *, requires_key: bool) -> None:
        key, self._requires_key = settings.api_key, requires_key
        self._configured_keys = [(hash_secret(key.get_secret_value()), "admin")] if key else []

    def parse_credential(self, authorization: bytes) -> str:
        """Return the key or the token in an `Authorization` header."""
        scheme, _, credential = authorization.decode(errors="replace").partition(" ")
        if self._requires_key and (scheme.lower() != "bearer" or not credential.strip()):
            raise UnauthorizedProblem("Missing API key. Send the header Authorization: Bearer KEY.")
        return credential.strip()

    def get_key_digest(self, key: str) -> str:
        return hash_secret(key) if self._requires_key else NO_KEY_DIGEST

    def verify_credential(
        self,
        credential: str,
        required_scope: Scope,
        active_keys: str,
        token_secret: str,
        accepts_tokens: bool,
    ) -> str | None:
        """Return the user id of a token, or None for a key. Raise 401 or 403 if either is refused."""
        keys = [(NO_KEY_DIGEST, "admin")]
        if self._requires_key:
            keys = self._configured_keys + _parse_active_keys(active_keys)
        if not credential.startswith(TOKEN_PREFIX):
            _verify_key(self.get_key_digest(credential), required_scope, keys)
            return None
        try:
            user_id = verify_token(
                credential, token_secret, (digest for digest, scope in keys if scope != "read")
            )
        except TokenError as error:
            raise UnauthorizedProblem(str(error)) from None
        if not accepts_tokens:
            raise Problem(403, f"This route requires a key with the {required_scope} scope, not a token.")
        return user_id


def _verify_key(key_digest: str, required_scope: Scope, keys: list[tuple[str, str]]) -> None:
    scopes = [scope for stored_digest, scope in keys if hmac.compare_digest(stored_digest, key_digest)]
    if not scopes:
        raise UnauthorizedProblem("The key is unknown or revoked. Create one with `kgserve keys create`.")
    if required_scope not in GRANTED_SCOPES[scopes[0]]:
        raise Problem(
            403, f"This route requires the {required_scope} scope, but the key's scope is {scopes[0]}."
        )


@lru_cache(maxsize=1)
def _parse_active_keys(active_keys: str) -> list[tuple[str, str]]:
    """Parse comma-separated `digest scope` pairs."""
    pairs = map(str.split, filter(None, active_keys.split(",")))
    return [(key_digest, scope) for key_digest, scope in pairs]
