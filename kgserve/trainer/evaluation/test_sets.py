"""The events that a version is evaluated on, from a file or from the store."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgserve.index.arrays import Ints
from kgserve.store.errors import UserError
from kgserve.trainer.data.dataset import Dataset
from kgserve.trainer.data.sparse import build_binary_matrix
from kgserve.trainer.data.splits import Holdout, split_for_validation

MIN_NEW_USERS = 50


@dataclass
class TestSet:
    """A user or row index beyond the dataset's shape is an id that the store lacks."""

    description: str
    data: Dataset  # with only the events before the test
    holdout: Holdout
    repeats: Any  # CSR [users, rows]: the test events whose pair is already in `data`
    baskets: Any  # CSR [orders, rows]
    start_time: float

    @classmethod
    def from_file(cls, name: str, frame: pl.DataFrame, data: Dataset, user_keys: dict[str, int]) -> "TestSet":
        users_by_key = {key: user for user, key in enumerate(data.user_keys.tolist())}
        users_by_id = {
            user_id: users_by_key[key] for user_id, key in user_keys.items() if key in users_by_key
        }
        rows_by_id = dict(zip(data.item_ids, data.item_rows.tolist(), strict=True))
        test_set = cls._from_events(
            f"The events in {name}.",
            data,
            _encode_ids(frame["user_id"], users_by_id, data.shape[0]),
            _encode_ids(frame["item_id"], rows_by_id, data.shape[1]),
            _encode_ids(frame["order_id"], {}, 1),
            frame["time"].to_numpy(),
        )
        if not (test_set.holdout.users < data.shape[0]).any():
            raise UserError(
                f"{name} has no event of a known user on an item that is new to them. A test file must "
                "use the ids of the imported data, and must not be imported itself."
            )
        return test_set

    @classmethod
    def from_new_events(cls, data: Dataset, watermark: int) -> "TestSet | None":
        """Return the events after sequence number `watermark`, or None if too few known users have one."""
        is_new = data.sequences > watermark
        is_target = is_new & data.pairs.is_positive[data.pair_of_event]
        test_set = cls._from_events(
            "The events received since the version was trained.",
            data.filter_events(~is_new),
            data.event_users[is_target],
            data.events.items[is_target],
            data.orders[is_target],
            data.events.times[is_target],
        )
        known_user_count = np.count_nonzero(np.diff(test_set.holdout.input_events.indptr))
        return test_set if known_user_count >= MIN_NEW_USERS else None

    @classmethod
    def from_split(cls, data: Dataset, seed: int) -> "TestSet":
        """Hold out stored events, for a model that is then trained on the result's `data`."""
        split = split_for_validation(data, np.ones(len(data.pairs.rows), bool), seed)
        empty = build_binary_matrix(np.empty(0, int), np.empty(0, int), data.shape)
        description = (
            "Events held out of the store, and a model with the version's settings trained without them."
        )
        return cls(description, split.train_data, split.holdout, empty, empty, time.time())

    @classmethod
    def _from_events(
        cls, description: str, data: Dataset, users: Ints, rows: NDArray[np.integer], orders: Ints, times: Any
    ) -> "TestSet":
        """Build from positive test events. A guest's user is negative, and so may be a missing order."""
        row_count = max(data.shape[1], int(rows.max(initial=0)) + 1)
        is_repeat = np.isin(users << 32 | rows, data.pairs.users << 32 | data.pairs.rows)
        is_target = (users >= 0) & ~is_repeat
        test_users, user_indices = np.unique(users[is_target], return_inverse=True)
        targets = build_binary_matrix(user_indices, rows[is_target], (len(test_users), row_count))
        return cls(
            description,
            data,
            Holdout(test_users, data.select_events(np.ones(len(data.sequences), bool), test_users), targets),
            build_binary_matrix(users[is_repeat], rows[is_repeat], data.shape),
            build_binary_matrix(orders[orders > 0], rows[orders > 0], (orders.max(initial=0) + 1, row_count)),
            float(np.fmin.reduce(times, initial=time.time())),
        )


def _encode_ids(ids: pl.Series, known_indices: dict[str, int], first_new_index: int) -> Ints:
    """Return each id's index. Unknown ids are numbered from `first_new_index`, and null is -1."""
    unknown_ids = [
        value for value in ids.drop_nulls().unique(maintain_order=True) if value not in known_indices
    ]
    indices = known_indices | {value: index for index, value in enumerate(unknown_ids, first_new_index)}
    return np.array([indices.get(value, -1) for value in ids], np.int64)
