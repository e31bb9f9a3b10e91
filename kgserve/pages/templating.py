"""The Jinja environment, with autoescaping, chart geometry and formatting filters."""

from datetime import UTC, datetime
from functools import cache

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from kgserve.pages import charts

MISSING_VALUE = "—"
MAX_PERCENT_DECIMALS = 4
DURATION_UNITS = ((86_400, "day"), (3_600, "hour"), (60, "minute"), (1, "second"))


@cache
def get_template_environment(package: str) -> Environment:
    """Return the environment that loads the templates of `package`, then those of `kgserve.pages`."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("kgserve.pages")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"geometry": charts, "zip": zip}
    environment.filters |= {
        formatter.__name__: formatter
        for formatter in (format_number, format_compact, format_percent, format_duration, format_date)
    }
    return environment


def format_number(value: float | None, decimals: int = 0, sign: str = "-") -> str:
    return MISSING_VALUE if value is None else f"{value:{sign}z,.{decimals}f}".replace("-", "−")


def format_compact(value: float, decimals: int = 0) -> str:
    for size, suffix in (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if abs(value) >= size:
            return f"{value / size:g}{suffix}"
    return format_number(value, decimals)


def format_percent(fraction: float | None, decimals: int = 1, sign: str = "-") -> str:
    """Format with at least `decimals` places, and more if a value would be rounded to 0% or 100%."""
    if fraction is None:
        return MISSING_VALUE
    percent = 100 * fraction
    while decimals < MAX_PERCENT_DECIMALS and round(percent, decimals) in {0, 100} - {percent}:
        decimals += 1
    return format_number(percent, decimals, sign) + "%"


def format_duration(seconds: float) -> str:
    size, unit = next((unit for unit in DURATION_UNITS if seconds >= 2 * unit[0]), DURATION_UNITS[-1])
    count = max(int(seconds // size), 1)
    return f"{count:,} {unit}{'s' * (count != 1)}"


def format_date(seconds: float, date_format: str = "%-d %b %Y, %H:%M UTC") -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime(date_format)
