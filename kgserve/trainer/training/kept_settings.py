"""The settings of a scheduled run: the live version's, except where the user has asked for others since."""

from typing import Any

from kgserve.index.manifest import Manifest
from kgserve.store import registry
from kgserve.store.database import Database
from kgserve.store.model_store import ModelStore
from kgserve.store.settings import Settings
from kgserve.trainer.models.config import ModelConfig
from kgserve.trainer.models.registry import make_config, resolve_aliases
from kgserve.trainer.training.plan import open_live_version
from kgserve.trainer.training.settings import read_tuned_settings, resolve_config


def describe_settings_sources(database: Database, settings: Settings, config: ModelConfig) -> dict[str, Any]:
    """Return what a manifest's `metrics` must record about `config`, before its default dimensions."""
    return {
        "configured_settings": _read_configured_settings(database, settings, config),
        "requested_embedding_dim": getattr(config, "embedding_dim", 0),
    }


def resolve_kept_config(database: Database, settings: Settings, flags: dict[str, Any]) -> ModelConfig:
    """Return the live version's config, with `flags` and the later changes of [train] and of tuned values.

    Another model or recipe starts from its own defaults.
    """
    table = resolve_aliases(settings.train)
    if not (live := open_live_version(ModelStore(settings), registry.find_live_version(database))):
        return resolve_config(database, table | flags)
    live_config, recorded = (
        make_config(live.manifest.settings),
        live.manifest.metrics.get("configured_settings", {}),
    )
    changes = {
        name: value
        for name, value in _read_configured_settings(database, settings, live_config).items()
        if value != recorded.get(name)
    } | flags
    selection = {name: changes.get(name, getattr(live_config, name)) for name in ("model", "recipe")}
    if selection != {"model": live_config.model, "recipe": live_config.recipe}:
        return resolve_config(database, table | flags | selection)
    return make_config(_get_requested_settings(live.manifest) | changes)


def _read_configured_settings(database: Database, settings: Settings, config: ModelConfig) -> dict[str, Any]:
    return read_tuned_settings(database, config) | resolve_aliases(settings.train)


def _get_requested_settings(manifest: Manifest) -> dict[str, Any]:
    """Return the version's settings, with embedding_dim=0 if it was derived from the size of the data."""
    derived_config = make_config(manifest.settings | {"embedding_dim": 0}).with_default_dimensions(
        manifest.metrics.get("pairs", 0), manifest.row_count
    )
    is_default = derived_config == make_config(manifest.settings)
    dimension = 0 if is_default else manifest.settings["embedding_dim"]
    return manifest.settings | {"embedding_dim": manifest.metrics.get("requested_embedding_dim", dimension)}
