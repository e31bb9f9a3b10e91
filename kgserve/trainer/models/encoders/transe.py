"""TransE pretraining of item and attribute embeddings on the knowledge graph (KGCR eq. 8)."""

import numpy as np
import torch
from torch import Tensor
from torch_geometric.nn.kge import TransE

from kgserve.trainer.data.graph import KnowledgeGraph
from kgserve.trainer.models.matrix_operations import normalize_l2

BATCH_SIZE = 16_384


def train_transe(
    graph: KnowledgeGraph, dim: int, step_count: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return unit-norm embeddings of the item rows and of the shared attributes."""
    row_count, triples = graph.links.shape[0], graph.triples
    output_nodes = np.concatenate([np.arange(row_count), graph.nodes[: graph.shared_count]])
    nodes, indices = np.unique(
        np.concatenate([output_nodes, triples[:, 0], triples[:, 2]]), return_inverse=True
    )
    relation_keys, relations = np.unique(triples[:, 1], return_inverse=True)
    heads, tails = indices[len(output_nodes) :].reshape(2, -1)
    indexed_triples = torch.from_numpy(np.stack([heads, relations, tails])).to(device)

    model = TransE(len(nodes), len(relation_keys), dim, margin=1.0, p_norm=2).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=2 / max(step_count, 20), fused=True)
    for _ in range(step_count):
        batch = indexed_triples[
            :, torch.randint(len(triples), (min(BATCH_SIZE, len(triples)),), device=device)
        ]
        optimizer.zero_grad()
        model.loss(*batch).backward()
        optimizer.step()
    output_indices = torch.from_numpy(indices[: len(output_nodes)]).to(device)
    embeddings = normalize_l2(model.node_emb.weight.detach()[output_indices])
    return embeddings[:row_count], embeddings[row_count:]
