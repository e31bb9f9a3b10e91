"""Training the candidate of a run, and the earlier stages of it that held-out events can measure."""

from dataclasses import replace
from typing import Any, NamedTuple

from kgserve.index.version import Version
from kgserve.trainer.evaluation.metrics import summarize_metrics
from kgserve.trainer.evaluation.validation import Measurement, measure_versions
from kgserve.trainer.training.fitting import FitResult, Fitter
from kgserve.trainer.training.plan import TrainingPlan


class Candidate(NamedTuple):
    final: FitResult  # trained on all events
    before_test: Version  # trained on all that the live version was, and not on the test split
    validation: Measurement | None  # of "model" before its refit, and of "popularity"


def train_candidate(fitter: Fitter, plan: TrainingPlan) -> Candidate:
    data, split, test_split = fitter.data, plan.validation_split, plan.test_split
    old_mask, validation = data.pairs.sequences <= plan.watermark, None
    if split:
        epoch_fraction = 1 - float(old_mask.mean()) if plan.initial_weights else 1
        fitted, trained_mask = fitter.fit(split, plan.initial_weights, epoch_fraction), split.train_mask
        fitter.progress("Validating", 0)
        validation = measure_versions(data, split, {"model": fitted.version, "popularity": None}, fitter.seed)
    else:
        assert plan.live
        assert plan.initial_weights
        blend = plan.live.manifest.lists["personal"].weights if plan.config.paths else {}
        fitted, trained_mask = FitResult(plan.live, plan.initial_weights, blend), old_mask

    before_refit = fitted.version
    # The live version had its refit. A candidate that lacks some of the same events needs one as well.
    if test_split and (not split or (old_mask & ~trained_mask).any()):
        test_fitter = replace(fitter, data=data.filter_events(test_split.train_mask[data.pair_of_event]))
        fitted = test_fitter.fine_tune(fitted, 1 - trained_mask[test_split.train_mask].mean())
        trained_mask = test_split.train_mask
    final = fitter.fine_tune(fitted, 1 - trained_mask.mean())
    if split:
        fitter.check_refit(before_refit, final.version, split)
    return Candidate(final, fitted.version, validation)


def summarize_validation(candidate: Candidate, plan: TrainingPlan) -> dict[str, Any]:
    """Return the manifest's validation metrics. A version that keeps the live blend keeps these too."""
    if validation := candidate.validation:
        return {
            "validation": {name: summarize_metrics(values) for name, values in validation.metrics.items()},
            "validation_events": validation.describe_events("held-out events"),
        }
    assert plan.live
    metrics = plan.live.manifest.metrics
    return {
        "validation": metrics["validation"],
        "validation_events": "the held-out events of the earlier version whose blend it keeps",
    }
