"""The migration of model format 1, applied in memory at load. The files are not changed.

Every value here is a constant of release 0.1.0, and must not follow later defaults.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kgserve.index.format_1_training import migrate_settings
from kgserve.index.manifest import Formula

_ITEM_FIELDS = {
    "cf_input": "history",
    "id_embedding": "own",
    "link_spans": "spans",
    "link_weight": "link_share",
    "source_weight": "source",
    "target_weight": "target",
    "popularity_factor": "appeal",
}
_ATTRIBUTE_FIELDS = {
    "embeddings": "vectors",
    "gate_embeddings": "gate_vectors",
    "user_weight": "to_user",
    "item_weight": "to_item",
    "knn_weight": "path",
}
_GRAPHS = {"users": "users", "attributes": "attributes", "orders": "orders", "attribute_items": "holders"}
_CSR_FIELDS = {"indptr": "starts", "indices": "columns", "data": "weights"}
_FILE_STEMS = {
    "user_embeddings": "user_vectors",
    **{f"items.{new}": f"items.{old}" for new, old in _ITEM_FIELDS.items()},
    **{f"attributes.{new}": f"attributes.{old}" for new, old in _ATTRIBUTE_FIELDS.items()},
    **{
        f"graphs.{new_graph}.{new}": f"graphs.{old_graph}.{old}"
        for new_graph, old_graph in _GRAPHS.items()
        for new, old in _CSR_FIELDS.items()
    },
}
_CONSTANTS = {
    "sequence_weights": None,
    "history_limit": 500,
    "edge_budget": 40_000,
    "attribute_edge_divisor": 4,
    "new_term_weight": 0,
    "recent_text_count": 0,
    "recent_text_decay": 0,
    "posting_budget": 0,
    "donor_limit": 128,
    "popularity_half_life": "14d",
    "repurchase_half_life_days": 90,
    "repurchase_default_interval_days": 30,
    "repurchase_merge_days": 0.5,
    "repurchase_initial_readiness": 0.5,
    "repurchase_popularity_power": 0.25,
    "repurchase_popularity_floor": 1e-4,
}
_UNUSED_CONSTANTS = Formula().model_dump(include={"count_floor", "transitions"})
"""Those of components that format 1 does not have."""


def migrate_version(
    document: Mapping[str, Any], directory: Path
) -> tuple[dict[str, Any], dict[str, str | NDArray[Any]]]:
    """Return the format 2 manifest, and for each array that differs its old file stem or its value."""

    def read_shape(stem: str) -> tuple[int, ...]:
        shape: tuple[int, ...] = np.load(directory / f"{stem}.npy", mmap_mode="r").shape
        return shape

    manifest = _rename_keys(document, {"rows": "row_count"})
    formula = _rename_keys(manifest["formula"], {"new_attribute": "new_attribute_weight"})
    lists = _build_list_profiles(
        cf_length=formula["cf_length"],
        item_knn_weight=formula.pop("user_paths"),
        attribute_knn_weight=formula.pop("attribute_paths"),
        has_embeddings=read_shape("items.cf")[1] > 0,
        has_user_graph=read_shape("graphs.users.columns")[0] > 0,
        has_order_graph=read_shape("graphs.orders.columns")[0] > 0,
    )
    search_keys = {"candidates": "candidate_count", "leads": "knn_candidate_count", "probes": "nprobe"}
    manifest |= {
        "format": 2,
        "settings": migrate_settings(manifest["settings"]),
        "formula": _UNUSED_CONSTANTS | formula | _CONSTANTS,
        "lists": lists,
        "search": _rename_keys(manifest["search"], search_keys) | {"realtime_candidate_count": 0},
    }
    # The stored bias already includes popularity, and format 1 has no user counts.
    added_arrays: dict[str, NDArray[Any]] = {
        "items.log_popularity": np.zeros(manifest["row_count"], np.float32),
        "attributes.cf_embeddings": np.empty((0, 0), np.float32),
        "items.has_few_users": np.zeros(manifest["row_count"], np.bool_),
        "items.inverse_term_norm": np.zeros(manifest["row_count"], np.float32),
        "attributes.term_weight": np.zeros(0, np.float32),
    }
    return manifest, {**_FILE_STEMS, **added_arrays}


def _build_list_profiles(
    *,
    cf_length: float,
    item_knn_weight: float,
    attribute_knn_weight: float,
    has_embeddings: bool,
    has_user_graph: bool,
    has_order_graph: bool,
) -> dict[str, Any]:
    personal = {
        "weights": {
            **dict.fromkeys(("cf", "item_bias", "attribute"), 1),
            "item_knn": item_knn_weight,
            "attribute_knn": attribute_knn_weight,
        },
        "seed_encoding": "history",
        "item_knn_graph": "users",
        "item_knn_normalizer": "seed_weight",
        "attribute_knn_power": 0.25,
        "log_odds_scale": 1,
    }
    knn_weight = cf_length / 2 if item_knn_weight else 0
    penalize_orders = has_order_graph and has_embeddings
    similar = {
        "weights": {
            "cf": 1,
            "attribute": 1,
            "item_knn": -knn_weight / 2 if penalize_orders else knn_weight / 4,
            "attribute_knn": knn_weight,
        },
        "seed_encoding": "item",
        "item_knn_graph": "orders" if penalize_orders else "users",
        "item_knn_normalizer": "top_score",
        "attribute_knn_power": 1,
        "log_odds_scale": cf_length / 8,
    }
    together = {
        "weights": {**dict.fromkeys(("cf", "item_bias", "attribute"), 0.25 / cf_length), "item_knn": 1},
        "seed_encoding": "history",
        "item_knn_graph": "orders" if has_order_graph else "users",
        "item_knn_normalizer": "top_score",
        "attribute_knn_power": 1,
        "log_odds_scale": 0.25,
    }
    has_graph = has_user_graph or has_order_graph
    return {"personal": personal, "similar": similar, "together": together if has_graph else personal}


def _rename_keys(values: Mapping[str, Any], new_names: Mapping[str, str]) -> dict[str, Any]:
    return {new_names.get(name, name): value for name, value in values.items()}
