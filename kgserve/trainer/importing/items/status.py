"""The status columns of an items file, which say whether an item is published."""

import polars as pl

from kgserve.trainer.importing.cells.numbers import parse_booleans
from kgserve.trainer.importing.columns import normalize_name

STATUS_COLUMNS = ("active", "isactive", "published", "enabled", "visible", "status")
# Yes-or-no columns in which yes means unpublished.
INVERSE_STATUS_COLUMNS = ("deleted", "archived", "discontinued", "disabled", "draft", "inactive")
PUBLISHED_VALUES = [
    "true",
    "t",
    "yes",
    "y",
    "1",
    "active",
    "published",
    "publish",
    "enabled",
    "live",
    "visible",
]
UNPUBLISHED_VALUES = ["false", "f", "no", "n", "0", "-1"]
# These may be one word of a longer status, such as "Pending review" or "auto-draft".
UNPUBLISHED_PATTERN = (
    r"\b(not|inactive|draft|archived?|disabled|discontinued|private|unlisted|unpublished|hidden|pending"
    r"|scheduled|future|deleted|trash(ed)?|offline|suspended|retired)\b"
)


def is_status_column(column: str) -> bool:
    return normalize_name(column) in STATUS_COLUMNS or _is_inverse_column(column)


def _is_inverse_column(column: str) -> bool:
    return normalize_name(column).removeprefix("is") in INVERSE_STATUS_COLUMNS


def parse_unpublished(column: str, cells: pl.Series) -> pl.Series:
    """Return True for an unpublished status, False for a published one, and null for any other cell."""
    status = cells.str.to_lowercase().str.replace_all("_", " ", literal=True).str.replace(r"\.0$", "")
    if _is_inverse_column(column):
        return parse_booleans(status.replace({"1": "yes", "0": "no"})) > 0
    is_unpublished = status.is_in(UNPUBLISHED_VALUES) | status.str.contains(UNPUBLISHED_PATTERN)
    return pl.select(
        pl.when(is_unpublished).then(True).when(status.is_in(PUBLISHED_VALUES)).then(False)
    ).to_series()
