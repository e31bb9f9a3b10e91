"""A baseline training step for KGCR and KGCL, built from stock torch-geometric layers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch_geometric.nn import GATConv, LGConv

from kgserve.trainer.models.registry import make_config

EMBEDDING_DIM = 64


def get_paper_batch_size(model: str) -> int:
    return int(make_config({"model": model, "recipe": "paper"}).model_dump()["batch_size"])


def build_stock_step(model: str, interactions: Any, links: Any, device: torch.device) -> Callable[[], float]:
    """Return a function that runs one BPR step at the paper's batch size, propagating over all edges."""
    (user_count, item_count), batch_size = (
        interactions.shape,
        get_paper_batch_size(model),
    )

    def build_edge_index(matrix: Any, row_offset: int, column_offset: int) -> torch.Tensor:
        pairs = torch.tensor(
            np.array(matrix.nonzero()) + np.array([[row_offset], [column_offset]]), device=device
        )
        return torch.cat([pairs, pairs.flip(0)], dim=1)

    interaction_edges, item_attribute_edges = (
        build_edge_index(interactions, 0, user_count),
        build_edge_index(links, user_count, user_count + item_count),
    )
    user_attribute_edges = build_edge_index(interactions @ links, 0, user_count + item_count)
    embeddings = torch.nn.Parameter(
        0.1 * torch.randn(2, user_count + item_count + links.shape[1], EMBEDDING_DIM, device=device)
    )
    layer, attention = LGConv(), GATConv(EMBEDDING_DIM, EMBEDDING_DIM).to(device)
    optimiser = torch.optim.Adam([embeddings, *attention.parameters()])

    def propagate_embeddings(vectors: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        layers = [vectors]
        for _ in range(3):
            layers.append(layer(layers[-1], edge_index))
        return torch.stack(layers).mean(dim=0)

    def drop_edges(edge_index: torch.Tensor, keep_probability: float) -> torch.Tensor:
        return edge_index[:, torch.rand(edge_index.shape[1], device=device) < keep_probability]

    def run_step() -> float:
        users, positives = interaction_edges[:, torch.randint(interactions.nnz, (batch_size,))]
        scored_items = torch.stack([positives, user_count + torch.randint_like(positives, item_count)])
        nodes = propagate_embeddings(
            embeddings[0] if model == "kgcr" else attention(embeddings[0], item_attribute_edges),
            interaction_edges,
        )
        scores, loss = (nodes[users] * nodes[scored_items]).sum(dim=2), torch.zeros((), device=device)
        if model == "kgcr":
            user_attributes, item_attributes = (
                layer(embeddings[1], user_attribute_edges)[users],
                layer(embeddings[1], item_attribute_edges)[scored_items],
            )
            scores = scores + (g := (user_attributes * item_attributes).sum(dim=2)) * g.sigmoid()
        else:
            first_view, second_view = (
                propagate_embeddings(
                    attention(embeddings[0], drop_edges(item_attribute_edges, 0.5)),
                    drop_edges(interaction_edges, 0.84),
                )
                for _ in range(2)
            )
            loss = loss + sum(
                (first_view[rows] @ second_view[rows].T).logsumexp(dim=1).mean()
                for rows in (users, positives)
            )
        loss = loss + torch.nn.functional.softplus(scores[1] - scores[0]).mean()
        optimiser.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimiser.step()
        return loss.item()

    return run_step
