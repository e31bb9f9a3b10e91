"""The paths model: SLIM and attribute kNN. Every other model adds its embeddings to these matrices."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import scipy.sparse as sp
from pydantic import model_validator

from kgserve.index.arrays import CsrMatrix, Floats
from kgserve.store.errors import UserError
from kgserve.trainer.data.graph import KnowledgeGraph
from kgserve.trainer.data.sparse import compute_degrees, scale_matrix
from kgserve.trainer.models.attribute_knn import compute_coherence, compute_item_factors, fit_attribute_knn
from kgserve.trainer.models.config import ModelConfig
from kgserve.trainer.models.slim import compute_ridge, fit_slim

MAX_PSEUDO_USER_ITEMS = 200
"""An attribute on at most this many items is added to SLIM's input as a pseudo-user row."""


class PathsConfig(ModelConfig, frozen=True):
    """The settings of `--model paths`, which has no embeddings and does not import torch."""

    model: Literal["paths"] = "paths"

    @model_validator(mode="after")
    def _require_paths(self) -> Self:
        if not self.paths:
            raise UserError(
                "model=paths requires paths=true. Remove --no-paths, or set --model to kgcr or kgcl."
            )
        return self


@dataclass
class PathMatrices:
    """Pruned item-item weights, each row in descending order."""

    slim: CsrMatrix
    attribute_knn: CsrMatrix
    basket_slim: CsrMatrix  # SLIM fitted on orders
    attribute_weights: Floats  # each attribute's weight in `attribute_knn`


def fit_paths(interactions: Any, baskets: Any, graph: KnowledgeGraph, config: ModelConfig) -> PathMatrices:
    """Fit the matrices on weighted `interactions` [users, rows] and binary `baskets` [orders, rows]."""
    if not config.paths:
        empty = CsrMatrix.create_empty()
        return PathMatrices(empty, empty, empty, np.zeros(len(graph.names), np.float32))
    attribute_items, coherence = graph.links.T.tocsr(), compute_coherence(interactions, graph)
    samples = sp.vstack([interactions.sqrt(), _build_pseudo_users(attribute_items, coherence)], format="csr")
    slim = fit_slim(samples, config.neighbour_count, compute_ridge(interactions))
    attribute_knn, attribute_weights = fit_attribute_knn(
        attribute_items, coherence, compute_item_factors(interactions, graph), config.neighbour_count
    )
    basket_slim = fit_slim(baskets, config.neighbour_count) if baskets.nnz else CsrMatrix.create_empty()
    return PathMatrices(slim, attribute_knn, basket_slim, attribute_weights)


def _build_pseudo_users(attribute_items: Any, coherence: Floats) -> Any:
    """Return one weighted row per small attribute. These rows matter most for items with few events."""
    item_counts = compute_degrees(attribute_items, 1)
    selected = np.flatnonzero((item_counts > 1) & (item_counts <= MAX_PSEUDO_USER_ITEMS))
    probabilities = coherence[selected] / (item_counts[selected] - 1)
    column_factors = np.ones(attribute_items.shape[1], np.float32)
    return scale_matrix(attribute_items[selected], probabilities**0.25, column_factors)
