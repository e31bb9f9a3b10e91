"""Tests of arm assignment, and seeded simulations of the significance test."""

from collections import Counter

import numpy as np
import pytest
from scipy.stats import binomtest

from kgserve.store.online.experiments import SOURCES, Experiment, ExperimentArm
from kgserve.store.online.intervals import Sample


def build_experiment(name, *weights):
    arms = [ExperimentArm(str(index), "live", weight) for index, weight in enumerate(weights)]
    return Experiment(name, arms, SOURCES, 0)


def sample_clicks(rng, user_count, lift=0.0):
    """Draw log-normal list counts and beta-distributed click probabilities, one of each per user."""
    lists = np.ceil(rng.lognormal(1.5, 1, user_count)).astype(np.int64)
    return Sample(rng.binomial(lists, np.minimum(rng.beta(0.8, 7.2, user_count) * (1 + lift), 1)), lists)


def sample_purchases(rng, user_count, lift=0.0):
    return Sample(rng.binomial(1, 0.1 * (1 + lift), user_count), np.ones(user_count, np.int64))


def simulate_verdicts(draw_sample, run_count, user_count, control_user_count, lift=0.0):
    rng = np.random.default_rng(0)
    verdict_counts = Counter(
        draw_sample(rng, user_count, lift).compare_with_control(draw_sample(rng, control_user_count)).verdict
        for _ in range(run_count)
    )
    return {verdict: verdict_counts[verdict] / run_count for verdict in ("better", "worse", "undecided")}


@pytest.mark.parametrize("pattern", ["{}", "customer-{:05}@example.com"])
def test_assignment_matches_arm_weights_within_one_percentage_point(pattern):
    experiment = build_experiment("home", 90, 10)
    arms = Counter(experiment.assign_arm(pattern.format(n)).name for n in range(10_000))
    assert abs(arms["1"] - 1_000) <= 100


def test_assignments_are_independent_across_experiment_names():
    first, second = build_experiment("a", 1, 1), build_experiment("b", 1, 1)
    same_arm_count = sum(first.assign_arm(str(n)) == second.assign_arm(str(n)) for n in range(10_000))
    assert abs(same_arm_count - 5_000) < 200


@pytest.mark.parametrize("draw_sample", [sample_clicks, sample_purchases])
def test_20_percent_lift_is_detected_with_95_percent_power(draw_sample):
    frequencies = simulate_verdicts(draw_sample, 200, 8_000, 8_000, lift=0.2)
    assert frequencies["better"] > 0.95
    assert frequencies["worse"] == 0


@pytest.mark.parametrize("draw_sample", [sample_clicks, sample_purchases])
@pytest.mark.parametrize("user_count", [(1_000, 1_000), (300, 2_700)])
def test_false_positive_rate_is_5_percent_for_identical_arms(draw_sample, user_count):
    assert 0.935 < simulate_verdicts(draw_sample, 2_000, *user_count)["undecided"] < 0.965


def test_bonferroni_correction_bounds_familywise_error_rate():
    rng, false_positive_count = np.random.default_rng(0), 0
    for _ in range(1_000):
        control, *treatments = (sample_purchases(rng, 1_000) for _ in range(5))
        false_positive_count += any(
            treatment.compare_with_control(control, comparison_count=4).verdict != "undecided"
            for treatment in treatments
        )
    assert false_positive_count < 65


@pytest.mark.parametrize(("buyer_count", "user_count"), [(0, 10), (3, 10), (81, 263), (50, 50)])
def test_conversion_interval_matches_scipy_wilson_interval(buyer_count, user_count):
    sample = Sample((np.arange(user_count) < buyer_count).astype(np.int64), np.ones(user_count, np.int64))
    assert sample.estimate_rate().interval == pytest.approx(
        binomtest(buyer_count, user_count).proportion_ci(method="wilson")
    )


def test_single_high_volume_user_does_not_change_verdict():
    control = Sample(np.array([1, 0] * 50), np.full(100, 5))
    sample_with_bot = Sample(np.append(control.successes, 5_000), np.append(control.trials, 5_000))
    assert sample_with_bot.compare_with_control(control).verdict == "undecided"
