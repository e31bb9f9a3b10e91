"""Opening a published model version."""

from kgserve.index.version import Version
from kgserve.index.version_files import load_version
from kgserve.store import registry
from kgserve.store.database import Database
from kgserve.store.errors import UserError
from kgserve.store.model_store import ModelStore
from kgserve.store.settings import Settings


def open_version(database: Database, settings: Settings, name: str | None) -> Version:
    """Load the registered version `name`, or the live version if `name` is None."""
    if not (name := name or registry.find_live_version(database)):
        raise UserError("No version is live. Run `trainer train`, or name one with --version.")
    return ModelStore(settings).open(registry.get_version(database, name).name, load_version)
