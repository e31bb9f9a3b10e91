"""A self-hosted recommendation service that learns from events and a knowledge graph."""

from importlib import import_module

TYPE_CHECKING = False  # type checkers treat this name as true; importing `typing` would slow every start
if TYPE_CHECKING:
    from kgserve.project.project import Project, open_project
    from kgserve.store.errors import UserError

__all__ = ["Project", "UserError", "open_project"]


def __getattr__(name: str) -> object:
    """Import the Python API on first use."""
    if name not in __all__:
        raise AttributeError(f"module 'kgserve' has no attribute {name!r}")
    from kgserve.installation import describe_missing_packages

    if message := describe_missing_packages():
        raise ImportError(message)
    return getattr(import_module("kgserve.project.project"), name)
