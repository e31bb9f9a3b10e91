import numpy as np
import pytest

from kgserve.index.arrays import expand_indptr
from kgserve.store.errors import UserError
from kgserve.trainer.data.splits import split_for_validation, split_new_events
from tests.trainer.datasets import (
    SyntheticDataset,
    build_dataset,
    generate_clustered_dataset,
    select_all_pairs,
)


def get_targets(holdout):
    user_indices, rows = holdout.targets.nonzero()
    return set(zip(holdout.users[user_indices].tolist(), rows.tolist(), strict=True))


def get_inputs(holdout):
    return set(
        zip(
            holdout.users[expand_indptr(holdout.input_events.indptr)].tolist(),
            holdout.input_events.events.items.tolist(),
            strict=True,
        )
    )


def get_pairs(data, mask):
    return set(zip(data.pairs.users[mask].tolist(), data.pairs.rows[mask].tolist(), strict=True))


@pytest.mark.parametrize("has_timestamps", [False, True])
def test_repeated_pair_is_never_in_both_train_and_holdout(has_timestamps):
    dataset = generate_clustered_dataset()
    dataset = dataset._replace(histories=[history * 5 for history in dataset.histories])
    data = build_dataset(dataset, np.random.default_rng(0).random(6000) if has_timestamps else None)
    split = split_for_validation(data, select_all_pairs(data), 0)
    trained = set(zip(*data.build_interaction_matrix(split.train_mask, 20).nonzero(), strict=True))
    assert len(get_targets(split.holdout)) >= 90
    assert not get_targets(split.holdout) & (trained | get_inputs(split.holdout))


def test_temporal_split_holds_out_latest_pairs_and_uses_earlier_ones_as_input():
    data = build_dataset(
        generate_clustered_dataset(users=1000, each=12), np.random.default_rng(0).permutation(12_000)
    )
    split = split_for_validation(data, select_all_pairs(data), 0)
    assert data.pairs.times[split.train_mask].max() < data.pairs.times[~split.train_mask].min()
    time_of = dict(
        zip(
            zip(data.pairs.users.tolist(), data.pairs.rows.tolist(), strict=True),
            data.pairs.times,
            strict=True,
        )
    )
    inputs = get_inputs(split.holdout)
    assert inputs & get_pairs(data, ~split.train_mask)
    latest = {user: time_of[user, row] for user, row in sorted(inputs, key=time_of.get)}
    assert all(time_of[user, row] > latest[user] for user, row in get_targets(split.holdout))


def test_split_is_stable_when_users_are_added():
    before, after = (build_dataset(generate_clustered_dataset(users=users)) for users in (100, 150))
    small, large = (
        get_targets(split_for_validation(data, select_all_pairs(data), 0).holdout) for data in (before, after)
    )
    assert small < large


def test_undated_new_events_are_split_within_each_user():
    data = build_dataset(generate_clustered_dataset(users=400))
    split = split_new_events(data, select_all_pairs(data), 200 * 6, 0)
    assert (split.holdout.users.tolist(), split.period) == (list(range(200, 400)), None)
    assert set(np.diff(split.holdout.targets.indptr)) == {3}
    assert split_new_events(data, select_all_pairs(data), 390 * 6, 0) is None


def test_dated_new_events_give_consecutive_periods():
    data = build_dataset(generate_clustered_dataset(users=400), times=range(2400))
    later = split_new_events(data, select_all_pairs(data), 1200, 0)
    earlier = split_new_events(data, later.train_mask, 1200, 0)
    assert data.events.times[later.period.is_target].tolist() == list(range(1800, 2400))
    assert data.events.times[earlier.period.is_target].tolist() == list(range(1500, 1800))
    assert data.pairs.times[earlier.train_mask].max() == 1499


def test_imported_history_does_not_count_as_new_events():
    data = build_dataset(generate_clustered_dataset(users=400), times=range(2400, 0, -1))
    assert split_new_events(data, select_all_pairs(data), 1200, 0) is None


def test_error_for_too_few_users_names_the_minimum():
    data = build_dataset(SyntheticDataset([[0, 1]] * 4 + [[2]] * 20, [], 3))
    with pytest.raises(UserError, match=r"at least 10 users who each have events on 2 or more items.* are 4"):
        split_for_validation(data, select_all_pairs(data), 0)
