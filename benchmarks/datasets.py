"""Load the training dataset of a home directory, and a test set for it."""

from collections.abc import Callable
from pathlib import Path

from kgserve.store.database import open_database
from kgserve.store.settings import load_settings
from kgserve.store.snapshot import Snapshot, read_snapshot
from kgserve.store.users import find_user_keys
from kgserve.trainer.data.dataset import Dataset, read_dataset
from kgserve.trainer.evaluation.test_sets import TestSet
from kgserve.trainer.importing.holdout import read_holdout


def load_dataset(
    home: Path, transform_snapshot: Callable[[Snapshot], Snapshot] = lambda snapshot: snapshot
) -> Dataset:
    with open_database(settings := load_settings(home=home)) as database:
        return read_dataset(transform_snapshot(read_snapshot(database)), settings)


def load_test_set(home: Path, test_path: Path) -> TestSet:
    with open_database(settings := load_settings(home=home)) as database:
        frame = read_holdout(test_path, settings)
        keys_by_user_id = find_user_keys(database, frame["user_id"].unique().to_list())
    return TestSet.from_file(test_path.name, frame, load_dataset(home), keys_by_user_id)
