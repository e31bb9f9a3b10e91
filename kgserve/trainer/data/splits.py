"""Train/validation splits. All events of a (user, row) pair are on one side, so repeats cannot leak."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kgserve.index.arrays import Ints, Mask
from kgserve.index.events import EventBatch
from kgserve.store.errors import UserError
from kgserve.trainer.data.dataset import Dataset
from kgserve.trainer.data.sparse import build_binary_matrix

MIN_USERS = 10
MAX_VALIDATION_USERS = 8000
PER_USER_FRACTION = 0.2
"""The fraction of each validation user's pairs that a per-user split holds out."""
TEMPORAL_FRACTION, MAX_TEMPORAL_PAIRS = 0.1, 100_000
"""The fraction of all pairs that a temporal split holds out, and the limit on their number."""
MIN_SPLIT_USERS = 20
MIN_DATED_FRACTION, ENOUGH_DATED_PAIRS = 0.2, 20_000
MAX_NEW_USERS, MIN_NEW_PAIR_LIMIT = 4000, 2000
"""A split of new events may hold out MIN_NEW_PAIR_LIMIT pairs even if that exceeds TEMPORAL_FRACTION."""


class Holdout(NamedTuple):
    """The users to evaluate, the events that a model gets as input, and the rows that it must predict."""

    users: Ints
    input_events: EventBatch
    targets: Any  # binary CSR [users, rows]


class ReplayPeriod(NamedTuple):
    """Masks over the events of a dataset."""

    is_future: Mask  # the events to replay; all others are known from the start
    is_target: Mask  # those of them that may be cases


class Split(NamedTuple):
    train_mask: Mask  # over `Dataset.pairs`
    holdout: Holdout
    train_data: Dataset  # the events that real-time state may contain at the start of validation
    period: ReplayPeriod | None  # None if the validation pairs are not a period of time


def _build_split(data: Dataset, train_mask: Mask, holdout: Holdout, period_mask: Mask | None) -> Split:
    """`period_mask` has the pairs that may be cases of a replay, which starts at the earliest of them."""
    is_train, period = train_mask[data.pair_of_event], None
    if period_mask is not None:
        start_time = np.fmin.reduce(data.pairs.times[period_mask], initial=np.inf)
        period = ReplayPeriod(~is_train | (data.events.times > start_time), period_mask[data.pair_of_event])
    return Split(train_mask, holdout, data.filter_events(~period.is_future if period else is_train), period)


def _hash_keys(keys: NDArray[np.integer], seed: int) -> NDArray[np.uint64]:
    """Return a seeded hash of each key. Unlike random numbers, hashes keep a split stable as data grows."""
    hashes: NDArray[np.uint64] = keys.astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        hashes = (hashes ^ hashes >> np.uint64(29)) * np.uint64(factor)
    hashes ^= hashes >> np.uint64(31)
    return hashes


def _sort_latest_first(data: Dataset, pair_mask: Mask, seed: int, use_times: bool) -> Ints:
    """Return the indices of the pairs in `pair_mask`, by descending time (if `use_times`), then by hash."""
    pairs, indices = data.pairs, np.flatnonzero(pair_mask)
    hashes = _hash_keys(data.user_keys[pairs.users[indices]] << 32 | data.row_keys[pairs.rows[indices]], seed)
    return indices[np.lexsort((hashes, -np.fmax(pairs.times[indices], -np.inf) if use_times else hashes))]


def _select_latest_pairs(data: Dataset, pair_mask: Mask, count: int, seed: int) -> Mask:
    late_mask = np.zeros_like(pair_mask)
    late_mask[_sort_latest_first(data, pair_mask, seed, use_times=True)[:count]] = True
    return late_mask


def _select_targets(
    data: Dataset,
    pair_mask: Mask,
    candidate_mask: Mask,
    fraction: float,
    max_users: int,
    seed: int,
    use_times: bool = True,
) -> Mask:
    """Select the latest `fraction` of each user's pairs in `candidate_mask`, for at most `max_users` users.

    Every user keeps at least one positive pair of `pair_mask` as input.
    """
    users, user_count = data.pairs.users, data.shape[0]
    positive_counts = np.bincount(users[pair_mask & data.pairs.is_positive], minlength=user_count)
    candidate_counts = np.bincount(users[candidate_mask], minlength=user_count)
    target_counts = np.minimum(
        np.maximum(np.floor(candidate_counts * fraction + 0.5), candidate_counts > 0), positive_counts - 1
    )
    eligible_users = np.flatnonzero(target_counts > 0)
    hash_order = np.argsort(_hash_keys(data.user_keys[eligible_users], seed))
    target_counts[eligible_users[hash_order[max_users:]]] = 0
    indices = _sort_latest_first(data, candidate_mask & (target_counts[users] > 0), seed, use_times)
    indices = indices[np.argsort(users[indices], kind="stable")]
    rank_in_user = np.arange(len(indices)) - np.searchsorted(users[indices], users[indices])
    target_mask = np.zeros_like(candidate_mask)
    target_mask[indices[rank_in_user < target_counts[users[indices]]]] = True
    return target_mask


