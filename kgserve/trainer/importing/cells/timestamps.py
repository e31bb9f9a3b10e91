"""Parse timestamps in their usual formats into seconds since 1970 UTC."""

import re
import time

import polars as pl

from kgserve.store.errors import UserError
from kgserve.store.events import MAX_FUTURE_SECONDS
from kgserve.trainer.importing.cells import dates
from kgserve.trainer.importing.cells.numbers import is_filled, normalize_digits
from kgserve.trainer.importing.columns import split_camel_case
from kgserve.trainer.importing.options import DateOrder
from kgserve.trainer.importing.tables import Table, TableChunk

DAY = 86_400
EPOCH_SERIAL_DAY = 25_569  # spreadsheets count days from the end of 1899
SERIAL_DAY_RANGE = 20_000, 80_000
SAMPLE_SIZE = 200
CLOCK_PATTERN = r"^[0-9]{1,2}:[0-9]{2}"
ISO_PATTERN = r"[0-9]{4}-[0-9-]{5}([T ])[0-9:]{8}(\.[0-9]+)?(Z| UTC|[-+][0-9]{2}(?::[0-9]{2})?)?"
TIMESTAMP_PATTERN = (
    r"(?i)^(?<date>[^:]+?)(?:[T\s,]+(?<hour>[0-9]{1,2}):(?<minute>[0-5][0-9])"
    r"(?::(?<second>[0-5][0-9](?:[.,][0-9]+)?))?\s*(?:(?<meridiem>[AP])\.?\s?M\.?)?"
    r"\s*(?<utc>Z|UTC|GMT)?(?:(?<sign>[-+])(?<hours>[0-9]{1,2}):?(?<minutes>[0-9]{2})??)?"
    r"(?:\s*(?<abbreviation>(?-i:[A-Z]{1,4}T|MSK|UTC)))?)?$"
)
# Rewrites of other notations into TIMESTAMP_PATTERN, in order.
REWRITES = (
    (r"^([0-9]{8})T?([0-9]{2})([0-9]{2})([0-9]{2})(Z?)$", "$1 $2:$3:$4$5"),  # 20240131T143000Z
    (r"\s*(?:\[[\w/+-]+\]|\([\p{L} ]{3,}\)| m=[-+][0-9.]+)$", ""),  # a suffix of Java, JavaScript or Go
    (r"([-+][0-9]{4}) [-+][0-9]+$", "$1"),  # Go repeats the offset of a zone that has no name
    (r"^(.*[0-9]) ([0-9]{1,2}:[0-9:]+(?: \S+)?) ([0-9]{4})$", "$1 $3 $2"),  # Fri Aug 25 13:55:02 -0700 2017
    (r"^\[?([0-9]{2}/\p{L}{3}/[0-9]{4}):([^\]]*)\]?$", "$1 $2"),  # a web server's log
    (r"^([0-9]{4}):([0-9]{2}):([0-9]{2}) ", "$1-$2-$3 "),  # Exif
    (r"([0-9])\s*[年년]\s*([0-9]+)\s*[月월]\s*([0-9]+)\s*[日일](?:\s*\(.\))?", "$1-$2-$3 "),
    (r"([0-9])\s*[時时시]\s*([0-9]{2})\s*[分분]\s*([0-9]{2})\s*[秒초]", "$1:$2:$3"),
    (r"([0-9])\s*[時时시h]\s*([0-9]{2})\s*[分분]?$", "$1:$2"),
    (r"(?:午前|上午|오전)\s*([0-9:]+)", "$1 AM"),
    (r"(?:午後|下午|오후)\s*([0-9:]+)", "$1 PM"),
    (r"(?i) (?:at|um|à|às|a las|alle|om|kl\.?) ([0-9]+[:.])", " $1"),
    (r"^(\S*[0-9]{2}\S*[-/.]\S+,? +[0-9]{1,2})\.([0-9]{2})\.([0-9]{2})", "$1:$2:$3"),  # 31-JAN-24 02.30.00
    (r"^(\S*[0-9]{2}\S*[-/.]\S+,? +[0-9]{1,2})\.([0-9]{2})$", "$1:$2"),
    (r"\s+Uhr$|\s+$", ""),
)
ZERO_TIME_PATTERN = r"^(?:000[01]-0[01]-0[01](?:[T ]00:00:00.*)?|NaT)$"  # "none" in MySQL, Go and pandas
# Words of a column name that make its numbers times.
TIME_WORDS = {
    *(
        "date",
        "dat",
        "day",
        "time",
        "timestamp",
        "datetime",
        "ts",
        "dt",
        "epoch",
        "at",
        "on",
        "since",
        "until",
    ),
    *("added", "created", "updated", "modified", "launched", "released", "published", "listed", "expires"),
}


