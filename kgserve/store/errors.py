"""Errors that an operator can act on. The commands print each as one message, without a traceback."""


class UserError(Exception):
    """Invalid input or an outage. The message names the cause and the remedy."""


class UnavailableError(UserError):
    """The database or the model store is unavailable. Retrying is safe."""


class LockLostError(UnavailableError):
    """The database session that held a job's lock has ended, so another process may be running the job."""


class NotFoundError(UserError):
    """The requested item, user, key or version does not exist."""


class ConflictError(UserError):
    """The request conflicts with the current state, or another process is running the same job."""
