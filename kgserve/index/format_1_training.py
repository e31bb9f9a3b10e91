"""Migrations of what kgserve 0.1.0 stored about training: settings, tuned values and weight names."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

RENAMED_SETTINGS = {
    "neighbours": "neighbour_count",
    "width": "embedding_dim",
    "patience": "early_stopping_rounds",
    "batch": "batch_size",
    "negatives": "negative_count",
    "kept_weight": "input_target_weight",
    "attribute_width": "attribute_dim",
    "gate": "gate_pooling",
    "alpha": "gate_loss_weight",
    "margin": "gate_loss_margin",
    "keep_floor": "min_consistency",
    "contrast": "contrastive_weight",
    "contrast_temperature": "contrastive_temperature",
}

# Format 1 stored every setting for every model. These groups say which models use each one.
_SHARED_SETTINGS = {"model", "recipe", "graph", "recency", "paths", "neighbours"}
_EMBEDDING_SETTINGS = {
    *("width", "layers", "epochs", "patience", "learning_rate", "l2"),
    *("attribute_head", "attribute_width", "transe_steps", "deconfounding", "counterfactual"),
    *("gate_loss", "alpha", "margin"),
}
_RECIPE_SETTINGS = {
    "tuned": {"layer_gain", "temperature", "steps_per_epoch", "negatives", "history_dropout", "kept_weight"},
    "paper": {"batch", "user_attribute_graph", "item_attribute_graph", "gate"},
}
_KGCL_SETTINGS = {
    *("links_per_item", "attention_dropout", "link_dropout", "keep_floor", "guided_dropping"),
    *("contrast", "contrast_temperature"),
}
_ALL_SETTINGS = _SHARED_SETTINGS.union(_EMBEDDING_SETTINGS, _KGCL_SETTINGS, *_RECIPE_SETTINGS.values())
_ADDED_SETTINGS = {"objective": "auto", "id_dropout": 0.3}
"""The tuned recipe's newer settings, at values that let a default training warm-start from format 1."""

_RENAMED_WEIGHTS = {
    "encoder.items": "encoder.item_embeddings",
    "encoder.users": "encoder.user_embeddings",
    "encoder.entities": "encoder.entity_embeddings",
    "encoder.relations": "encoder.relation_embeddings",
    "encoder.attention": "encoder.attention_weight",
    "head.items": "attribute_head.item_embeddings",
    "head.users": "attribute_head.user_embeddings",
    "head.attributes": "attribute_head.attribute_embeddings",
    **{
        f"head.mlp.{name}": f"attribute_head.gate_mlp.{name}"
        for name in ("0.weight", "0.bias", "2.weight", "2.bias")
    },
    "offsets": "input_offsets",
    "bias": "item_bias",
    **{name: name for name in ("keys.rows", "keys.users", "keys.attributes")},
}
_REQUIRED_WEIGHTS = ("encoder.items", "offsets", "bias", "keys.rows")
_ENTITY_BITS = 40


def migrate_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a manifest's `settings` under their current names, without those that its model does not use.

    Raises ValueError if a key is unknown or missing.
    """
    _check_keys("training settings", settings, known=_ALL_SETTINGS, required=_ALL_SETTINGS)
    used_names = _SHARED_SETTINGS
    if settings["model"] != "paths":
        used_names = used_names | _EMBEDDING_SETTINGS | _RECIPE_SETTINGS[settings["recipe"]]
    if settings["model"] == "kgcl":
        used_names = used_names | _KGCL_SETTINGS
    migrated = {RENAMED_SETTINGS.get(name, name): settings[name] for name in settings if name in used_names}
    return migrated | _ADDED_SETTINGS if "negatives" in used_names else migrated


def get_current_settings(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of a `manifest` of any format, as the registry stores it, under current names."""
    settings = manifest.get("settings", {})
    return migrate_settings(settings) if manifest.get("format") == 1 else dict(settings)


def migrate_tuned_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `settings` that `trainer tune` saved, under their current names.

    Raises ValueError if a key is unknown.
    """
    _check_keys("tuned settings", settings, known=_ALL_SETTINGS, required=())
    return {RENAMED_SETTINGS.get(name, name): value for name, value in settings.items()}


def migrate_weights(weights: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """Return the arrays of weights.safetensors under their current names.

    Raises ValueError if a key is unknown or missing.
    """
    _check_keys("weights", weights, known=_RENAMED_WEIGHTS, required=_REQUIRED_WEIGHTS)
    # Placeholders: zero biases and zero-column offsets in the papers' recipes, a zero-column table otherwise.
    placeholders = ("bias", "offsets") if "encoder.users" in weights else ("head.items",)
    migrated = {_RENAMED_WEIGHTS[name]: array for name, array in weights.items() if name not in placeholders}
    if "encoder.relations" in weights:
        _check_keys("weights", weights, known=_RENAMED_WEIGHTS, required=["keys.attributes"])
        migrated["keys.relations"] = np.unique(weights["keys.attributes"] >> _ENTITY_BITS)
    return migrated


def _check_keys(
    description: str, keys: Collection[str], known: Collection[str], required: Collection[str]
) -> None:
    for problem, names in (("Unknown", set(keys) - set(known)), ("Missing", set(required) - set(keys))):
        if names:
            raise ValueError(f"{problem} keys in format 1 {description}: {', '.join(sorted(names))}")
