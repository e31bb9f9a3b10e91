"""The order of products by publication time, which ranks the `latest` list."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from kgserve.index.arrays import Floats, Mask, Rows
from kgserve.index.components.base import ScoreComponent
from kgserve.index.eligibility.catalogue import Catalogue
from kgserve.index.query import Candidates, QueryBatch

HALF_SCORE_RANK = 10


class _CachedScores(NamedTuple):
    digest: int
    item_rows: Rows
    scores: Floats


class RecencyComponent(ScoreComponent[Floats]):
    """The score is a function of the rank: 32 bits cannot hold a time to the second."""

    name = group = "recency"
    description = "1 for the newest product, and 0.5 for one that ten publication times follow."

    def __init__(self) -> None:
        self._cache: WeakKeyDictionary[Catalogue, _CachedScores] = WeakKeyDictionary()

    def prepare_query(self, query: QueryBatch) -> Floats:
        catalogue, activity = query.context.catalogue, query.context.activity
        cached = self._cache.get(catalogue)
        if not cached or cached.digest != catalogue.digest or cached.item_rows is not activity.rows:
            scores = _compute_scores(catalogue, activity.rows, len(activity.product_keys))
            cached = self._cache[catalogue] = _CachedScores(catalogue.digest, activity.rows, scores)
        return cached.scores

    def score_candidates(self, query: QueryBatch, state: Floats, candidates: Candidates) -> Floats:
        return state.take(candidates.rows)

    def has_signal(self, query: QueryBatch) -> Mask:
        return np.ones(query.user_count, np.bool_)


def _compute_scores(catalogue: Catalogue, item_rows: Rows, row_count: int) -> Floats:
    """A product has the time of its earliest variant, so that a further size does not make it new."""
    keys, row_times = np.flatnonzero(item_rows >= 0), np.full(row_count, np.nan)
    for item_times in catalogue.get_publication_times(), catalogue.times["created_at"]:
        if item_times is not None:
            earliest = np.full(row_count, np.nan)
            np.fmin.at(earliest, item_rows[keys], item_times[keys])
            row_times = np.where(np.isnan(row_times), earliest, row_times)
    _, ranks = np.unique(-row_times, return_inverse=True)  # NaN is last
    return np.asarray(HALF_SCORE_RANK / (HALF_SCORE_RANK + ranks), np.float32)
