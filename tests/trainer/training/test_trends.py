"""One set of defaults finds how much trends matter, on synthetic sites."""

import random
import time

import numpy as np
import pytest

from kgserve.index.eligibility.catalogue import Catalogue
from kgserve.index.events import SECONDS_PER_DAY as DAY
from kgserve.index.events import Events
from kgserve.index.requests import RankingRequest
from kgserve.service.event_log import EventLog
from kgserve.service.recommenders import build_recommender
from kgserve.service.versions import open_version
from kgserve.store.catalogue import read_changes
from kgserve.store.events import write_events
from kgserve.store.items import put_items
from kgserve.store.records import Event
from kgserve.trainer.training.log_odds import fit_conditional_logit
from tests.trainer.datasets import train

DAYS, ARTICLES_PER_DAY, READERS, TOPICS = 20, 20, 120, 4


@pytest.fixture
def settings(sqlite_settings):
    return sqlite_settings


def publish_news_day(database, settings, day):
    """Each reader reads three of the day's articles, mostly of one topic."""
    generator, start_time = random.Random(day), time.time() - (DAYS + 1 - day) * DAY
    articles = range(ARTICLES_PER_DAY)
    put_items(database, [(f"{day}-{n}", {"attributes": {"topic": [str(n % TOPICS)]}}) for n in articles])
    events = [
        Event(f"reader-{reader}", f"{day}-{n}", timestamp=start_time + generator.random() * DAY)
        for reader in range(READERS)
        for n in generator.choices(articles, [1 + 8 * (n % TOPICS == reader % TOPICS) for n in articles], k=3)
    ]
    write_events(database, settings, [events])


def recommend_after_reading(database, settings, item_ids):
    catalogue = Catalogue.from_changes(read_changes(database, 0))
    recommender = build_recommender(
        open_version(database, settings, None), catalogue, EventLog(database, settings)
    )
    events = Events.create_visits(catalogue.find_keys(item_ids), time.time() - 2 * DAY)
    [result] = recommender.recommend_items([RankingRequest(events=events)])
    return [tuple(map(int, catalogue.item_ids[key].split("-"))) for key in result.items]


def test_news_lists_have_todays_articles_before_and_after_a_retraining(database, settings):
    for day in range(DAYS):
        publish_news_day(database, settings, day)
    assert train(database, settings)["promoted"]
    publish_news_day(database, settings, DAYS)
    for is_retrained in (False, True):
        if is_retrained:
            assert train(database, settings)["promoted"]
        personal = recommend_after_reading(database, settings, [f"{DAYS - 1}-{n}" for n in (1, 5, 9)])
        for articles in (personal, recommend_after_reading(database, settings, [])):
            assert sum(day == DAYS for day, _ in articles) > 5
        assert [n % TOPICS for _, n in personal[:3]] == [1, 1, 1]


def test_conditional_logit_recovers_weights_of_either_sign():
    generator, expected = np.random.default_rng(0), np.array([2, -0.05, 0])
    features = (generator.normal(size=(3, 4000, 20)) * np.array([1, 10, 1])[:, None, None]).astype(np.float32)
    is_candidate = np.arange(20) < generator.integers(10, 21, size=(4000, 1))
    utilities = np.tensordot(expected, features, 1) + generator.gumbel(size=(4000, 20))
    targets = np.where(is_candidate, utilities, -np.inf).argmax(axis=1)
    bounds = np.tile([-np.inf, np.inf], (3, 1))
    weights = fit_conditional_logit(features, is_candidate, targets, np.ones(4000), np.full(3, 0.1), bounds)
    np.testing.assert_allclose(weights * [1, 10, 1], expected * [1, 10, 1], atol=0.08)