def build_holdout(data: Dataset, pair_mask: Mask, target_mask: Mask) -> Holdout:
    """Return the users who have a pair in `target_mask`, with their other pairs in `pair_mask` as input."""
    users, user_indices = np.unique(data.pairs.users[target_mask], return_inverse=True)
    return Holdout(
        users,
        data.select_events((pair_mask & ~target_mask)[data.pair_of_event], users),
        build_binary_matrix(user_indices, data.pairs.rows[target_mask], (len(users), data.shape[1])),
    )


def has_timestamps(data: Dataset) -> bool:
    """Return whether enough pairs are dated to learn from their order. Undated ones count as the oldest."""
    times = data.pairs.times[np.isfinite(data.pairs.times)]
    required_count = min(MIN_DATED_FRACTION * len(data.pairs.times), ENOUGH_DATED_PAIRS)
    return bool(len(times) > required_count and times.min() < times.max())


def split_for_validation(data: Dataset, pair_mask: Mask, seed: int) -> Split:
    """Split the pairs in `pair_mask` by time if events have timestamps, else at random within each user.

    Few users have events on both sides of a temporal cutoff, so the earlier half of each user's held-out
    pairs is input and the later half is the target. If that still gives too few users, the split holds out
    each user's latest pairs instead.
    """
    positive_mask, use_times = pair_mask & data.pairs.is_positive, has_timestamps(data)
    eligible_count = np.count_nonzero(np.bincount(data.pairs.users[positive_mask]) >= 2)
    if eligible_count < MIN_USERS:
        raise UserError(
            f"Training needs at least {MIN_USERS} users who each have events on 2 or more items, and there "
            f"are {eligible_count}. Import more events with `trainer import`, or post them to /interactions."
        )
    if use_times:
        late_count = min(
            int(TEMPORAL_FRACTION * pair_mask.sum()),
            MAX_TEMPORAL_PAIRS,
            np.isfinite(data.pairs.times).sum() // 2,
        )
        late_mask = _select_latest_pairs(data, pair_mask, late_count, seed)
        target_mask = _select_targets(
            data, pair_mask, late_mask & positive_mask, 0.5, MAX_VALIDATION_USERS, seed
        )
        if len(np.unique(data.pairs.users[target_mask])) >= min(eligible_count / 2, MIN_SPLIT_USERS):
            return _build_split(
                data, pair_mask & ~late_mask, build_holdout(data, pair_mask, target_mask), late_mask
            )
    target_mask = _select_targets(
        data, pair_mask, positive_mask, PER_USER_FRACTION, MAX_VALIDATION_USERS, seed, use_times
    )
    return _build_split(data, pair_mask & ~target_mask, build_holdout(data, pair_mask, target_mask), None)


def split_new_events(
    data: Dataset, pair_mask: Mask, watermark: int, seed: int, fraction: float = 0.5
) -> Split | None:
    """Hold out `fraction` of the pairs first received after `watermark`, or return None if too few are new.

    With timestamps these are the latest pairs. Imported history does not count as new, since a model that
    was trained on later events cannot be measured on it.
    """
    is_old = data.pairs.sequences <= watermark
    new_mask, late_mask = pair_mask & ~is_old, None
    if has_timestamps(data):
        old_times = np.fmax(data.pairs.times[is_old], -np.inf)
        if len(old_times):
            new_mask &= data.pairs.times >= np.quantile(old_times, 1 - TEMPORAL_FRACTION, method="lower")
        limit = np.clip(TEMPORAL_FRACTION * len(pair_mask), MIN_NEW_PAIR_LIMIT, MAX_TEMPORAL_PAIRS)
        late_mask = _select_latest_pairs(data, new_mask, int(min(fraction * new_mask.sum(), limit)), seed)
        new_mask, fraction = late_mask, 0.5
    target_mask = _select_targets(
        data, pair_mask, new_mask & data.pairs.is_positive, fraction, MAX_NEW_USERS, seed
    )
    holdout = build_holdout(data, pair_mask, target_mask)
    if len(holdout.users) < MIN_SPLIT_USERS:
        return None
    held_out_mask = target_mask if late_mask is None else late_mask
    return _build_split(data, pair_mask & ~held_out_mask, holdout, late_mask)
