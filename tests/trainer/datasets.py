"""Synthetic users in clusters, as a dataset in memory or in a database."""

from typing import NamedTuple

import numpy as np
import torch

from kgserve.index.events import EventBatch, EventRules, Events
from kgserve.store.columns import EventColumns
from kgserve.store.events import write_events
from kgserve.store.items import put_items
from kgserve.store.records import Event, Item
from kgserve.store.settings import DEFAULT_WEIGHTS, Settings
from kgserve.store.snapshot import Snapshot
from kgserve.trainer.data.dataset import read_dataset
from kgserve.trainer.models.registry import make_config
from kgserve.trainer.training.distributed import DistributedContext
from kgserve.trainer.training.fitting import Fitter
from kgserve.trainer.training.local_runner import LocalRunner
from kgserve.trainer.training.run import run_training

TYPES = ["view", "purchase", "like", "dislike", "return"]
RULES = EventRules(TYPES, DEFAULT_WEIGHTS, DEFAULT_WEIGHTS)
CPU = DistributedContext(torch.device("cpu"))
QUICK = {"embedding_dim": 16, "attribute_dim": 8, "epochs": 4, "steps_per_epoch": 4, "transe_steps": 3}


class SyntheticDataset(NamedTuple):
    histories: list[list[int]]
    links: list[tuple[int, int, int]]  # item, relation, entity
    items: int


def generate_clustered_dataset(users=200, items=60, groups=3, each=6, seed=0):
    """User u has `each` items of cluster u % groups. Each item has its cluster's genre, and an author."""
    random = np.random.default_rng(seed)
    histories = [
        random.choice(np.arange(user % groups, items, groups), each, replace=False).tolist()
        for user in range(users)
    ]
    links = [(item, 1, 1 + item % groups) for item in range(items)]
    links += [(item, 2, 100 + item % (4 * groups)) for item in range(items)]
    return SyntheticDataset(histories, links, items)


def build_events(histories):
    return EventBatch.from_users([Events.create_visits(history) for history in histories])


def build_dataset(dataset, times=None, types=None):
    """Item row n has the id `in`. `times` and the type codes `types` have one entry for each event."""
    user_keys = np.arange(1, len(dataset.histories) + 1).repeat(list(map(len, dataset.histories)))
    event_count, names = len(user_keys), [str(key) for key in range(1000)]
    events = EventColumns(
        np.arange(1, event_count + 1),
        user_keys,
        np.array([item + 1 for history in dataset.histories for item in history]),
        np.zeros(event_count, np.int16) if types is None else np.array(types, np.int16),
        np.full(event_count, np.nan) if times is None else np.array(times, float),
        *np.ones((2, event_count), np.float32),
    )
    links = np.array(dataset.links, np.int64).reshape(-1, 3) + np.array([1, 0, 0])
    snapshot = Snapshot(
        events=events,
        order_keys=np.zeros(event_count, np.int64),
        type_names=TYPES,
        items=[Item(row + 1, f"i{row}", revision=1, links_revision=1) for row in range(dataset.items)],
        item_entities=np.zeros(dataset.items, np.int64),
        links=links,
        triples=links[:0],
        relation_names=names,
        entity_names=names,
        event_watermark=event_count,
        catalogue_revision=1,
    )
    return read_dataset(snapshot, Settings())


def select_all_pairs(data):
    return np.ones(len(data.pairs.rows), bool)


def create_fitter(data, seed=0, context=CPU, **settings):
    return Fitter(data, make_config(QUICK | settings), seed, LocalRunner(context))


def store_dataset(database, settings, dataset, prefix="u"):
    attributes = {}
    for item, relation, entity in dataset.links:
        attributes.setdefault(f"i{item}", {}).setdefault(f"r{relation}", []).append(f"e{entity}")
    put_items(database, [(item_id, {"attributes": values}) for item_id, values in attributes.items()])
    events = [
        Event(f"{prefix}{user}", f"i{item}")
        for user, history in enumerate(dataset.histories)
        for item in history
    ]
    write_events(database, settings, [events])


def train(
    database,
    settings,
    *,
    seed=0,
    warm=False,
    force=False,
    promote=True,
    progress=lambda *_: None,
    **overrides,
):
    config, options = make_config(QUICK | overrides), {"warm": warm, "force": force, "promote": promote}
    return run_training(database, settings, config, LocalRunner(CPU), progress, seed=seed, **options)


def generate_sessions(first_user=0, users=300, items=60, each=5, seed=0):
    """Return synthetic dated events. User u starts at hour u at a random item, and views each next one."""
    first_items = np.random.default_rng([seed, first_user]).integers(items, size=users)
    return [
        Event(f"u{user}", f"i{(start + step) % items}", timestamp=1.6e9 + 3600 * user + 60 * step)
        for user, start in enumerate(first_items.tolist(), first_user)
        for step in range(each)
    ]
