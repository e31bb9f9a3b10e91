"""The inputs of the score components: a batch of queries, and their candidates."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from kgserve.index.arrays import CsrMatrix, Floats, Ints, Mask, Rows, filter_indptr
from kgserve.index.eligibility.catalogue import Catalogue
from kgserve.index.events import EventBatch, EventRules
from kgserve.index.history import Histories
from kgserve.index.manifest import Formula, ListProfile
from kgserve.index.overlay import Overlay
from kgserve.index.realtime.row_activity import RowActivity

Result = TypeVar("Result")


class RankingContext(NamedTuple):
    """The state that all queries of a batch share."""

    overlay: Overlay | None  # None without a model version
    formula: Formula
    rules: EventRules
    activity: RowActivity
    catalogue: Catalogue
    now: float  # seconds since 1970

    def get_popularity(self) -> Floats:
        return self.activity.get_popularity(self.formula.popularity_half_life)


@dataclass
class QueryBatch:
    """One query for each user, all for the same kind of list. Items are model rows."""

    context: RankingContext
    profile: ListProfile
    seeds: CsrMatrix  # [users, rows]: the history, the basket or the one item; an entry may be 0
    histories: Histories  # aggregated from `events`, also where the seeds are not the history
    events: EventBatch
    user_keys: Ints  # 0 where the query is not a stored user's
    excluded: CsrMatrix  # [users, rows] that the list must not contain
    log_factors: Mapping[str, Floats] = field(default_factory=dict)  # by row, for `boost` and `interests`
    _results: dict[Any, Any] = field(default_factory=dict, init=False)

    @property
    def user_count(self) -> int:
        return len(self.user_keys)

    @property
    def overlay(self) -> Overlay:
        assert self.context.overlay, "a component of a model version was used without one"
        return self.context.overlay

    def compute_once(self, function: Callable[["QueryBatch"], Result]) -> Result:
        """Memoize an intermediate result that several components or candidate generators need."""
        if function not in self._results:
            self._results[function] = function(self)
        result: Result = self._results[function]
        return result

    def set_log_factors(self, log_factors: Mapping[str, Floats]) -> None:
        """Add the factor components of these names to the profile."""
        weights = self.profile.weights | dict.fromkeys(log_factors, 1.0)
        self.profile, self.log_factors = self.profile.model_copy(update={"weights": weights}), log_factors

    def count_seeds(self, seed_mask: Mask | bool = True) -> Ints:
        """Count each user's seeds that have a positive weight and are in `seed_mask`."""
        indptr = filter_indptr(self.seeds.indptr, (self.seeds.data > 0) & seed_mask)
        return indptr[1:] - indptr[:-1]

    def select_users(self, users: NDArray[np.integer]) -> "QueryBatch":
        """Return the queries at the distinct, ascending indices `users`."""
        if len(users) == self.user_count:
            return self
        return replace(
            self,
            seeds=self.seeds.select_rows(users),
            histories=self.histories.select_users(users),
            events=self.events.select_users(users),
            user_keys=self.user_keys[users],
            excluded=self.excluded.select_rows(users),
        )


class Candidates(NamedTuple):
    """The rows to score. Those of user `n` are `rows[indptr[n]:indptr[n + 1]]`."""

    indptr: Ints
    rows: Rows

    @classmethod
    def repeat_rows(cls, rows: NDArray[np.integer], user_count: int) -> "Candidates":
        """Give every user the same candidates."""
        return cls(np.arange(user_count + 1) * len(rows), np.tile(rows.astype(np.int32), user_count))

    def expand_user_values(self, values: NDArray[Any]) -> NDArray[Any]:
        """Repeat each user's value for each of that user's candidates."""
        return values.repeat(self.indptr[1:] - self.indptr[:-1])
