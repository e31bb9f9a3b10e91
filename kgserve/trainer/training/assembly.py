"""Assembling a version from embeddings, links and neighbour graphs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import orjson

from kgserve.index.arrays import CsrMatrix, Floats, Mask, Rows, expand_indptr
from kgserve.index.cold_start import encode_item_attributes, impute_embeddings
from kgserve.index.components import uses_order
from kgserve.index.manifest import MIN_SEED_USERS, ListProfile, Manifest
from kgserve.index.tables import AttributeTable, ItemTable, NeighbourGraphs
from kgserve.index.text import compute_inverse_norms, get_term_weights
from kgserve.index.version import Version
from kgserve.trainer.data.graph import KnowledgeGraph
from kgserve.trainer.data.informativeness import compute_term_weights
from kgserve.trainer.data.sparse import compute_degrees
from kgserve.trainer.models.attribute_knn import SOURCE_EXPONENT, TARGET_EXPONENT, compute_item_factors
from kgserve.trainer.models.embeddings import ExportedEmbeddings
from kgserve.trainer.models.paths import PathMatrices

FORMULA_WEIGHTS = dict.fromkeys(("cf", "item_bias", "attribute"), 1.0)
"""The papers' score, S_cf + (g − s_i)σ(h)."""
UNORDERED_WEIGHTS = FORMULA_WEIGHTS | {"attribute": 0.7, "training_popularity": 0.2}
BASKET_EMBEDDING_WEIGHT = 0.25
"""The weight of a cosine similarity in a basket list, where the best co-purchase score is 1."""


def assemble_version(
    item_ids: list[str],
    item_rows: Rows,
    interactions: Any,
    graph: KnowledgeGraph,
    embeddings: ExportedEmbeddings,
    paths: PathMatrices,
    log_popularity: Floats,
) -> Version:
    """Return a version without a FAISS index, whose score is FORMULA_WEIGHTS."""
    row_count, links = interactions.shape[1], graph.links
    user_counts = np.bincount(interactions.indices, minlength=row_count)
    has_few_users = user_counts < MIN_SEED_USERS
    by_popularity = np.argsort(-user_counts, kind="stable")
    attribute_items = CsrMatrix.from_scipy(links[by_popularity].T.tocsr())
    attribute_rows = by_popularity[attribute_items.indices].astype(np.int32)
    indptr, factors = links.indptr.astype(np.int64), compute_item_factors(interactions, graph)
    constants = {"source_power": SOURCE_EXPONENT, "target_power": TARGET_EXPONENT}
    if paths.attribute_weights.any():
        constants["new_attribute_weight"] = float(
            np.median(paths.attribute_weights[paths.attribute_weights > 0])
        )
    term_weights = compute_term_weights(interactions, graph)
    if len(term_weights):
        constants["new_term_weight"] = float(np.median(term_weights))
    term_vectors = CsrMatrix.from_scipy(links)._replace(data=get_term_weights(term_weights, links.indices, 0))
    version = Version(
        manifest=Manifest(row_count=row_count, formula=embeddings.formula.model_copy(update=constants)),
        item_ids=item_ids,
        item_rows=item_rows,
        attribute_json=orjson.dumps(graph.names),
        items=ItemTable(
            cf=embeddings.cf,
            cf_input=embeddings.cf_input,
            bias=embeddings.bias,
            log_popularity=log_popularity,
            has_few_users=has_few_users,
            attribute=embeddings.attribute,
            id_embedding=embeddings.id_embedding,
            link_spans=np.column_stack([indptr[:-1], indptr[:-1] + graph.derived_counts, indptr[1:]]),
            link_weight=compute_degrees(links[:, : len(embeddings.attribute_embeddings)], 1) ** -0.5,
            source_weight=factors.source,
            target_weight=factors.target,
            popularity_factor=factors.popularity,
            inverse_term_norm=compute_inverse_norms(term_vectors),
        ),
        links=links.indices.astype(np.int32),
        attributes=AttributeTable(
            embeddings.attribute_embeddings,
            embeddings.gate_embeddings,
            embeddings.user_weight,
            embeddings.item_weight,
            paths.attribute_weights,
            term_weights,
            embeddings.attribute_cf_embeddings,
        ),
        graphs=NeighbourGraphs(
            users=_clear_rows(paths.slim, has_few_users),
            attributes=paths.attribute_knn,
            orders=_clear_rows(paths.basket_slim, has_few_users),
            attribute_items=attribute_items._replace(
                indices=attribute_rows, data=(~has_few_users[attribute_rows]).astype(np.float32)
            ),
        ),
        mean_user=embeddings.mean_user,
        user_keys=embeddings.user_keys,
        user_embeddings=embeddings.user_embeddings,
    )
    if embeddings.cf.shape[1]:
        version = _impute_cold_rows(version, CsrMatrix.from_scipy(links), user_counts == 0)
    return set_component_weights(version, {})