class TimestampParser:
    """Parses a timestamp column, joined with `clock_column` if the time of day is a separate column."""

    def __init__(
        self, table: Table, column: str, clock_column: str | None = None, *, allow_future: bool = False
    ) -> None:
        self.table = table
        self.column = column
        self.clock_column = clock_column
        self.allow_future = allow_future
        self.date_order = table.options.dates
        self.has_local_times = False  # whether any time so far named no zone

    def parse_chunk(self, rows: TableChunk) -> pl.Series:
        text = normalize_digits(rows.get_text(self.column))
        seconds, is_serial = _parse_numbers(text)
        if is_serial:
            seconds = self._convert_local_to_utc(seconds)
        if seconds.count() < text.count():
            seconds = seconds.fill_null(self._parse_text(self._append_clock(rows, text)))
        if seconds.count() < text.count():
            is_invalid = seconds.is_null() & is_filled(text) & ~text.str.contains(ZERO_TIME_PATTERN)
            has_abbreviation = text.str.contains(r":.* [A-Z]{1,4}T\b") & ~text.str.contains("GMT")
            problem = "has a zone abbreviation, which is ambiguous (name the zone with --timezone)"
            rows.reject_rows(is_invalid & has_abbreviation, self.column, problem)
            problem = "is not a time such as 2024-01-31 14:30 or seconds since 1970"
            rows.reject_rows(is_invalid, self.column, problem)
        if not self.allow_future:
            is_in_range = seconds.is_between(-70 * 365 * DAY, time.time() + MAX_FUTURE_SECONDS)
            rows.reject_rows(~is_in_range, self.column, "is before 1900 or more than 24 hours in the future")
        return seconds

    def _append_clock(self, rows: TableChunk, text: pl.Series) -> pl.Series:
        if not self.clock_column:
            return text
        clock = rows.get_text(self.clock_column).str.extract(r"([0-9]+:.*)")
        return (text.str.replace(" 00:00:00$", "") + " " + clock).fill_null(text)

    def _parse_text(self, text: pl.Series) -> pl.Series:
        if iso_match := re.fullmatch(ISO_PATTERN, text.drop_nulls()[0]):
            # Most large files use one ISO format, which parses many times faster than TIMESTAMP_PATTERN.
            separator, fraction, zone = iso_match.groups("")
            # PostgreSQL writes the offset as +01, and omits a fraction of 0.
            suffix = "%.f%#z" if zone.startswith(("+", "-")) else f"{fraction and '%.f'}{zone}"
            time_format = f"%Y-%m-%d{separator}%H:%M:%S{suffix}"
            seconds = text.str.to_datetime(time_format, strict=False, cache=False).dt.epoch("us") / 1e6
            if seconds.count() == text.count() and not text.str.starts_with("000").any():
                return seconds if zone else self._convert_local_to_utc(seconds)
        cells = text.unique().drop_nulls()
        parts = _split_timestamps(cells)
        if self.date_order is None and dates.needs_date_order(parts["date"]):
            self.date_order = self._detect_date_order()
        local = dates.parse_dates(parts["date"], self.date_order) * float(DAY) + parts["clock"]
        seconds = local - parts["offset"]
        if not self.table.options.timezone:
            local = local.set(parts["has_abbreviation"], None)
        if (seconds.is_null() & local.is_not_null()).any():
            seconds = seconds.fill_null(self._convert_local_to_utc(local))
        return text.replace_strict(cells, seconds, default=None, return_dtype=pl.Float64)

    def _detect_date_order(self) -> DateOrder:
        """Choose the order of day, month and year from all the dates of the table."""
        date_texts = [
            normalize_digits(rows.get_text(self.column))
            .str.extract(f"({dates.NUMERIC_DATE_PATTERN})")
            .unique()
            for rows in self.table.iter_chunks()
        ]
        orders, ambiguous_dates = dates.find_date_orders(
            pl.concat(date_texts), allow_future=self.allow_future
        )
        for rows in self.table.iter_chunks() if len(orders) > 1 else ():
            text = normalize_digits(rows.get_text(self.column))
            is_ambiguous = text.str.extract(f"({dates.NUMERIC_DATE_PATTERN})").is_in(
                ambiguous_dates.implode()
            )
            if is_ambiguous.any():
                message = rows.describe_error(is_ambiguous, self.column, "can be read as different dates")
                flags = " or ".join(f"--dates {order}" for order in orders)
                raise UserError(f"{message} No date in the file resolves the order. Pass {flags}.")
        return orders[0]

    def _convert_local_to_utc(self, local: pl.Series) -> pl.Series:
        zone = self.table.options.timezone
        self.has_local_times = True
        self.table.report.add_note(
            f"Times that name no zone are read as {zone}."
            if zone
            else "Times that name no zone are read as UTC; --timezone changes that."
        )

        def apply_zone(seconds: pl.Series) -> pl.Series:
            clock = (seconds * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us"))
            zoned = clock.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
            return zoned.dt.epoch("us") / 1e6

        # A time in the daylight-saving gap is read with the offset from before the transition.
        return apply_zone(local).fill_null(apply_zone(local - 3600) + 3600) if zone else local


def _parse_numbers(text: pl.Series) -> tuple[pl.Series, bool]:
    """Return the seconds of the cells that are numbers, and whether these are a spreadsheet's serial days.

    Seconds, milliseconds, microseconds and nanoseconds differ in magnitude. 20240131 is left as text.
    """
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.count() < text.count() and text.str.contains_any([",", "/Date("]).any():
        digits = text.str.replace(r"^/Date\(([0-9]+)(?:[-+][0-9]{4})?\)/$", "$1").str.replace(",", ".")
        numbers = digits.cast(pl.Float64, strict=False)
    numbers = numbers.fill_nan(None)
    if numbers.count() and numbers.is_between(*SERIAL_DAY_RANGE).all():
        return ((numbers - EPOCH_SERIAL_DAY) * DAY).round(), True
    number = pl.first()
    is_compact_date = number.is_between(19e6, 21e6) | number.is_between(19e12, 21e12)
    scale = pl.when(number < 1e11).then(1).when(number < 1e14).then(1e3).when(number < 1e17).then(1e6)
    return numbers.to_frame().select(
        pl.when(~is_compact_date).then(number / scale.otherwise(1e9))
    ).to_series(), False


def _split_timestamps(cells: pl.Series) -> pl.DataFrame:
    """Return each cell's `date` as text, its `clock` and UTC `offset` in seconds, and `has_abbreviation`."""
    cells = cells.set(cells.str.contains(ZERO_TIME_PATTERN), None)
    # Of the usual cells, only compact and CJK ones match TIMESTAMP_PATTERN and still need a rewrite.
    is_usual = cells.str.contains(r"^[0-9/.-]{6,10}(?:[T ][0-9]+:[0-9:.]+ ?(?:[AP]M|Z|[-+][0-9:]+)?)?$")
    if not is_usual.all():
        for pattern, replacement in REWRITES:
            cells = cells.str.replace(pattern, replacement)

    def get_number(name: str) -> pl.Expr:
        return pl.col(name).str.replace(",", ".", literal=True).cast(pl.Float64).fill_null(0)

    meridiem_hours = pl.col("meridiem").str.to_uppercase().replace_strict({"A": 0, "P": 12}, default=None)
    hour = (get_number("hour") % 12 + meridiem_hours).fill_null(get_number("hour"))
    sign = pl.col("sign").replace_strict({"+": 1, "-": -1}, default=1)
    has_offset = pl.col("utc").is_not_null() | pl.col("sign").is_not_null()
    clock = hour * 3600 + get_number("minute") * 60 + get_number("second")
    return (
        cells.str.extract_groups(TIMESTAMP_PATTERN)
        .struct.unnest()
        .select(
            "date",
            clock=pl.when(get_number("hour") < 24).then(clock),
            offset=pl.when(has_offset).then(sign * (get_number("hours") * 3600 + get_number("minutes") * 60)),
            has_abbreviation=pl.col("abbreviation").is_not_null(),
        )
    )


def estimate_times(column: str, text: pl.Series) -> pl.Series:
    """Return approximate seconds for comparing columns, and null for a cell that is no time.

    A number is a time only if it is after 1973 and a word of the name `column` is in TIME_WORDS.
    """
    text = normalize_digits(text)
    parts = _split_timestamps(text)
    date_order = dates.find_date_orders(parts["date"], allow_future=True)[0][0]
    seconds = dates.parse_dates(parts["date"], date_order) * float(DAY) + parts["clock"]
    numbers, _ = _parse_numbers(text)
    if not _has_time_name(column):
        return seconds.set(
            text.str.contains(r"^[0-9]+$|^[0-9]+[-. ][0-9][-. ][0-9]{1,2}$").fill_null(False), None
        )
    return seconds.fill_null(numbers.set(~numbers.is_between(1e8, 5e9).fill_null(False), None))


def is_time_column(column: str, text: pl.Series) -> bool:
    """Return whether most cells of a sample of `text` are times."""
    sample = text.drop_nulls().head(SAMPLE_SIZE)
    sample = sample.filter(is_filled(sample))
    # Most columns fail this test, which is much faster than parsing.
    has_digits = sample.str.contains(r"\d" if _has_time_name(column) else r"\d\D+\d\d")
    return 2 * has_digits.sum() > sample.len() and 2 * estimate_times(column, sample).count() > sample.len()


def _has_time_name(column: str) -> bool:
    words = split_camel_case(column)
    return not TIME_WORDS.isdisjoint(words) or "".join(words).endswith(("date", "time", "timestamp"))
