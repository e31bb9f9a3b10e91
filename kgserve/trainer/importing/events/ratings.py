"""Decide what the values of a rating column mean: ratings, "not rated", or counts."""

from typing import NamedTuple

from kgserve.store.ratings import SCALE_MAXIMA, RatingCounts, RatingRule, choose_rating_rule
from kgserve.trainer.importing.report import FileReport

UNRATED_METADATA_KEY = "unrated_ratings"
MAX_COUNT_FOR_SINGLE_SENTINEL = 20  # among more ratings, a single -1 is more probably a mistake


class RatingInterpretation(NamedTuple):
    rule: RatingRule | None = None
    unrated_values: tuple[float, ...] = ()  # a row with one of these is a view


def are_counts(counts: RatingCounts) -> bool:
    """Return whether the values are counts: too large for any scale, or mostly small with a long tail."""
    if not counts or any(value < 0 or not value.is_integer() for value in counts):
        return False
    total_count = sum(counts.values())

    def count_values_above(limit: float) -> int:
        return sum(count for value, count in counts.items() if value > limit)

    if count_values_above(SCALE_MAXIMA[-1]) > max(1, total_count // 100):
        return True
    rule = choose_rating_rule(counts, None, None)
    if rule.maximum < 20:
        return False
    unrated_count = counts.get(0, 0)
    return 2 * count_values_above(rule.maximum / 5) < total_count - unrated_count


def interpret_ratings(
    counts: RatingCounts,
    previous: RatingInterpretation,
    threshold: float | None,
    unrated_values: tuple[float, ...] | None,
) -> RatingInterpretation:
    """`previous` is that of earlier files. `threshold` and `unrated_values` are the user's, or None."""
    if unrated_values is None:
        is_new_scale = previous.rule and any(
            not previous.rule.minimum <= value <= previous.rule.maximum for value in counts.keys() - {-1}
        )
        unrated_values = _infer_unrated_values(counts, previous.rule, threshold)
        if not is_new_scale:
            unrated_values = tuple(sorted({*unrated_values, *previous.unrated_values}))
    rated_counts = {value: count for value, count in counts.items() if value not in unrated_values}
    rule = choose_rating_rule(rated_counts, previous.rule, threshold) if rated_counts else previous.rule
    return RatingInterpretation(rule, unrated_values)


def _infer_unrated_values(
    counts: RatingCounts, previous_rule: RatingRule | None, threshold: float | None
) -> tuple[float, ...]:
    """Return which of -1 and 0 stand beside a positive scale, and not at its low end."""
    positive_values = [value for value in counts if value > 0]
    is_signed_scale = (
        min(counts) < -1
        or (previous_rule and previous_rule.minimum < 0)
        or (threshold is not None and threshold <= 0)
    )
    if is_signed_scale or max(positive_values, default=0) <= 2:
        return ()
    unrated_values = []
    if counts.get(-1, 0) > (sum(counts.values()) > MAX_COUNT_FOR_SINGLE_SENTINEL):
        unrated_values.append(-1.0)
    # A real rating of 0 is rarer than the next one. Scales of 20 and 100 start at 0.
    lowest_count = counts[min(positive_values)]
    if not unrated_values and max(positive_values) <= 10 and 2 * counts.get(0, 0) >= lowest_count:
        unrated_values.append(0.0)
    return tuple(unrated_values)


def describe_ratings(report: FileReport, ratings: RatingInterpretation, counts: RatingCounts) -> None:
    if ratings.rule:
        report.add_note(
            f"Ratings of {ratings.rule.threshold:g} and up, of {ratings.rule.maximum:g}, are likes and the "
            "rest are dislikes; --rating-threshold changes that."
        )
    if unrated_values := [f"{value:g}" for value in ratings.unrated_values if value in counts]:
        report.add_note(
            f'A rating of {" or ".join(unrated_values)} means "not rated", so its row is a view; '
            "--unrated none makes it a rating."
        )
