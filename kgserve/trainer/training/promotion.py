"""The promotion check: whether a new version may replace the live one.

New events decide if they can: they show a loss, or exclude a large one. Otherwise older events decide, and
since the live version was trained on those, the two sides are first put on equal terms.
"""

from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel

from kgserve.index.version import Version
from kgserve.store.comparisons import Comparison
from kgserve.store.errors import UserError
from kgserve.trainer.data.splits import split_for_validation
from kgserve.trainer.evaluation.comparison import build_comparison
from kgserve.trainer.evaluation.metrics import Estimate, K, count_users, summarize_metrics
from kgserve.trainer.evaluation.validation import Measurement, measure_versions
from kgserve.trainer.models.registry import make_config
from kgserve.trainer.training.candidate import Candidate
from kgserve.trainer.training.fitting import Fitter
from kgserve.trainer.training.plan import TrainingPlan, count_warm_starts

Z_95, Z_99 = 1.645, 2.326
"""The critical values of one-sided tests."""
TOLERANCE = 0.02
"""A loss of more than this fraction of the live version's NDCG fails the check if it is significant."""
LARGE_LOSS = 0.25
"""New events must exclude a loss of this fraction. On older events it fails even if it is not significant."""
MIN_LIVE_HITS = 30
"""With fewer users whose live list has a hit, the standard error is too unreliable to exclude a loss."""
CLEAR_GAIN = 0.1
"""A version clearly beats popularity if its NDCG is significantly more than this fraction higher."""
MIN_GAIN_FRACTION = 0.5
"""One that does not fails if its gain is significantly below this fraction of the live version's."""

Basis = Literal["new events", "validation"]


class PromotionDecision(BaseModel):
    """Stored and printed as `verdict`."""

    passed: bool
    forced: bool = False
    basis: Basis
    reason: str
    users: int
    figures: dict[str, dict[str, Any]]


class Evidence(NamedTuple):
    measurement: Measurement  # of "model", "popularity" and, if one is live, "live"
    basis: Basis
    events: str
    is_held_out: bool = True

    def describe_events(self) -> str:
        return self.measurement.describe_events(self.events)

    def compare_versions(self, name: str, live_name: str) -> Comparison:
        metrics = {name: self.measurement.metrics["model"], live_name: self.measurement.metrics["live"]}
        events = f"Measured by the promotion check, on {self.describe_events()}."
        return build_comparison(metrics, name, live_name, K, events)


def check_promotion(
    fitter: Fitter, plan: TrainingPlan, candidate: Candidate
) -> tuple[PromotionDecision, Evidence | None]:
    """Return the decision, and the last comparison with the live version that used held-out events."""
    if not (live := plan.live):
        assert candidate.validation
        evidence = Evidence(candidate.validation, "validation", "validation events")
        ndcg = {name: values["ndcg"].mean() for name, values in candidate.validation.metrics.items()}
        # The alternative is popularity itself, so the gain need not be significant.
        passed = bool(ndcg["model"] >= ndcg["popularity"])
        return _build_decision(
            passed, f"It {'beats' if passed else 'does not beat'} popularity", evidence
        ), None

    new_evidence = None
    if plan.test_split:
        versions = {"model": candidate.before_test, "popularity": None, "live": live}
        measurement = measure_versions(fitter.data, plan.test_split, versions, fitter.seed)
        new_evidence = Evidence(measurement, "new events", "new events")
        decision = decide_promotion(new_evidence, live.manifest.metrics)
        if not decision.passed or excludes_large_loss(measurement):
            return decision, new_evidence
    if not (old_evidence := _measure_on_older_events(fitter, plan, candidate, live) or new_evidence):
        raise UserError("Too few events remain to compare a warm start on. Train without --warm.")
    decision = decide_promotion(old_evidence, live.manifest.metrics)
    if old_evidence is not new_evidence:
        decision.reason += " Too few events are new to decide on them."
    return decision, old_evidence if old_evidence.is_held_out else new_evidence


