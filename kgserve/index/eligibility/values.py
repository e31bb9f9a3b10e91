"""The syntax of a filter's value: category paths, numbers, dates, relative times and ranges."""

import math
import re
from datetime import UTC, datetime
from typing import NamedTuple

from kgserve.index.text import normalize_text

PATH_SEPARATOR = ">"
NUMBER_PATTERN = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
DATE_PATTERN = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
RELATIVE_TIME_PATTERN = re.compile(r"([-+]?[0-9]{1,12}(?:\.[0-9]+)?)([smhdw])")
UNIT_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}
BOOLEAN_VALUES = {"true": 1.0, "false": 0.0}


class Interval(NamedTuple):
    """A closed interval of numbers, or of times in seconds since 1970."""

    low: float
    high: float
    is_time: bool = False


def normalize_value(value: str) -> str:
    """Remove differences in letter case, Unicode form and the whitespace around each level of a path."""
    normalized = normalize_text(value)
    if PATH_SEPARATOR not in normalized:
        return normalized.strip()
    return PATH_SEPARATOR.join(map(str.strip, normalized.split(PATH_SEPARATOR)))


def get_path_root(normalized_value: str) -> str:
    return normalized_value.partition(PATH_SEPARATOR)[0]


def is_within_path(normalized_value: str, normalized_path: str) -> bool:
    """Return whether the value is the path or one of its descendants."""
    return (normalized_value + PATH_SEPARATOR).startswith(normalized_path + PATH_SEPARATOR)


def parse_date(text: str) -> float:
    """Convert an ISO 8601 date or time, UTC by default, to seconds since 1970. Other text gives NaN."""
    if not DATE_PATTERN.match(text):
        return math.nan
    try:
        time = datetime.fromisoformat(text.upper())
    except ValueError:
        return math.nan
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def parse_interval(normalized_value: str, now: float) -> Interval | None:
    """Return the interval of a range, a number, a date or a boolean, or None for other text."""
    if normalized_value in BOOLEAN_VALUES:
        return Interval(BOOLEAN_VALUES[normalized_value], BOOLEAN_VALUES[normalized_value])
    low_text, separator, high_text = normalized_value.partition("..")
    if not separator:
        return _parse_bound(low_text, None)
    unbounded = Interval(-math.inf, math.inf)
    low, high = (_parse_bound(text.strip(), now) if text else unbounded for text in (low_text, high_text))
    return Interval(low.low, high.high, low.is_time or high.is_time) if low and high else None


def _parse_bound(text: str, now: float | None) -> Interval | None:
    """A date covers its whole day. Without `now`, a relative time is only text, as the size `2m` is."""
    if NUMBER_PATTERN.fullmatch(text):
        return Interval(float(text), float(text))
    if now is not None and (match := RELATIVE_TIME_PATTERN.fullmatch("0s" if text == "now" else text)):
        # With whole seconds, the requests of one second share their eligible items and cache entries.
        time = math.floor(now) + float(match[1]) * UNIT_SECONDS[match[2]]
        return Interval(time, time, is_time=True)
    if math.isnan(time := parse_date(text)):
        return None
    end = math.nextafter(time + UNIT_SECONDS["d"], -math.inf) if DATE_PATTERN.fullmatch(text) else time
    return Interval(time, end, is_time=True)
