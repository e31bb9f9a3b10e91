"""Rating scales and thresholds: choosing them for a file, and applying a new threshold to stored ratings."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from sqlalchemy import Connection, func, select, update

from kgserve.store.database import Writer
from kgserve.store.event_types import add_type_codes, read_type_codes, resolve_event_type
from kgserve.store.identity import RATING_TYPES
from kgserve.store.metadata import find_metadata, write_metadata
from kgserve.store.online.event_counts import recount_events
from kgserve.store.sql import fetch_rows, match_any
from kgserve.store.tables import events

SCALE_MAXIMA = (1, 5, 10, 20, 100)
MIN_COUNT_FOR_OUTLIERS = 5  # in fewer ratings, no value can be told to be an outlier
# A scale need not hold this fraction of the ratings, or one rating if that is more.
HIGH_OUTLIER_FRACTION, NEGATIVE_OUTLIER_FRACTION = 0.1, 0.001

RatingCounts = Mapping[float, int]  # value -> number of ratings


class RatingRule(NamedTuple):
    minimum: float
    maximum: float
    threshold: float  # a rating at or above it is a like


def choose_rating_rule(
    counts: RatingCounts, previous: RatingRule | None, threshold: float | None
) -> RatingRule:
    """Return the rule for a file's ratings, given the rule of earlier imports and any explicit `threshold`.

    One night's file may not span its scale, so the previous scale holds unless several ratings exceed it.
    """
    if previous and threshold in (None, previous.threshold):
        outside_count = sum(
            n for value, n in counts.items() if not previous.minimum <= value <= previous.maximum
        )
        if outside_count <= _get_outlier_limit(counts.values(), HIGH_OUTLIER_FRACTION):
            return previous
    minimum, maximum = _infer_scale(counts)
    if threshold is None:
        maximum = min(maximum, SCALE_MAXIMA[-1])
        return RatingRule(minimum, maximum, 0.0 if minimum < 0 else maximum * 3 / 5)
    maximum = max(maximum, _round_up_to_scale(abs(threshold)))
    if maximum > SCALE_MAXIMA[-1]:
        maximum = max(maximum, *map(abs, counts))
    return RatingRule(-maximum if minimum < 0 or threshold <= 0 else 0, maximum, float(threshold))


def _infer_scale(counts: RatingCounts) -> tuple[float, float]:
    """Return the ends of the smallest usual scale that holds all the ratings but outliers."""
    has_outliers = sum(counts.values()) >= MIN_COUNT_FOR_OUTLIERS
    remaining_outliers = has_outliers * _get_outlier_limit(counts.values(), HIGH_OUTLIER_FRACTION)
    for value in sorted(counts, key=abs, reverse=True):
        remaining_outliers -= counts[value]
        if remaining_outliers < 0:
            break
    maximum = _round_up_to_scale(abs(value))
    negative_count = sum(count for value, count in counts.items() if value < 0)
    # With votes of -1 and 1, even one negative value is ordinary.
    limit = (has_outliers and maximum > 1) * _get_outlier_limit(counts.values(), NEGATIVE_OUTLIER_FRACTION)
    return -maximum if negative_count > limit else 0, maximum


def _get_outlier_limit(counts: Iterable[int], fraction: float) -> int:
    return max(1, int(sum(counts) * fraction))


def _round_up_to_scale(value: float) -> float:
    return next((maximum for maximum in SCALE_MAXIMA if maximum >= value), value)


def find_rating_rule(connection: Connection) -> RatingRule | None:
    """Return the rule of the last import that had ratings."""
    if not (scale := find_metadata(connection, "rating_scale")):
        return None
    minimum, maximum = scale
    return RatingRule(minimum, maximum, find_metadata(connection, "rating_threshold"))


def save_rating_rule(writer: Writer, rule: RatingRule) -> None:
    """Store `rule`. If only the threshold differs from that of the stored ratings, reclassify them."""
    connection = writer.connection
    previous = find_rating_rule(connection)
    write_metadata(connection, "rating_scale", rule[:2])
    write_metadata(connection, "rating_threshold", rule.threshold)
    if previous is None or previous.threshold == rule.threshold:
        return
    rating_codes = [code for name, code in read_type_codes(connection).items() if name in RATING_TYPES]
    is_rating = match_any(events.c.type, rating_codes), events.c.sequence <= writer.state.sequence
    value_counts = select(events.c.value, func.count()).where(*is_rating, events.c.value.is_not(None))
    counts = dict(fetch_rows(connection, value_counts.group_by(events.c.value)))
    if not counts or _infer_scale(counts)[1] != rule.maximum:
        return  # they are on another scale, to which the new threshold does not apply
    codes = add_type_codes(connection, RATING_TYPES)
    lower, upper = sorted((previous.threshold, rule.threshold))
    old_type, new_type = (
        resolve_event_type("rating", lower, rating_rule.threshold) for rating_rule in (previous, rule)
    )
    is_in_range = (events.c.value >= lower) & (events.c.value < upper)
    statement = update(events).where(*is_rating, is_in_range, events.c.type == codes[old_type])
    with recount_events(connection, is_in_range):
        changed_count = connection.execute(statement.values(type=codes[new_type])).rowcount
    if changed_count:
        writer.state.import_revision = writer.revision
        writer.mark_history_changed()
