"""The list of models, and the validation of users' settings into a model's config."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from kgserve.index.format_1_training import RENAMED_SETTINGS
from kgserve.store.errors import UserError
from kgserve.trainer.models.config import ModelConfig
from kgserve.trainer.models.model_configs import KGCLConfig, KGCRConfig, PaperKGCLConfig, PaperKGCRConfig
from kgserve.trainer.models.paths import PathsConfig

Config = TypeVar("Config", bound=ModelConfig)

# By (--model, --recipe).
CONFIG_CLASSES: dict[tuple[str, str], type[ModelConfig]] = {
    ("kgcr", "tuned"): KGCRConfig,
    ("kgcl", "tuned"): KGCLConfig,
    ("kgcr", "paper"): PaperKGCRConfig,
    ("kgcl", "paper"): PaperKGCLConfig,
    ("paths", "tuned"): PathsConfig,
    ("paths", "paper"): PathsConfig,
}
_FIXED_IN_TUNED_RECIPE = {
    "batch_size": 1024,
    "user_attribute_graph": True,
    "item_attribute_graph": True,
    "gate_pooling": "weighted",
}
"""Settings of the papers' recipes for which any other value is an error with recipe=tuned."""


def resolve_aliases(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` under their standard names, such as embedding_dim for its alias width."""
    for alias, name in RENAMED_SETTINGS.items():
        if alias in settings and name in settings:
            raise UserError(f"The training setting {alias} is an alias of {name}. Set only one of them.")
    return {RENAMED_SETTINGS.get(name, name): value for name, value in settings.items()}


def make_config(settings: Mapping[str, Any]) -> ModelConfig:
    """Return the config of the model that `settings` select, with `settings` over its defaults.

    Settings of other models are validated and then ignored, so that one [train] table suits every model.
    """
    settings = {"model": "kgcr"} | resolve_aliases(settings)
    shared = _validate_settings(ModelConfig, settings)
    config_class = CONFIG_CLASSES[shared.model, shared.recipe]
    _check_unused_settings(
        {name: value for name, value in settings.items() if name not in config_class.model_fields}, shared
    )
    return _validate_settings(config_class, settings)


def _validate_settings(config_class: type[Config], settings: Mapping[str, Any]) -> Config:
    """Return a `config_class` from those of `settings` that are its fields."""
    try:
        return config_class(
            **{name: settings[name] for name in config_class.model_fields if name in settings}
        )
    except ValidationError as error:
        details = "; ".join(
            f"{detail['loc'][0]}={detail['input']}: {detail['msg']}" for detail in error.errors()
        )
        raise UserError(f"Invalid training setting {details}.") from None


def _check_unused_settings(settings: dict[str, Any], shared: ModelConfig) -> None:
    """Raise UserError unless each of `settings` is valid for some model and allowed in `shared.recipe`."""
    values: dict[str, Any] = {}
    for config_class in CONFIG_CLASSES.values():
        values |= _validate_settings(config_class, settings).model_dump()
    if unknown_names := settings.keys() - values.keys():
        raise UserError(
            f"Unknown training setting {min(unknown_names)}. The settings are {', '.join(values)}."
        )
    for name, fixed_value in _FIXED_IN_TUNED_RECIPE.items():
        if shared.recipe == "tuned" and name in settings and values[name] != fixed_value:
            raise UserError(f"{name}={settings[name]} requires recipe=paper. Add --recipe paper.")
