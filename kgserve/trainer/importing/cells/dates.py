"""Parse calendar dates, and find the order of their day, month and year."""

import time
from typing import get_args

import polars as pl

from kgserve.trainer.importing.options import DateOrder

NUMERIC_DATE_PATTERN = r"^[0-9]{1,2}[-/., ]+[0-9]{1,2}[-/., ]+[0-9]{2,4}"
# A two-digit year comes first, because %Y would read 24 as the year 24.
MONTH_NAME_FORMATS = ("%d %b %y", "%d %b %Y", "%b %d %y", "%b %d %Y", "%Y %b %d")
NUMERIC_FORMATS: dict[DateOrder | None, tuple[str, ...]] = {
    "dmy": ("%d %m %y", "%d %m %Y"),
    "mdy": ("%m %d %y", "%m %d %Y"),
    "ymd": ("%y %m %d",),
    None: (),
}
# English, German, French, Spanish, Portuguese, Italian and Dutch, in full or abbreviated.
MONTH_PATTERNS = {
    "Jan": "jan(?:uary?|uari|v|vier|eiro)?|jän(?:ner)?|ene(?:ro)?|gen(?:naio)?",
    "Feb": "feb(?:ruary?|ruari|rero|braio)?|f[eé]v(?:r|rier|ereiro)?",
    "Mar": "mar(?:ch|s|zo|ço)?|märz?|mrz|maart|mrt",
    "Apr": "apr(?:il|ile)?|a[bv]r(?:il)?",
    "May": "mayo?|maio?|mag(?:gio)?|mei",
    "Jun": "jun(?:e|i|io|ho)?|juin|giu(?:gno)?",
    "Jul": "jul(?:y|i|io|ho)?|juil(?:l|let)?|lug(?:lio)?",
    "Aug": "aug(?:ust|ustus)?|août|ago(?:sto)?",
    "Sep": "sep(?:t|tember|tembre|tiembre)?|set(?:embro|tembre)?",
    "Oct": "o[ck]t(?:ober|obre|ubre)?|out(?:ubro)?|ott(?:obre)?",
    "Nov": "nov(?:ember|embre|iembre|embro)?",
    "Dec": "d[eé][cz](?:ember|embre|embro)?|dic(?:iembre|embre)?",
}


def needs_date_order(dates: pl.Series) -> bool:
    return dates.str.contains(NUMERIC_DATE_PATTERN).any()


def parse_dates(dates: pl.Series, order: DateOrder | None) -> pl.Series:
    """Return days since 1970. `order` applies to numeric dates that do not start with a four-digit year."""
    cells = dates.unique().drop_nulls()
    words = cells.str.replace(r"^([0-9]{4})([0-9]{2})([0-9]{2})$", "$1 $2 $3")
    if words.str.contains(r"\p{L}").any():
        words = (
            words.str.replace(r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s|[\p{L}-]+\.?,\s)", "")
            .str.replace(r"([0-9])(?:st|nd|rd|th|er)\b", "$1")
            .str.replace_all(r" (?:de|of) ", " ")
            .str.replace(r"^([0-9]{1,2})(\p{L}{3})([0-9]{2,4})$", "$1 $2 $3")
        )
        for month, pattern in MONTH_PATTERNS.items():
            words = words.str.replace(rf"(?i)\b(?:{pattern})\b", month)
    words = words.str.replace_all(r"[-/.,\s]+", " ").str.strip_chars()
    word = pl.first()
    has_full_year_first = word.str.contains("^[0-9]{4}")
    readings = [
        pl.when(has_full_year_first == date_format.startswith("%Y"))
        .then(word)
        .str.to_date(date_format, strict=False)
        for date_format in ("%Y %m %d", *MONTH_NAME_FORMATS, *NUMERIC_FORMATS[order])
    ]
    days = words.to_frame().select(pl.coalesce(readings).cast(pl.Int64)).to_series()
    return dates.replace_strict(cells, days, default=None, return_dtype=pl.Int64)


def find_date_orders(dates: pl.Series, *, allow_future: bool) -> tuple[list[DateOrder], pl.Series]:
    """Return the plausible orders of numeric `dates`, and the dates that these read differently."""
    dates = dates.filter(dates.str.contains(NUMERIC_DATE_PATTERN)).unique()
    if dates.is_empty():
        return ["dmy"], dates
    last_day = time.time() // 86_400 + (36_500 if allow_future else 1)
    days = {order: parse_dates(dates, order) for order in get_args(DateOrder)}
    # Day and month are told apart by validity alone, so that a mistyped future date is a bad row.
    max_count = max(days["dmy"].count(), days["mdy"].count())
    orders: list[DateOrder] = [order for order in ("dmy", "mdy") if days[order].count() == max_count]
    past_counts = {order: (each <= last_day).sum() for order, each in days.items()}
    max_past_count = max(past_counts[order] for order in orders)
    if past_counts["ymd"] > max_past_count:
        return ["ymd"], dates.clear()
    if past_counts["ymd"] == max_past_count > 0:
        # The year varies least, and the data is more probably recent than old.
        ranges = {order: pl.Series([days[order].min(), days[order].max()]) for order in (*orders, "ymd")}
        other_span = min(ranges[order].diff()[1] for order in orders)
        span = ranges["ymd"].diff()[1]
        is_recent = ranges["ymd"][0] > max(ranges[order][0] for order in orders)
        if span < other_span and is_recent and len(orders) == 1:
            return ["ymd"], dates.clear()
        if span < other_span or (span == other_span and is_recent):
            orders.append("ymd")
    readings = pl.DataFrame({order: days[order] for order in orders})
    ambiguous_dates = dates.filter(
        readings.select(pl.min_horizontal(pl.all()) != pl.max_horizontal(pl.all())).to_series()
    )
    return (orders if ambiguous_dates.len() else orders[:1]), ambiguous_dates
