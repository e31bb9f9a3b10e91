"""End-to-end training runs against a real database."""

import subprocess
import sys

import numpy as np
import pytest

from kgserve.index.eligibility.catalogue import Catalogue
from kgserve.index.events import EventRules, Events
from kgserve.index.realtime.activity import Activity
from kgserve.index.realtime.state import EventState
from kgserve.index.recommender import Recommender
from kgserve.index.requests import RankingRequest
from kgserve.index.version_files import UnsupportedVersionError, load_version
from kgserve.service.event_log import EventLog
from kgserve.service.recommenders import build_recommender
from kgserve.store import registry
from kgserve.store.catalogue import read_changes
from kgserve.store.database import open_database
from kgserve.store.erasure import erase_user
from kgserve.store.errors import UserError
from kgserve.store.events import write_events
from kgserve.store.items import delete_item, put_items
from kgserve.store.model_store import ModelStore
from kgserve.store.records import Event, Triple
from kgserve.store.runs import list_runs
from kgserve.store.triples import add_triples
from tests.trainer.datasets import SyntheticDataset, generate_clustered_dataset, store_dataset, train


@pytest.fixture
def settings(sqlite_settings):
    return sqlite_settings


def load_live_version(database, settings):
    return load_version(ModelStore(settings).fetch(registry.find_live_version(database)))


def recommend(database, settings, history, k, weights=None):
    """Return a list's source and item ids. `history` maps item ids to event types."""
    types = ["view", "purchase"]
    rules = EventRules(types, weights or settings.event_weights, types)
    catalogue = Catalogue.from_changes(read_changes(database, 0))
    recommender = Recommender(
        load_live_version(database, settings), catalogue, EventState(rules, Activity()), lambda: 0
    )
    events = Events.create_visits(catalogue.find_keys(history))
    events = events._replace(types=np.array([types.index(name) for name in history.values()]))
    (result,) = recommender.recommend_items([RankingRequest(events=events, k=k)])
    return result.source, [catalogue.item_ids[key] for key in result.items]


def get_clusters(item_ids, groups):
    return {int(item_id[1:]) % groups for item_id in item_ids}


def test_recommendations_follow_the_cluster_of_the_highest_weighted_event(database, settings):
    store_dataset(database, settings, generate_clustered_dataset(users=600, items=80, groups=2))
    assert train(database, settings)["promoted"]
    for group in (0, 1):
        source, items = recommend(database, settings, {f"i{group}": "view", f"i{group + 2}": "view"}, 10)
        assert (source, get_clusters(items, 2)) == ("personal", {group})
    mixed = {"i0": "purchase", "i1": "view"}
    assert get_clusters(recommend(database, settings, mixed, 5)[1], 2) == {0}
    assert get_clusters(recommend(database, settings, mixed, 5, {"view": 4, "purchase": 1})[1], 2) == {1}


@pytest.mark.parametrize("links", [[(0, 1, 1), (1, 1, 1)], []], ids=["two in the graph", "no graph"])
def test_three_items_are_all_trained_and_recommended(database, settings, links):
    store_dataset(database, settings, SyntheticDataset([[0, 1], [1, 2], [0, 2]] * 4, links, 3))
    assert train(database, settings)["promoted"]
    for item in range(3):
        others = {f"i{other}" for other in range(3) if other != item}
        assert set(recommend(database, settings, {f"i{item}": "view"}, 10)[1]) == others


def test_the_same_seed_and_data_give_the_same_metrics_and_repeats_are_counted(database, settings):
    store_dataset(database, settings, dataset := generate_clustered_dataset())
    write_events(database, settings, [[Event("u0", f"i{dataset.histories[0][0]}")] * 4])
    first, second = train(database, settings), train(database, settings)
    assert first["validation"] == second["validation"]
    assert (first["events"], first["pairs"]) == (1204, 1200)


@pytest.mark.parametrize(
    "overrides",
    [
        {"learning_rate": 1e3},
        {"learning_rate": 1e30},
        {"learning_rate": 1e300},
        {"learning_rate": 1e30, "epochs": 1, "steps_per_epoch": 1},
        {"learning_rate": 1e30, "model": "kgcl"},
        {"learning_rate": 1e30, "recipe": "paper"},
        {"learning_rate": 1e30, "recipe": "paper", "model": "kgcl"},
        {"temperature": 1e-30},
    ],
    ids=str,
)
def test_diverged_training_fails_and_publishes_nothing_even_if_forced(database, settings, overrides):
    store_dataset(database, settings, generate_clustered_dataset(users=30, items=12, each=2))
    with pytest.raises(UserError, match="Training diverged at epoch 1"):
        train(database, settings, force=True, **overrides)
    assert not registry.list_versions(database)
    assert "Set learning_rate below" in list_runs(database)[0].message


def test_diverged_train_command_prints_one_error_and_keeps_the_live_version(database, settings):
    store_dataset(database, settings, generate_clustered_dataset())
    add_triples(database, [Triple("an isolated entity", "is", "an isolated entity")])
    live_name = train(database, settings)["version"]
    process = run_trainer(
        settings, "train", "--set=epochs=2", "--set=learning_rate=1e30", "--set=transe_steps=0"
    )
    (error,) = [line for line in process.stderr.splitlines() if not line.endswith("...")]
    assert (process.returncode, process.stdout) == (1, "")
    assert error.startswith("Error: Training diverged at epoch 1: loss=")
    assert registry.find_live_version(database) == live_name


