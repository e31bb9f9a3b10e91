"""The parameters that only a model trained on the next event has."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kgserve.index.manifest import DecayCurve, SequenceWeights
from kgserve.trainer.data.graph import KnowledgeGraph
from kgserve.trainer.data.sequences import Windows
from kgserve.trainer.models.encoders.attribute_head import normalize_links
from kgserve.trainer.models.matrix_operations import SparseMatrix, copy_to_device

LAG_EDGES = (1, 2, 3, 5, 8, 16, 32, 64, 128)
INITIAL_LAG_EXPONENT = 0.5
"""Before it is fitted, an item's weight is about (1 + lag) to the negative of this power."""
GAP_EDGES = (1800, *(days * 86_400 for days in (2, 10, 45, 180, 720)))
INITIAL_GAP_DECAY = 0.1


class StepDecay(nn.Module):
    """A non-increasing step function that is 1 at 0, and is multiplied by exp(−decays[n]) at `edges[n]`."""

    def __init__(self, edges: tuple[float, ...], decays: Any) -> None:
        super().__init__()
        self.edges = edges
        # Fitted on held-out events only: see losses/sequence_weights.py.
        self.decays = nn.Parameter(torch.tensor(decays, dtype=torch.float32), requires_grad=False)

    def compute_levels(self) -> Tensor:
        return nn.functional.pad(-self.decays.cumsum(0), (1, 0)).exp()

    def find_steps(self, values: np.ndarray) -> Tensor:
        return copy_to_device(np.searchsorted(self.edges, values, side="right"), self.decays.device)

    def export_curve(self) -> DecayCurve:
        return DecayCurve(edges=self.edges, weights=tuple(self.compute_levels().tolist()))


class SequenceEncoder(nn.Module):
    """The weights of a history's items by lag and time gap, and the attributes' part of i_cf."""

    def __init__(
        self,
        interactions: Any,
        graph: KnowledgeGraph,
        embedding_dim: int,
        id_dropout: float,
        device: torch.device,
    ) -> None:
        super().__init__()
        lag_decays = INITIAL_LAG_EXPONENT * np.diff(np.log1p([0, *LAG_EDGES]))
        self.lag_decay = StepDecay(LAG_EDGES, lag_decays)
        self.gap_decay = StepDecay(GAP_EDGES, [INITIAL_GAP_DECAY] * len(GAP_EDGES))
        links = normalize_links(graph)
        self.links = SparseMatrix.from_scipy(links, device)
        self.attribute_embeddings = nn.Parameter(torch.zeros(graph.shared_count, embedding_dim))
        # An item without attributes always needs its id embedding, and one without users has not learned it.
        has_users = np.bincount(interactions.indices, minlength=interactions.shape[1]) > 0
        keep_probabilities = (1 - id_dropout * (np.diff(links.indptr) > 0)) * has_users
        self._keep_probabilities = torch.from_numpy(keep_probabilities[:, None].astype(np.float32)).to(device)

    def add_attributes(self, *id_embeddings: Tensor) -> list[Tensor]:
        """Add each item's attribute embeddings to each table. Training drops the same ids from all tables."""
        sums = (
            self.links @ self.attribute_embeddings
            if len(self.attribute_embeddings)
            else torch.zeros_like(id_embeddings[0])
        )
        factors = torch.bernoulli(self._keep_probabilities) if self.training else self._keep_probabilities
        return [torch.addcmul(sums, table, factors) for table in id_embeddings]

    def find_steps(self, windows: Windows) -> tuple[Tensor, Tensor]:
        """Return the lag's step and the gap's step for each entry of `windows`."""
        return self.lag_decay.find_steps(windows.lags), self.gap_decay.find_steps(windows.gaps)

    def compute_weights(self, lag_steps: Tensor, gap_steps: Tensor) -> Tensor:
        lag_weights = self.lag_decay.compute_levels().index_select(0, lag_steps)
        return lag_weights * self.gap_decay.compute_levels().index_select(0, gap_steps)

    def export_weights(self) -> SequenceWeights:
        return SequenceWeights(lag=self.lag_decay.export_curve(), gap=self.gap_decay.export_curve())