def decide_promotion(evidence: Evidence, live_metrics: dict[str, Any]) -> PromotionDecision:
    """Fail a version that is worse than the live one, or that has lost its gain over popularity."""
    ndcg = {name: values["ndcg"] for name, values in evidence.measurement.metrics.items()}
    gain, change = (Estimate.from_values(ndcg["model"] - ndcg[name]) for name in ("popularity", "live"))
    validated = live_metrics.get("validation")
    expected_gain = validated["model"]["ndcg"] - validated["popularity"]["ndcg"] if validated else 0
    # On events that both were trained on, only a large difference means more than how much each memorised.
    if evidence.is_held_out:
        # On corrupt events every model is equally poor, so only the comparison with popularity detects them.
        margin = Z_95 * gain.error
        beats_popularity = gain.mean - margin > CLEAR_GAIN * ndcg["popularity"].mean()
        if not beats_popularity and gain.mean + margin < MIN_GAIN_FRACTION * expected_gain:
            return _build_decision(False, "It does not clearly beat popularity", evidence)
        if change.mean + Z_95 * change.error < -TOLERANCE * ndcg["live"].mean():
            return _build_decision(False, "It is clearly worse than the live version", evidence)
    if evidence.basis == "validation" and change.mean < -LARGE_LOSS * ndcg["live"].mean():
        return _build_decision(False, f"It is over {LARGE_LOSS:.0%} worse than the live version", evidence)
    return _build_decision(True, "It is not clearly worse than the live version", evidence)


def excludes_large_loss(measurement: Measurement) -> bool:
    model_ndcg, live_ndcg = (measurement.metrics[name]["ndcg"] for name in ("model", "live"))
    change = Estimate.from_values(model_ndcg - live_ndcg)
    lower_bound = change.mean - Z_99 * change.error
    return bool(np.count_nonzero(live_ndcg) >= MIN_LIVE_HITS and lower_bound > -LARGE_LOSS * live_ndcg.mean())


def _measure_on_older_events(
    fitter: Fitter, plan: TrainingPlan, candidate: Candidate, live: Version
) -> Evidence | None:
    """Compare two versions that were trained alike directly, and otherwise their settings."""
    data, seed, version = fitter.data, fitter.seed, candidate.final.version
    live_config = make_config(live.manifest.settings)
    is_trained_alike = (
        live_config == plan.config
        and live.manifest.lists["personal"].weights.keys()
        == version.manifest.lists["personal"].weights.keys()
        and (plan.initial_weights or not count_warm_starts(live))
    )
    if is_trained_alike:
        try:
            split = split_for_validation(data, data.pairs.sequences <= plan.watermark, seed)
        except UserError:  # most of the live version's events were deleted
            pass
        else:
            versions = {"model": version, "popularity": None, "live": live}
            measurement = measure_versions(data, split, versions, seed)
            return Evidence(measurement, "validation", "events that both were trained on", is_held_out=False)
    if not (plan.validation_split and candidate.validation):
        return None

    metrics = candidate.validation.metrics
    live_metrics = metrics["model"]
    if live_config != plan.config:
        reference = replace(
            fitter,
            data=plan.data,
            config=live_config,
            progress=lambda _, fraction: fitter.progress(
                "Training the live settings for comparison", fraction
            ),
            checkpoint_path=None,
        ).fit(plan.validation_split)
        versions = {"live": reference.version}
        live_metrics = measure_versions(data, plan.validation_split, versions, seed).metrics["live"]
    measurement = candidate.validation._replace(metrics=metrics | {"live": live_metrics})
    return Evidence(measurement, "validation", "validation events, with the live settings trained again")


def _build_decision(passed: bool, finding: str, evidence: Evidence) -> PromotionDecision:
    metrics = evidence.measurement.metrics
    means = ", ".join(f"{name} {values['ndcg'].mean():.4f}" for name, values in metrics.items())
    return PromotionDecision(
        passed=passed,
        basis=evidence.basis,
        reason=f"{finding} on {evidence.describe_events()} (NDCG@{K}: {means}).",
        users=count_users(metrics["model"]),
        figures={name: summarize_metrics(values) for name, values in metrics.items()},
    )
