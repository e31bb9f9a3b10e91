"""Fitting the blend as a conditional logit model, on a replay of the validation period.

The softmax of the scores predicts which candidate a user chooses next, so a score is a log-odds up to an
offset for each user.
"""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from kgserve.index.arrays import Floats, Ints, Mask
from kgserve.index.version import Version
from kgserve.trainer.data.dataset import Dataset
from kgserve.trainer.data.splits import ReplayPeriod
from kgserve.trainer.evaluation.replay import Replay
from kgserve.trainer.training.assembly import FORMULA_WEIGHTS, set_component_weights
from kgserve.trainer.training.blend import ComponentWeights, get_weight_searches

MAX_CASES, MAX_STEPS, CANDIDATE_COUNT = 6000, 120, 200
INITIAL_SCALE = 0.4
"""Multiplies the weights of an unordered blend, whose scores are too confident about the next event."""
MIN_FORMULA_WEIGHT = 0.02
"""The terms of the papers' formula stay in every score."""
PRIOR_PRECISION = 4
"""The penalty on a weight's change, in standard deviations of its component. It matters with few cases."""
USER_WEIGHT_POWER = 0.5
"""A case is weighted by its user's case count to minus this power, so that no user dominates."""


def fit_log_odds(
    version: Version,
    data: Dataset,
    period: ReplayPeriod,
    unordered_weights: ComponentWeights,
    seed: int,
    excluded: Collection[str] = (),
) -> ComponentWeights:
    """Return the weight of each component not in `excluded`, starting from `unordered_weights` and the
    declared ones.
    """
    searches = get_weight_searches(ordered=True)
    initial = {name: search.initial for name, search in searches.items()}
    initial |= {
        name: INITIAL_SCALE * weight for name, weight in (FORMULA_WEIGHTS | unordered_weights).items()
    }
    initial = {name: weight for name, weight in initial.items() if name not in excluded}
    bounds = {name: (search.minimum, search.maximum) for name, search in searches.items()}
    bounds |= dict.fromkeys(FORMULA_WEIGHTS, (MIN_FORMULA_WEIGHT, np.inf))

    replay = Replay(data, period, MAX_CASES, seed)
    if not len(replay.cases):
        return initial
    version = set_component_weights(version, dict.fromkeys(excluded, 0.0) | initial)
    [result] = replay.recommend_rows([version], CANDIDATE_COUNT, MAX_STEPS)
    # The candidates are independent of the target, so the cases where they include it give unbiased weights.
    cases, targets = np.nonzero((result.items == replay.target_rows[:, None]) & ~result.is_fallback[:, None])
    if not len(cases):
        return initial
    features = np.stack(
        [result.component_scores[name][cases] / np.float32(weight) for name, weight in initial.items()]
    )
    _, users, case_counts = np.unique(data.event_users[replay.cases], return_inverse=True, return_counts=True)
    weights = fit_conditional_logit(
        features,
        result.items[cases] >= 0,
        targets,
        np.asarray(case_counts[users[cases]] ** -USER_WEIGHT_POWER, np.float64),
        np.array(list(initial.values())),
        np.array([bounds[name] for name in initial]),
    )
    return dict(zip(initial, weights.tolist(), strict=True))


def fit_conditional_logit(
    features: Floats,
    is_candidate: Mask,
    targets: Ints,
    case_weights: NDArray[np.float64],
    prior: NDArray[np.float64],
    bounds: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Minimise the softmax cross-entropy of `targets` over [components, cases, candidates] `features`."""
    centred = (features - features.mean(axis=2, where=is_candidate, keepdims=True)) * is_candidate
    scales = np.maximum(centred.std(axis=(1, 2)), 1e-6)
    matrix, offsets = (
        (centred / scales[:, None, None]).reshape(len(prior), -1),
        np.where(is_candidate, 0, -np.inf),
    )
    cases, scaled_prior = np.arange(len(targets)), prior * scales

    def compute_loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        logits = (weights.astype(np.float32) @ matrix).reshape(is_candidate.shape) + offsets
        logits -= logits.max(axis=1, keepdims=True)
        residuals = np.exp(logits)
        totals = residuals.sum(axis=1)
        residuals /= totals[:, None]
        residuals[cases, targets] -= 1
        change = weights - scaled_prior
        loss = (
            case_weights @ (np.log(totals) - logits[cases, targets]) + PRIOR_PRECISION / 2 * change @ change
        )
        gradient = (
            matrix @ (residuals * case_weights[:, None]).astype(np.float32).ravel() + PRIOR_PRECISION * change
        )
        return loss / case_weights.sum(), gradient / case_weights.sum()

    result = minimize(
        compute_loss, scaled_prior, jac=True, bounds=bounds * scales[:, None], options={"ftol": 1e-7}
    )
    return np.asarray(result.x / scales, np.float64)
