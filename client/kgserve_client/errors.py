"""The exceptions that the client raises."""

from collections.abc import Sequence

from kgserve_client.schemas import FieldError


class KgserveError(Exception):
    """Base class of the exceptions that a failed API call raises."""


class RefusedError(KgserveError):
    """The server returned a non-retryable error status. `faults` lists the invalid fields."""

    def __init__(
        self, status: int, detail: str, faults: Sequence[FieldError] = (), request_id: str | None = None
    ) -> None:
        super().__init__(status, detail, faults, request_id)
        self.status, self.detail, self.faults, self.request_id = status, detail, faults, request_id

    def __str__(self) -> str:
        return f"{self.status}: {self.detail}"


class UnavailableError(KgserveError):
    """Every attempt ended in a transport error or a retryable status. A write may have been committed."""
