"""How far three views move the list of a long-time user toward a genre that they rarely choose."""

import time
from typing import Annotated

import numpy as np
import typer

from benchmarks import load
from kgserve.index.events import EventBatch, Events
from kgserve.service.versions import open_version
from kgserve.store.database import open_database
from kgserve.store.snapshot import read_snapshot
from kgserve.trainer.data.dataset import read_dataset
from kgserve.trainer.evaluation.ranking import DatasetRecommender

MIN_HISTORY_LENGTH, MAX_GENRE_FRACTION = 100, 0.05
VIEW_COUNT, VIEW_INTERVAL_SECONDS, K = 3, 60, 10
MIN_ITEM_USERS, MIN_GENRE_ITEMS = 10, 30
"""Views are drawn at random from the items with this many users, in genres with this many such items."""


def main(
    data: load.DataArgument,
    relation: Annotated[str, typer.Option(help="The relation of the genres.")] = "genres",
) -> None:
    with load.create_deployment(data, None, None) as settings, open_database(settings) as database:
        dataset = read_dataset(read_snapshot(database), settings)
        recommender = DatasetRecommender(open_version(database, settings, None), dataset)
    generator, pairs, now = np.random.default_rng(0), dataset.pairs, time.time()
    history_lengths = np.bincount(pairs.users)
    is_known = dataset.count_users_per_row() >= MIN_ITEM_USERS
    results = []
    for attribute, (name, genre) in enumerate(dataset.graph.names):
        if name != relation:
            continue
        in_genre = dataset.graph.links[:, [attribute]].toarray().ravel() > 0
        fractions = np.bincount(pairs.users, in_genre[pairs.rows]) / history_lengths
        users = np.flatnonzero((history_lengths > MIN_HISTORY_LENGTH) & (fractions < MAX_GENRE_FRACTION))
        if not len(users) or np.count_nonzero(in_genre & is_known) < MIN_GENRE_ITEMS:
            continue
        before, after = dataset.user_events.select_users(users), []
        for history in map(before.get_user_events, range(len(users))):
            unseen_rows = np.setdiff1d(np.flatnonzero(in_genre & is_known), history.items)
            views = Events.create_visits(generator.permutation(unseen_rows)[:VIEW_COUNT])
            times = now + VIEW_INTERVAL_SECONDS * np.arange(len(views.items))
            after.append(Events.concatenate([history, views._replace(times=times.astype(np.float64))]))
        counts = [
            in_genre[recommender.recommend_rows(events, K).items].sum(axis=1)
            for events in (before, EventBatch.from_users(after))
        ]
        results.append(counts)
        print(f"{genre:14}{len(users):5} users: {counts[0].mean():.1f} before, {counts[1].mean():.1f} after")
    before_mean, after_mean = np.hstack(results).mean(axis=1)
    print(
        f"{'all':14}{np.hstack(results).shape[1]:5} cases: {before_mean:.1f} before, {after_mean:.1f} after"
    )
