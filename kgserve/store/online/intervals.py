"""Confidence intervals for rates and for differences between rates, clustered by user."""

from dataclasses import dataclass
from math import hypot, sqrt
from statistics import NormalDist
from typing import Literal

import numpy as np
from numpy.typing import NDArray

SIGNIFICANCE_LEVEL = 0.05
MIN_USERS_PER_ARM = 30  # with fewer users the variance estimate is unreliable, so no verdict is given


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class Difference(Estimate):
    """An arm's rate minus the control arm's rate."""

    lift: float | None  # the difference divided by the control arm's rate
    verdict: Literal["better", "worse", "undecided"]


@dataclass(frozen=True)
class Sample:
    """The number of successes and of trials for each user. Every user has at least one trial."""

    successes: NDArray[np.int64]
    trials: NDArray[np.int64]

    def estimate_rate(self, significance_level: float = SIGNIFICANCE_LEVEL) -> Estimate:
        """Return the pooled rate with its Wilson score interval at the effective sample size.

        Trials of one user are correlated, so the effective sample size is derived from the variance of a
        leave-one-user-out jackknife. This also limits the influence of a single bot.
        """
        user_count, trial_count = len(self.trials), int(self.trials.sum())
        rate, effective_size = int(self.successes.sum()) / trial_count, float(user_count)
        if user_count >= MIN_USERS_PER_ARM:
            jackknife_deviations = (
                (self.successes - rate * self.trials) / (trial_count - self.trials) * (1 - 1 / user_count)
            )
            if variance := float(np.square(jackknife_deviations).sum()):
                effective_size = min(rate * (1 - rate) / variance, trial_count)
        z = NormalDist().inv_cdf(1 - significance_level / 2)
        centre, scale = rate + z**2 / (2 * effective_size), 1 + z**2 / effective_size
        margin = z * sqrt(rate * (1 - rate) / effective_size + (z / (2 * effective_size)) ** 2)
        low, high = (centre - margin) / scale, (centre + margin) / scale
        return Estimate(rate, (min(max(low, 0), rate), max(min(high, 1), rate)))

    def compare_with_control(self, control: "Sample", comparison_count: int = 1) -> Difference:
        """Return the difference with Newcombe's interval, Bonferroni-corrected for `comparison_count`."""
        treatment, baseline = (
            sample.estimate_rate(SIGNIFICANCE_LEVEL / comparison_count) for sample in (self, control)
        )
        difference = treatment.value - baseline.value
        low = difference - hypot(
            treatment.value - treatment.interval[0], baseline.interval[1] - baseline.value
        )
        high = difference + hypot(
            treatment.interval[1] - treatment.value, baseline.value - baseline.interval[0]
        )
        has_min_users = min(len(self.trials), len(control.trials)) >= MIN_USERS_PER_ARM
        return Difference(
            difference,
            (low, high),
            difference / baseline.value if baseline.value else None,
            "better" if has_min_users and low > 0 else "worse" if has_min_users and high < 0 else "undecided",
        )
