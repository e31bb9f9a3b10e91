"""The interface of a score component."""

from abc import ABC, abstractmethod
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from kgserve.index.arrays import CsrMatrix, Floats, Mask, Rows
from kgserve.index.query import Candidates, QueryBatch

State = TypeVar("State")


class WeightSearch(NamedTuple):
    """The initial value and bounds of a weight in the personal list. `cf` has the fixed weight 1."""

    initial: float
    minimum: float = 0
    maximum: float = np.inf
    is_normalized: bool = True
    """If false, `initial` is divided by the median of the users' top scores, which depends on the data."""
    needs_order: bool = False
    """If true, the component is used only where the blend can be fitted by replaying dated events."""


class ExplanationScope(NamedTuple):
    """The rows to explain for a single user, with the seeds and attributes to attribute their scores to."""

    rows: Rows
    seeds: CsrMatrix  # one matrix row for each seed with a positive weight
    attributes: Rows  # those that a seed shares with one of `rows`, ascending

    def repeat_candidates(self, count: int) -> Candidates:
        return Candidates.repeat_rows(self.rows, count)

    def select_attributes(self, profile: CsrMatrix) -> CsrMatrix:
        """Split a one-user attribute profile into one matrix row for each of `attributes`."""
        weights = np.zeros(len(self.attributes), np.float32)
        _, targets, entries = np.intersect1d(self.attributes, profile.indices, return_indices=True)
        weights[targets] = profile.data[entries]
        return CsrMatrix(np.arange(len(weights) + 1), self.attributes, weights)


class Contributions(NamedTuple):
    """Unweighted parts of a component's scores, flattened from [seeds, rows] and [attributes, rows]."""

    seeds: Floats | None = None
    attributes: Floats | None = None


class ScoreComponent(ABC, Generic[State]):
    """One term of the score. It is stateless: `prepare_query` returns what the other methods need."""

    name: str
    """The key of its weight in a `ListProfile`."""
    group: str
    """The key of the response's `components` object that it is added to."""
    description: str
    weight_search: WeightSearch | None = None
    """None if training does not fit its weight."""

    @abstractmethod
    def prepare_query(self, query: QueryBatch) -> State:
        """Compute everything that is independent of the candidates."""

    @abstractmethod
    def score_candidates(self, query: QueryBatch, state: State, candidates: Candidates) -> Floats:
        """Return an unweighted score for each of `candidates.rows`. It must not depend on the others."""

    def explain_score(self, query: QueryBatch, state: State, scope: ExplanationScope) -> Contributions:
        """Attribute the scores of a single-user query to its seeds and their attributes."""
        return Contributions()

    def has_signal(self, query: QueryBatch) -> Mask:
        """Mark the users whom this component can rank for. A user that none marks gets popular items."""
        return np.zeros(query.user_count, np.bool_)


def split_in_proportion(scores: Floats, parts: Floats) -> Floats:
    """Scale the flattened [n, rows] `parts` so that each column sums to its entry of `scores`."""
    matrix = parts.reshape(-1, len(scores))
    return np.asarray(matrix * (scores / np.maximum(matrix.sum(axis=0), 1e-30)), np.float32).ravel()
