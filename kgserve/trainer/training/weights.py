"""Saved parameters. Embedding rows are stored with entity keys, so they load after the data has changed."""

import logging
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from kgserve.index.format_1_training import migrate_weights
from kgserve.store.errors import UserError
from kgserve.trainer.data.dataset import Dataset
from kgserve.trainer.models.config import ModelConfig
from kgserve.trainer.models.registry import make_config

logger = logging.getLogger(__name__)

Weights = dict[str, NDArray[Any]]
WEIGHTS_FILE = "weights.safetensors"
WEIGHTS_FORMAT = "2"
_KEY_ARRAYS = {
    "item_embeddings": "keys.rows",
    "item_bias": "keys.rows",
    "input_offsets": "keys.rows",
    "user_embeddings": "keys.users",
    "entity_embeddings": "keys.attributes",
    "attribute_embeddings": "keys.attributes",
    "relation_embeddings": "keys.relations",
}
"""The array of keys that identifies a parameter's rows, by the last part of the parameter's name."""
_OPTIONAL_MODULES = ("attribute_head", "sequence_encoder")
"""A model has these only if some attribute is on two or more items, and if events have an order."""


class WeightsFile(NamedTuple):
    weights: Weights
    state: dict[str, Any]  # what a checkpoint needs to resume


def get_entity_keys(data: Dataset) -> Weights:
    """Return the store's keys of the users, item rows, attributes and relations that have embeddings."""
    graph = data.graph
    return {
        "keys.rows": data.row_keys,
        "keys.users": data.user_keys,
        "keys.attributes": graph.keys[: graph.shared_count],
        "keys.relations": np.unique(graph.relations[: graph.shared_count]),
    }


def _get_key_name(parameter_name: str) -> str | None:
    return _KEY_ARRAYS.get(parameter_name.rpartition(".")[2])


def attach_entity_keys(parameters: Weights, entity_keys: Weights) -> Weights:
    """Return `parameters` together with the arrays of `entity_keys` that identify their rows."""
    return parameters | {name: entity_keys[name] for name in map(_get_key_name, parameters) if name}


def copy_matching_weights(stored: Weights, parameters: Weights, entity_keys: Weights) -> None:
    """Overwrite `parameters` with `stored`, matching rows by key. Rows of new entities are left unchanged.

    Raises UserError if a parameter is on only one side or has another shape. If the data has added or
    removed a whole optional module, a warning names its parameters instead.
    """
    stored_names = stored.keys() - entity_keys.keys()
    unmatched = stored_names ^ parameters.keys()
    matched_modules = {name.partition(".")[0] for name in stored_names - unmatched}
    if not {name.partition(".")[0] for name in unmatched} <= set(_OPTIONAL_MODULES) - matched_modules:
        raise UserError(
            f"Stored weights and the model differ in {', '.join(sorted(unmatched))}. Train without --warm."
        )
    if unmatched:
        logger.warning(
            "These weights are not in both the stored and the new model, and are not loaded: %s.",
            ", ".join(sorted(unmatched)),
        )
    for name in stored_names - unmatched:
        source, target, key_name = stored[name], parameters[name], _get_key_name(name)
        expected_shape = (len(stored[key_name]), *target.shape[1:]) if key_name else target.shape
        if source.shape != expected_shape:
            raise UserError(
                f"The stored weight {name} has shape {source.shape}, expected {expected_shape}. "
                "Train without --warm."
            )
        if key_name:
            _, target_rows, source_rows = np.intersect1d(
                entity_keys[key_name], stored[key_name], return_indices=True
            )
            target[target_rows] = source[source_rows]
        else:
            target[:] = source


def write_weights(path: Path, weights: Weights, state: dict[str, Any] | None = None) -> None:
    """Write `weights` and the JSON-serializable `state` to `path`, atomically."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_suffix(".partial")
    try:
        save_file(
            weights, partial_path, {"format": WEIGHTS_FORMAT, "state": orjson.dumps(state or {}).decode()}
        )
    except SafetensorError as error:
        raise OSError(str(error)) from error
    partial_path.replace(path)


def read_weights(path: Path) -> WeightsFile | None:
    """Return None if `path` is missing or corrupt, since training can start without it."""
    try:
        with safe_open(path, "numpy") as file:
            weights, metadata = {name: file.get_tensor(name) for name in file.keys()}, file.metadata()  # noqa: SIM118
    except FileNotFoundError:
        return None
    except (OSError, SafetensorError) as error:
        logger.warning("Cannot read %s (%s). Training starts without its weights.", path, error)
        return None
    if "format" in metadata:
        return WeightsFile(weights, orjson.loads(metadata["state"]))
    try:
        return WeightsFile(migrate_weights(weights), {})
    except ValueError as error:
        raise UserError(f"Cannot migrate {path}: {error}. Train without --warm.") from error


def read_warm_start_weights(
    version_directory: Path, stored_settings: dict[str, Any], config: ModelConfig
) -> Weights | None:
    """Return the weights in `version_directory`, or None if absent or if `stored_settings` ≠ `config`."""
    stored = (
        read_weights(version_directory / WEIGHTS_FILE) if make_config(stored_settings) == config else None
    )
    return stored.weights if stored else None
