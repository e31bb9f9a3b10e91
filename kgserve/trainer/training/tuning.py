"""Hyperparameter search with Optuna, on the validation split."""

import time
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution

from kgserve.store.errors import UserError
from kgserve.trainer.data.dataset import Dataset
from kgserve.trainer.data.splits import split_for_validation
from kgserve.trainer.evaluation.metrics import Estimate, Values
from kgserve.trainer.models.config import ModelConfig
from kgserve.trainer.models.registry import make_config
from kgserve.trainer.training.embedding_trainer import ProgressCallback
from kgserve.trainer.training.fitting import Fitter
from kgserve.trainer.training.job import TrainingDivergedError
from kgserve.trainer.training.runner import JobRunner

SEARCH_SPACE: dict[str, BaseDistribution] = {
    "neighbour_count": IntDistribution(25, 400, log=True),
    "learning_rate": FloatDistribution(0.002, 0.06, log=True),
    "temperature": FloatDistribution(0.06, 0.4, log=True),
    "history_dropout": FloatDistribution(0.1, 0.7),
    "input_target_weight": FloatDistribution(0, 1),
    "l2": FloatDistribution(0, 3),
    "layer_gain": FloatDistribution(0.7, 4, log=True),
    "embedding_dim": IntDistribution(32, 320, step=32),
    "epochs": IntDistribution(5, 80, log=True),
}


class TrialResult(NamedTuple):
    settings: dict[str, Any]
    ndcg: Values  # per validation user


def tune_settings(
    data: Dataset,
    explicit_settings: dict[str, Any],
    saved_settings: dict[str, Any],
    seed: int,
    runner: JobRunner,
    budget_seconds: float,
    progress: ProgressCallback,
) -> dict[str, Any]:
    """Search the settings that are not in `explicit_settings`, and return those to save with their NDCG.

    The defaults and an earlier search's `saved_settings` are always evaluated in full, whatever the budget.
    """
    config = make_config(explicit_settings).with_default_dimensions(len(data.pairs.rows), data.shape[1])
    if config.recipe != "tuned":
        raise UserError(
            f"recipe={config.recipe} cannot be tuned. Use recipe=tuned, or change values with --set."
        )
    space = _get_search_space(config, explicit_settings)
    split = split_for_validation(data, np.ones(len(data.pairs.rows), bool), seed)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(
        direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=5)
    )
    start_time = time.monotonic()

    def run_trial(fixed_settings: dict[str, Any] | None = None) -> TrialResult:
        """Evaluate `fixed_settings`; or else a sample, which raises TimeoutError when the budget is spent."""

        def report_progress(stage: str, fraction: float) -> None:
            spent_fraction = (time.monotonic() - start_time) / budget_seconds
            if spent_fraction > 1 and fixed_settings is None:
                raise TimeoutError
            progress("Tuning", min(spent_fraction, 1))

        if fixed_settings is not None:
            study.enqueue_trial({name: fixed_settings.get(name, getattr(config, name)) for name in space})
        trial = study.ask(space)
        fitter = Fitter(data, make_config(explicit_settings | trial.params), seed, runner, report_progress)
        try:
            ndcg = fitter.validate_version(fitter.fit(split).version, split)["ndcg"]
        except TrainingDivergedError:
            if fixed_settings == {}:
                raise
            ndcg = np.zeros(len(split.holdout.users))
        study.tell(trial, float(ndcg.mean()))
        return TrialResult(trial.params if fixed_settings is None else fixed_settings, ndcg)

    trials = [default := run_trial({})]
    saved = default
    if saved_settings:
        trials.append(saved := run_trial(saved_settings))
    with suppress(TimeoutError):
        while space:
            trials.append(run_trial())
    best = max(trials, key=lambda trial: trial.ndcg.mean())
    # This search says nothing about a saved setting that the user held fixed.
    unsearched = {name: value for name, value in saved_settings.items() if name not in space}
    return {
        "trials": len(trials),
        "default_ndcg": float(default.ndcg.mean()),
        "saved_ndcg": float(saved.ndcg.mean()) if saved_settings else None,
        "best_ndcg": float(best.ndcg.mean()),
        "settings": unsearched | select_trial(default, saved, best).settings,
    }


def select_trial(default: TrialResult, saved: TrialResult, best: TrialResult) -> TrialResult:
    """Return the trial whose settings to save.

    The best of many trials leads partly by chance. It replaces `saved`, and is preferred to `default`,
    only if its lead exceeds one standard error.
    """

    def is_beaten(trial: TrialResult) -> bool:
        difference = Estimate.from_values(best.ndcg - trial.ndcg)
        return difference.mean > difference.error

    return next((trial for trial in (saved, default) if not is_beaten(trial)), best)


def _get_search_space(config: ModelConfig, explicit_settings: dict[str, Any]) -> dict[str, BaseDistribution]:
    names = type(config).model_fields.keys() - explicit_settings.keys()
    if not config.paths:
        names.discard("neighbour_count")
    return {name: distribution for name, distribution in SEARCH_SPACE.items() if name in names}