def test_warm_start_preserves_item_embeddings_across_additions_and_deletions(database, settings):
    store_dataset(database, settings, generate_clustered_dataset())
    train(database, settings, epochs=10)
    for iteration in (1, 2, 3):
        before = load_live_version(database, settings)
        delete_item(database, f"i{iteration * 7}")
        erase_user(database, f"u{iteration}")
        dataset = generate_clustered_dataset(items=60 + 3 * iteration, seed=iteration)
        deleted_items = {7, 14, 21}
        histories = [[item for item in history if item not in deleted_items] for history in dataset.histories]
        links = [link for link in dataset.links if link[0] not in deleted_items]
        store_dataset(
            database,
            settings,
            SyntheticDataset(histories, links, dataset.items),
            prefix=f"iteration {iteration} ",
        )
        result = train(database, settings, warm=True, epochs=10)
        assert (result["warm"], result["promoted"]) == (True, True)
        after = load_live_version(database, settings)
        common_ids = sorted(set(before.item_ids) & set(after.item_ids))
        old, new = (
            v.items.cf[[v.item_ids.index(item_id) for item_id in common_ids]] for v in (before, after)
        )
        assert np.vecdot(old, new).min() > 0.8


def test_interrupted_run_resumes_from_its_checkpoint(database, settings):
    store_dataset(database, settings, generate_clustered_dataset())

    def interrupt_at_midpoint(stage, fraction):
        if stage == "Training" and fraction >= 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(database, settings, progress=interrupt_at_midpoint)
    progress_calls = []
    assert train(
        database, settings, progress=lambda stage, fraction: progress_calls.append((stage, fraction))
    )["promoted"]
    assert min(fraction for stage, fraction in progress_calls if stage == "Training") > 0
    assert not (settings.home / "training").exists()


def test_item_added_after_training_is_recommended_through_its_attributes(database, settings):
    store_dataset(database, settings, generate_clustered_dataset())
    train(database, settings)
    put_items(database, [("i300", {"attributes": {"r1": ["e1"], "r2": ["e100"]}})])
    assert "i300" in recommend(database, settings, {"i0": "view", "i12": "view"}, 20)[1]
    assert "i300" not in recommend(database, settings, {"i1": "view", "i13": "view"}, 18)[1]


def run_trainer(settings, *arguments):
    command = [sys.executable, "-m", "kgserve.trainer", *arguments, "--home", str(settings.home)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "--model=paths"], "at least 10 users"),
        (["train", "--set=widht=3"], "Unknown training setting widht"),
        (["train", "--set=width=wide"], "embedding_dim=wide: Input should be a valid integer"),
        (["evaluate"], "No version is live"),
    ],
)
def test_user_error_exits_with_message_and_no_traceback(settings, arguments, message):
    with open_database(settings):
        process = run_trainer(settings, *arguments)
    assert process.returncode == 1
    assert message in process.stderr
    assert "Traceback" not in process.stderr


@pytest.mark.parametrize("source", ["similar", "together", "personal"])
@pytest.mark.parametrize("reader_count", [1, 3])
def test_seed_with_fewer_than_three_users_does_not_reveal_their_history(
    database, settings, source, reader_count
):
    dataset = generate_clustered_dataset(users=400, items=120)
    rare_item, private_items = 120, list(range(121, 126))
    links = [*dataset.links, *((item, 3, 200 + item) for item in (rare_item, *private_items, 126))]
    histories = [*dataset.histories, *[[rare_item, *private_items]] * reader_count]
    store_dataset(database, settings, SyntheticDataset(histories, links, 127))
    train(database, settings, force=True)
    catalogue = Catalogue.from_changes(read_changes(database, 0))
    recommender = build_recommender(
        load_live_version(database, settings), catalogue, EventLog(database, settings)
    )
    seeds = catalogue.find_keys([f"i{rare_item}", "i126"])

    def list_item_ids(seed):
        request = RankingRequest(source, k=5, seed_items=[seed], exclude=seeds)
        if source == "personal":
            request = RankingRequest(source, Events.create_visits([seed]), k=5, exclude=seeds)
        return {catalogue.item_ids[key] for key in recommender.recommend_items([request])[0].items}

    ids_for_unread_item = list_item_ids(seeds[1])
    expected = {f"i{item}" for item in private_items} if reader_count == 3 else ids_for_unread_item
    assert list_item_ids(seeds[0]) == expected


def test_training_stops_if_the_live_version_has_a_newer_format(database, settings):
    store_dataset(database, settings, generate_clustered_dataset())
    live_name = train(database, settings, model="paths")["version"]
    (ModelStore(settings).fetch(live_name) / "manifest.json").write_text('{"format": 99}')
    with pytest.raises(UnsupportedVersionError):
        train(database, settings, model="paths")
    assert len(registry.list_versions(database)) == 1
