"""Fitting the blend for events without an order, by coordinate ascent on a rank metric."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kgserve.index.components import COMPONENTS
from kgserve.index.components.base import WeightSearch
from kgserve.index.requests import BatchResult
from kgserve.index.version import Version
from kgserve.trainer.data.dataset import Dataset
from kgserve.trainer.data.splits import Holdout
from kgserve.trainer.evaluation.metrics import Estimate, K, Values, mark_hits
from kgserve.trainer.evaluation.ranking import DatasetRecommender
from kgserve.trainer.training.assembly import set_component_weights

ComponentWeights = dict[str, float]

CANDIDATE_COUNT = 100
MAX_TARGETS = 30_000
SCALE_SAMPLE_USERS = 250
DOMINANT_WEIGHT = 1e6
STEP_FACTORS = 2.0 ** np.linspace(-3, 3, 13)
PASS_COUNT = 2


def get_weight_searches(*, ordered: bool = False) -> dict[str, WeightSearch]:
    """Return the components to fit. Those that follow the order of events are included only if `ordered`."""
    return {
        name: component.weight_search
        for name, component in COMPONENTS.items()
        if component.weight_search and (ordered or not component.weight_search.needs_order)
    }


def average_by_likelihood(
    values: NDArray[np.float64], objectives: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the geometric mean of `values`, each weighted by the likelihood that it is the best.

    `objectives` is [values, users]. With many users the result is the best value; with few, it is the
    centre of the good ones.
    """
    deficits = objectives[objectives.sum(axis=1).argmax()] - objectives
    errors = np.maximum(deficits.std(axis=1) / objectives.shape[1] ** 0.5, 1e-9)
    likelihoods = np.exp(-0.5 * (deficits.mean(axis=1) / errors) ** 2)
    return np.asarray(np.exp(likelihoods @ np.log(values) / likelihoods.sum()))


def compute_initial_weights(version: Version, data: Dataset, holdout: Holdout) -> ComponentWeights:
    """Return each component's declared weight, divided by its typical top score where it asks for that."""
    weights = {}
    sample = holdout.input_events.select_users(np.arange(min(len(holdout.users), SCALE_SAMPLE_USERS)))
    for name, search in get_weight_searches().items():
        weights[name] = search.initial
        if not search.is_normalized:
            recommender = DatasetRecommender(set_component_weights(version, {name: DOMINANT_WEIGHT}), data)
            result = recommender.recommend_rows(sample, 1, exclude_history=True)
            top_scores = result.component_scores[name] / DOMINANT_WEIGHT
            weights[name] /= float(np.median(top_scores[top_scores > 0]) if top_scores.any() else 1)
    return weights


def fit_blend(version: Version, data: Dataset, holdout: Holdout) -> ComponentWeights:
    initial = compute_initial_weights(version, data, holdout)
    recommender = DatasetRecommender(set_component_weights(version, initial), data)
    objective = _RankObjective(
        recommender.recommend_for_validation(holdout, CANDIDATE_COUNT), initial, holdout.targets
    )
    if not objective.target_count:
        return initial
    initial_values, searches = np.array(list(initial.values())), get_weight_searches().values()
    minima, maxima = np.array([(search.minimum, search.maximum) for search in searches]).T / initial_values

    # The first direction scales all weights together, which is equivalent to changing that of `cf`.
    factors, axes = np.ones(len(initial)), np.eye(len(initial))
    for direction in [np.ones(len(initial)), *np.tile(axes, (PASS_COUNT, 1))]:
        trials = np.clip(factors * STEP_FACTORS[:, None] ** direction, minima, maxima)
        factors = average_by_likelihood(trials, np.array([objective.evaluate(trial) for trial in trials]))
    # Multiplicative steps never reach zero or a negative weight. Take one where it is significantly better.
    for axis in axes:
        for multiplier in (0, -1, -4):
            trial = np.clip(
                factors + (multiplier - 1) * axis * np.where(factors, abs(factors), 1), minima, maxima
            )
            if Estimate.from_values(objective.evaluate(trial) - objective.evaluate(factors)).interval[0] > 0:
                factors = trial
    return dict(zip(initial, (factors * initial_values).tolist(), strict=True))


class _RankObjective:
    """A smooth mix of recall and NDCG at K. It fades beyond K, which makes it less noisy than either."""

    def __init__(self, result: BatchResult, fitted_names: ComponentWeights, targets: Any) -> None:
        fitted_scores = [result.component_scores[name] for name in fitted_names]
        fixed_scores = np.where(result.items < 0, -np.inf, result.scores - sum(fitted_scores))
        scores = np.stack([fixed_scores, *fitted_scores])
        self._users, ranks = (
            indices[:MAX_TARGETS] for indices in np.nonzero(mark_hits(result.items, targets))
        )
        self._margins = scores[:, self._users] - scores[:, self._users, ranks, None]
        self._target_weights = 1 / np.diff(targets.indptr)[self._users]
        self._user_count, self.target_count = len(result.items), len(self._users)
        all_ranks = np.arange(CANDIDATE_COUNT + 1)
        self._gains = (1 + 2 / np.log2(all_ranks + 2)) / (1 + (all_ranks / K) ** 4)

    def evaluate(self, factors: NDArray[np.float64]) -> Values:
        """Return each user's objective when the fitted components' scores are multiplied by `factors`."""
        margins = self._margins[0] + np.tensordot(factors.astype(np.float32), self._margins[1:], 1)
        gains = self._gains[np.count_nonzero(margins > 0, axis=1)]
        return np.asarray(
            np.bincount(self._users, self._target_weights * gains, self._user_count), np.float64
        )
