"""A recommender over an in-memory catalogue, for tests that need no database."""

import numpy as np

from kgserve.index.eligibility.catalogue import Catalogue
from kgserve.index.events import EventBatch, EventRules, Events
from kgserve.index.realtime.activity import Activity, UserTimelines
from kgserve.index.realtime.state import EventState
from kgserve.index.recommender import Recommender
from kgserve.store.catalogue import Changes
from kgserve.store.records import Item

TYPES = ["view", "like", "purchase", "dislike", "return"]
RULES = EventRules(TYPES, {"view": 1, "like": 2, "purchase": 4}, ["view", "like", "purchase"])
_NAME_KEYS = {}


def build_changes(links_by_key, revision=1):
    """`links_by_key` maps item keys to (relation, entity) pairs. An item's id is its key as text."""
    rows = [
        (key, *(_NAME_KEYS.setdefault(name, len(_NAME_KEYS) + 1) for name in link))
        for key, links in links_by_key.items()
        for link in links
    ]
    items = [Item(key, str(key), revision=revision, links_revision=revision) for key in links_by_key]
    names = {key: name for name, key in _NAME_KEYS.items()}
    return Changes(revision, items, np.array(rows, np.int64).reshape(-1, 3), names, names)


def create_recommender(version, links_by_key, now=0):
    """`version`, if any, must have catalogue_revision=1."""
    return Recommender(
        version,
        Catalogue.from_changes(build_changes(links_by_key)),
        EventState(RULES, Activity()),
        lambda: now,
    )


def build_events(*events):
    """Each event is (item, type), optionally followed by a time and a quantity."""
    padded = [(*event, *(np.nan, 1)[len(event) - 2 :]) for event in events]
    items, types, times, quantities = zip(*padded, strict=True) if events else ((),) * 4
    codes = np.array([TYPES.index(name) for name in types], np.int16)
    return Events(
        np.array(items, np.int64),
        codes,
        np.array(times, float),
        np.array(quantities, np.float32),
        np.ones(len(items), np.float32),
    )


def build_batch(*user_events):
    return EventBatch.from_users([build_events(*events) for events in user_events])


def replace_histories(recommender, events_by_user):
    """Set the real-time state of the users whose keys `events_by_user` has."""
    user_keys, batch = np.array(list(events_by_user)), build_batch(*events_by_user.values())
    timelines = UserTimelines.from_events(user_keys, batch, RULES, recommender.catalogue.product_keys)
    recommender.event_state.activity.replace_users(timelines)
