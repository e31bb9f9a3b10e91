"""The buy-again score of a customer's own purchases."""

import numpy as np
from numpy.typing import NDArray

from kgserve.index.arrays import CsrMatrix, Floats, Mask, build_indptr, expand_indptr
from kgserve.index.components.base import ScoreComponent
from kgserve.index.events import SECONDS_PER_DAY, Events
from kgserve.index.query import Candidates, QueryBatch, RankingContext
from kgserve.index.returns import find_cancelled_events


def score_repurchases(query: QueryBatch) -> CsrMatrix:
    """Return [users, rows] scores of the purchases that were not returned, with ascending indices."""
    batch, rules = query.events, query.context.rules
    purchases = batch.select_events(
        rules.is_purchase[batch.events.types] & ~find_cancelled_events(batch, rules)
    )
    rows, scores = zip(
        *(
            _score_purchases(purchases.get_user_events(user), query.context)
            for user in range(query.user_count)
        ),
        strict=True,
    )
    indptr = build_indptr([len(user_rows) for user_rows in rows])
    return CsrMatrix(indptr, np.concatenate(rows, dtype=np.int32), np.concatenate(scores, dtype=np.float32))


def _score_purchases(
    purchases: Events, context: RankingContext
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Score one customer's products by frequency × readiness × popularity^0.25.

    Frequency is the time-decayed number of purchases. Readiness rises to 1 over the customer's mean interval
    between purchases of the product. Popularity orders the many products that were bought once, and demotes
    those that are out of season.
    """
    if not len(purchases.items):
        return np.empty(0, np.int64), np.empty(0)
    formula = context.formula
    days = np.nan_to_num(purchases.times, nan=context.now) / SECONDS_PER_DAY
    order = np.lexsort((days, purchases.items))
    days_by_row: dict[int, list[float]] = {}
    for row, day in zip(purchases.items[order].tolist(), days[order].tolist(), strict=True):
        row_days = days_by_row.setdefault(row, [])
        if not row_days or day - row_days[-1] >= formula.repurchase_merge_days:
            row_days.append(day)

    rows = np.array(list(days_by_row), np.int64)
    indptr = build_indptr([len(row_days) for row_days in days_by_row.values()])
    days = np.array([day for row_days in days_by_row.values() for day in row_days])
    counts, first_days, last_days = np.diff(indptr), days[indptr[:-1]], days[indptr[1:] - 1]
    frequency = np.add.reduceat(np.exp2((days - days.max()) / formula.repurchase_half_life_days), indptr[:-1])
    mean_intervals = (last_days - first_days) / np.maximum(counts - 1, 1)
    intervals = np.where(counts > 1, mean_intervals, formula.repurchase_default_interval_days)
    elapsed = np.clip((context.now / SECONDS_PER_DAY - last_days) / intervals, 0, 1)
    readiness = formula.repurchase_initial_readiness + (1 - formula.repurchase_initial_readiness) * elapsed
    popularity = context.get_popularity()[rows].astype(np.float64)
    popularity = np.maximum(popularity / (popularity.max() or 1), formula.repurchase_popularity_floor)
    return rows, frequency * readiness * popularity**formula.repurchase_popularity_power


class RepurchaseComponent(ScoreComponent[CsrMatrix]):
    name = "repurchase"
    group = "due"
    description = "How likely the customer is to buy the item again now. Only where the source is again."

    def prepare_query(self, query: QueryBatch) -> CsrMatrix:
        return query.compute_once(score_repurchases)

    def score_candidates(self, query: QueryBatch, state: CsrMatrix, candidates: Candidates) -> Floats:
        """A pinned item may not be one of the user's purchases, and then scores 0."""
        pairs = expand_indptr(state.indptr) << 32 | state.indices
        candidate_pairs = expand_indptr(candidates.indptr) << 32 | candidates.rows
        entries = np.minimum(pairs.searchsorted(candidate_pairs), len(pairs) - 1)
        is_purchased = pairs[entries] == candidate_pairs
        return np.asarray(state.data[entries] * is_purchased)

    def has_signal(self, query: QueryBatch) -> Mask:
        return np.diff(self.prepare_query(query).indptr) > 0
