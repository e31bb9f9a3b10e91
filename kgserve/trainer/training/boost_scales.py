"""The scale of a boost in each kind of list whose scores were not fitted as log-odds."""

import numpy as np

from kgserve.index.components import uses_order
from kgserve.index.events import EventBatch
from kgserve.index.requests import RankingRequest, Source
from kgserve.index.version import Version
from kgserve.trainer.data.dataset import Dataset
from kgserve.trainer.evaluation.ranking import DatasetRecommender

SAMPLE_USERS, SAMPLE_DEPTH = 100, 200
SOURCES: tuple[Source, ...] = ("personal", "similar", "together")


def calibrate_boost_scales(version: Version, data: Dataset, events: EventBatch) -> Version:
    """Set `log_odds_scale` on the assumption that odds are inversely proportional to rank (Zipf's law).

    A factor f then moves an item from rank r to about r / f, whatever the scale of the blend's weights.
    `events` are the non-empty histories of some users.
    """
    recommender, profiles = DatasetRecommender(version, data).recommender, dict(version.manifest.lists)
    events = events.replace_items(data.row_keys[events.events.items])
    histories = [events.get_user_events(user) for user in range(min(events.user_count, SAMPLE_USERS))]
    for source in SOURCES:
        if uses_order(profiles[source]):
            continue
        requests = [
            RankingRequest(source, history, k=SAMPLE_DEPTH)
            if source == "personal"
            else RankingRequest(source, seed_items=history.items[-1:].tolist(), k=SAMPLE_DEPTH)
            for history in histories
        ]
        slopes = [
            (result.scores[0] - result.scores[-1]) / np.log(len(result.scores))
            for result in recommender.recommend_items(requests)
            if result.source == source and len(result.scores) and result.scores[0] > result.scores[-1]
        ]
        if slopes:
            profiles[source] = profiles[source].model_copy(
                update={"log_odds_scale": float(np.median(slopes))}
            )
    return version.replace_manifest(lists=profiles)
