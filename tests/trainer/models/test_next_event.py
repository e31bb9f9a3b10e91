"""What a model learns from the order of events, as seen in the lists that it serves."""

import numpy as np
import pytest

from kgserve.index.events import EventBatch, Events
from kgserve.index.overlay import Overlay
from kgserve.index.version_files import load_version, save_version
from kgserve.trainer.data.splits import split_for_validation
from kgserve.trainer.evaluation.ranking import DatasetRecommender
from tests.trainer.datasets import (
    SyntheticDataset,
    build_dataset,
    create_fitter,
    generate_clustered_dataset,
    select_all_pairs,
)

DAY, GENRE_COUNT, ITEM_COUNT = 86_400, 6, 120
GENRE_LINKS = [(item, 1, 1 + item % GENRE_COUNT) for item in range(ITEM_COUNT + GENRE_COUNT)]


def train_version(data, **settings):
    fitter = create_fitter(data, paths=False, epochs=12, learning_rate=0.03, **settings)
    split = split_for_validation(data, select_all_pairs(data), 0)
    return fitter.refit(fitter.fit(split), split).version


def build_chain_dataset(has_timestamps=True):
    """Each user has 6 consecutive items of a cycle of 40."""
    random = np.random.default_rng(0)
    histories = [((start + np.arange(6)) % 40).tolist() for start in random.integers(40, size=400)]
    times = (random.uniform(0, 100 * DAY, (400, 1)) + np.arange(6) * DAY).ravel()
    return build_dataset(SyntheticDataset(histories, [], 40), times if has_timestamps else None)


def build_session_dataset(genre_per_session):
    """Users have 4 sessions of 5 items, 60 days apart, with 30% noise. The last 6 items have no events."""
    random, histories, times = np.random.default_rng(0), [], []
    for _ in range(300):
        genres = random.integers(GENRE_COUNT, size=(4, 1) if genre_per_session else 1)
        genres = np.where(random.random((4, 5)) < 0.3, random.integers(GENRE_COUNT, size=(4, 5)), genres)
        items = random.permutation(ITEM_COUNT // GENRE_COUNT).reshape(4, 5) * GENRE_COUNT + genres
        histories.append(items.ravel().tolist())
        times += (
            random.uniform(0, 200 * DAY) + np.arange(4)[:, None] * 60 * DAY + np.arange(5) * 60
        ).tolist()
    return build_dataset(SyntheticDataset(histories, GENRE_LINKS, ITEM_COUNT + GENRE_COUNT), np.ravel(times))


@pytest.fixture(scope="module")
def session_model(tmp_path_factory):
    data, directory = build_session_dataset(genre_per_session=True), tmp_path_factory.mktemp("version")
    save_version(train_version(data, attribute_head=False), directory)
    return load_version(directory), data


def measure_forward_fraction(data, **settings):
    """Return the fraction of the top 3 that follow the history in the cycle, rather than precede it."""
    events = EventBatch.from_users([Events.create_visits([item, (item + 1) % 40]) for item in range(40)])
    items = DatasetRecommender(train_version(data, **settings), data).recommend_rows(events, 3).items
    return ((items - np.arange(40)[:, None]) % 40 < 6).mean()


@pytest.mark.parametrize("model", ["kgcr", "kgcl"])
def test_timestamps_teach_the_model_which_items_come_next(model):
    assert measure_forward_fraction(build_chain_dataset(), model=model) > 0.9


def test_undated_events_have_an_order_only_if_the_objective_is_set():
    data = build_chain_dataset(has_timestamps=False)
    assert 0.3 < measure_forward_fraction(data) < 0.7
    assert measure_forward_fraction(data, objective="next_event") > 0.9


@pytest.mark.parametrize("settings", [{"objective": "denoising"}, {"recency": 7}], ids=str)
def test_settings_can_select_denoising_on_dated_events(settings):
    dataset = generate_clustered_dataset(users=30)
    version = train_version(build_dataset(dataset, np.random.default_rng(0).random(180)), **settings)
    assert version.manifest.formula.sequence_weights is None
    assert not version.attributes.cf_embeddings.size


def test_three_new_views_outweigh_an_old_history_only_where_interests_change(session_model):
    stable_data = build_session_dataset(genre_per_session=False)
    items = np.append(np.arange(0, 60, GENRE_COUNT), [1, 7, 13])
    times = np.append(np.arange(10) * 60.0, 60 * DAY + np.arange(3) * 60)
    events = EventBatch.from_users([Events.create_visits(items)._replace(times=times)])
    changing, stable = (
        np.bincount(DatasetRecommender(*model).recommend_rows(events, 10).items[0] % GENRE_COUNT, minlength=2)
        for model in (session_model, (train_version(stable_data), stable_data))
    )
    assert changing[1] >= 9
    assert stable[0] >= 5


def test_added_item_is_encoded_from_attributes_like_an_item_without_events(session_model):
    version, _ = session_model
    overlay, first_added = Overlay(version), version.manifest.row_count
    overlay.upsert_items({first_added + genre: [("1", str(1 + genre))] for genre in range(GENRE_COUNT)})
    items = overlay.items
    np.testing.assert_allclose(items.cf[first_added:], items.cf[ITEM_COUNT:first_added], atol=1e-6)
    nearest_rows = (items.cf_input[:ITEM_COUNT] @ items.cf[first_added:].T).argmax(axis=1)
    assert (nearest_rows == np.arange(ITEM_COUNT) % GENRE_COUNT).mean() > 0.95
