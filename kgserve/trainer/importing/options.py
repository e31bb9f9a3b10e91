"""The options that change how a source is read."""

import math
import zoneinfo
from dataclasses import dataclass, field
from typing import Literal

from kgserve.store.errors import UserError

DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal["point", "comma"]


@dataclass(frozen=True)
class ImportOptions:
    """The flags of `trainer import`, whose --help describes each. Invalid values raise UserError."""

    # role or treatment -> column names; "" means that no column has the role
    columns: dict[str, list[str]] = field(default_factory=dict)
    event_type: str | None = None
    event_type_mapping: dict[str, str] = field(default_factory=dict)  # cell -> event type or "skip"
    no_header: bool = False
    format_name: str | None = None  # None: the export format is detected
    timezone: str | None = None
    dates: DateOrder | None = None
    decimal: DecimalMark | None = None
    rating_threshold: float | None = None
    unrated: tuple[float, ...] | None = None  # the ratings that mean "not rated"; None: inferred
    whole_ids: bool = False
    null: str | None = None  # "" also turns off the detection of placeholder ids
    encoding: str | None = None
    sheet: str | None = None
    reband: bool = False
    skip_bad_rows: bool = False

    def __post_init__(self) -> None:
        if self.timezone and self.timezone not in zoneinfo.available_timezones():
            raise UserError(
                f"--timezone {self.timezone} is not known. Give a name such as Europe/London or UTC."
            )
        if self.rating_threshold is not None and not math.isfinite(self.rating_threshold):
            raise UserError("--rating-threshold must be a number.")
        try:
            "text".encode(self.encoding or "utf-8")
        except LookupError:
            raise UserError(
                f"--encoding {self.encoding} is not known. Give a name such as utf-16 or cp1252."
            ) from None


def parse_event_type_flags(flags: list[str]) -> dict[str, str]:
    """Parse each `--map-event-type NAME=TYPE`."""
    mapping = {}
    for flag in flags:
        name, _, event_type = (part.strip() for part in flag.rpartition("="))
        if not name or not event_type:
            raise UserError(f'--map-event-type {flag} must be NAME=TYPE, such as "Product Added=cart".')
        mapping[name] = event_type
    return mapping


def parse_unrated_flag(flag: str) -> tuple[float, ...]:
    """Parse `--unrated 0,-1` or `--unrated none`."""
    try:
        return () if flag.lower() == "none" else tuple(map(float, flag.split(",")))
    except ValueError:
        raise UserError(f"--unrated {flag} must be numbers separated by commas, or none.") from None
