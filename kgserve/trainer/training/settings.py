"""The sources of a model's settings. By precedence: flags, kgserve.toml, `trainer tune`, the defaults."""

from typing import Any

from kgserve.index.format_1_training import migrate_tuned_settings
from kgserve.store.database import Database
from kgserve.store.errors import UserError
from kgserve.store.metadata import read_metadata, write_metadata
from kgserve.store.settings import Settings
from kgserve.trainer.models.config import ModelConfig
from kgserve.trainer.models.registry import make_config, resolve_aliases

TUNED_SETTINGS_FORMAT = 2


def collect_settings(
    settings: Settings, model: str | None, recipe: str | None, no_paths: bool, assignments: list[str]
) -> dict[str, Any]:
    """Return the user's explicit settings: [train], overridden by the --set `assignments`, then by flags."""
    return resolve_aliases(settings.train) | parse_flags(model, recipe, no_paths, assignments)


def parse_flags(
    model: str | None, recipe: str | None, no_paths: bool, assignments: list[str]
) -> dict[str, Any]:
    explicit_settings: dict[str, Any] = {}
    for assignment in assignments:
        name, separator, value = assignment.partition("=")
        if not separator:
            raise UserError(f"--set expects KEY=VALUE, such as embedding_dim=128, but got {assignment!r}.")
        explicit_settings |= resolve_aliases({name.strip().replace("-", "_"): value.strip()})
    flags = {"model": model, "recipe": recipe, "paths": False if no_paths else None}
    return explicit_settings | {name: value for name, value in flags.items() if value is not None}


def resolve_config(database: Database, explicit_settings: dict[str, Any]) -> ModelConfig:
    """Return the config for `explicit_settings`, with tuned values for the settings that they omit."""
    return make_config(read_tuned_settings(database, make_config(explicit_settings)) | explicit_settings)


def read_tuned_settings(database: Database, config: ModelConfig) -> dict[str, Any]:
    """Return what `trainer tune` saved for the model, recipe and `paths` value of `config`."""
    key = _get_metadata_key(config)
    stored = read_metadata(database, key) or {}
    if "format" in stored:
        return dict(stored["settings"])
    try:
        return migrate_tuned_settings(stored)
    except ValueError as error:
        raise UserError(f"Cannot migrate the database's entry {key!r}: {error}.") from error


def write_tuned_settings(database: Database, config: ModelConfig, tuned_settings: dict[str, Any]) -> None:
    with database.transaction() as connection:
        write_metadata(
            connection,
            _get_metadata_key(config),
            {"format": TUNED_SETTINGS_FORMAT, "settings": tuned_settings},
        )


def _get_metadata_key(config: ModelConfig) -> str:
    return f"tuned {config.model} {config.recipe}{'' if config.paths else ' without paths'}"