def set_component_weights(version: Version, weights: Mapping[str, float]) -> Version:
    """Return a version whose personal score is FORMULA_WEIGHTS updated with `weights`.

    The profiles of similar items and of baskets are derived from it.
    """
    personal = ListProfile(weights=FORMULA_WEIGHTS | dict(weights))
    # A blend of next events weights these terms against the real-time ones, which the other lists lack.
    relative_weights = UNORDERED_WEIGHTS if uses_order(personal) else personal.weights
    cf_length, graphs = version.manifest.formula.cf_length, version.graphs
    has_user_graph, has_order_graph = len(graphs.users.indices) > 0, len(graphs.orders.indices) > 0
    # Items that are bought together are complements, so orders count against being substitutes.
    penalize_orders = has_order_graph and version.items.cf.shape[1] > 0
    knn_weight = cf_length / 2 if "item_knn" in weights else 0
    similar = ListProfile(
        weights={
            "cf": 1,
            "attribute": relative_weights["attribute"],
            "item_knn": -knn_weight / 2 if penalize_orders else knn_weight / 4,
            "attribute_knn": knn_weight,
            "text": knn_weight * bool(version.manifest.formula.new_term_weight),
        },
        seed_encoding="item",
        item_knn_graph="orders" if penalize_orders else "users",
        item_knn_normalizer="top_score",
        attribute_knn_power=1,
    )
    embedding_weights = {
        name: relative_weights.get(name, 0) * BASKET_EMBEDDING_WEIGHT / cf_length
        for name in (*FORMULA_WEIGHTS, "training_popularity")
    }
    together = ListProfile(
        weights=embedding_weights | {"item_knn": 1},
        item_knn_graph="orders" if has_order_graph else "users",
        item_knn_normalizer="top_score",
    )
    has_graph = has_user_graph or has_order_graph
    return version.replace_manifest(
        lists={"personal": personal, "similar": similar, "together": together if has_graph else personal}
    )


def _clear_rows(graph: CsrMatrix, row_mask: Mask) -> CsrMatrix:
    return graph.select_entries(~row_mask[expand_indptr(graph.indptr)])


def _impute_cold_rows(version: Version, links: CsrMatrix, has_no_users: Mask) -> Version:
    """Replace the embeddings that were learned from too few users with ones from the item's attributes.

    What such an item adds to a query would reveal its users' other items. Its output embedding reveals
    nothing, so that is replaced only if the item has no users at all.
    """
    items = version.items
    rows = np.flatnonzero(items.has_few_users)
    links = links.select_rows(rows)
    arrays = {
        name: getattr(items, name).copy() for name in ("cf", "cf_input", "bias", "attribute", "id_embedding")
    }
    imputed = impute_embeddings(version, links, ("cf", "cf_input"))
    arrays["cf_input"][rows] = imputed["cf_input"]
    if items.id_embedding.shape[1]:
        arrays["id_embedding"][rows] = 0
        encoded = encode_item_attributes(
            version, links, arrays["id_embedding"][rows], items.popularity_factor[rows]
        )
        arrays["attribute"][rows] = encoded["attribute"]
    if version.manifest.formula.unit_length:
        arrays["cf"][has_no_users] = imputed["cf"][has_no_users[rows]]
        # An item that was available and never chosen is no more popular than any that was chosen.
        arrays["bias"][has_no_users] = items.bias[~has_no_users].min()
    return replace(version, items=items._replace(**arrays))
