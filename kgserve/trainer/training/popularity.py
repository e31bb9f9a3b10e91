"""Choosing the half-life of popularity: hours on a news site, months in a library."""

import numpy as np

from kgserve.index.manifest import Formula
from kgserve.index.realtime.counts import HALF_LIFE_DAYS
from kgserve.trainer.data.dataset import Dataset
from kgserve.trainer.data.splits import ReplayPeriod
from kgserve.trainer.evaluation.metrics import Estimate, K
from kgserve.trainer.evaluation.replay import Replay

MAX_CASES, MAX_STEPS = 4000, 40


def choose_half_life(data: Dataset, period: ReplayPeriod, seed: int) -> str:
    """Return the half-life whose top K has the most next events, if it significantly beats the default."""
    replay, default = Replay(data, period, MAX_CASES, seed), Formula().popularity_half_life
    hits: dict[str, list[bool]] = {half_life: [] for half_life in HALF_LIFE_DAYS}
    for step in replay.iterate_steps(MAX_STEPS):
        view = data.view_activity(replay.get_event_state(data.catalogue).activity)
        for half_life, values in hits.items():
            top_rows = np.argsort(-view.get_popularity_counts(half_life), kind="stable")[:K]
            values.extend(np.isin(replay.target_rows[len(values) :][: len(step.user_keys)], top_rows))
    best = max(hits, key=lambda half_life: sum(hits[half_life]))
    gains = np.array(hits[best], float) - hits[default]
    return best if len(gains) and Estimate.from_values(gains).interval[0] > 0 else default
