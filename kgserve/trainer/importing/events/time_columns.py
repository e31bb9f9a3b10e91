"""Choose the column that has an event's time, among the time columns of a table."""

import re
from collections.abc import Mapping

import polars as pl

from kgserve.store.errors import UserError
from kgserve.trainer.importing import columns
from kgserve.trainer.importing.cells.timestamps import CLOCK_PATTERN, DAY, estimate_times, is_time_column
from kgserve.trainer.importing.tables import Table

# Names of the times that follow an event, and of those that describe the row, the user or the item.
LATER_TIME_PATTERN = (
    r"due|return|deliver|ship|estimat|approv|fulfil|cancel|refund|expir|clos|^end|end(date|time|at|ed)"
)
UNRELATED_TIME_PATTERN = (
    r"updat|modif|edit|export|load|sync|last|first|birth|dob|sign|regist|join|since|releas|publi|launch"
    r"|^(user|customer|member|account|item|product)"
)


def choose_time_column(table: Table, roles: Mapping[str, str]) -> str | None:
    """Return the column for the role `timestamp`, which `roles` has if a flag or a usual name gives it."""
    named_column = roles.get("timestamp")
    if table.is_declared("timestamp") or not table.mapping.infers_roles:
        return named_column
    ignored_columns = columns.find_matching_columns(table.columns, table.options.columns.get("ignore", []))
    times = {
        column: estimate_times(column, text)
        for column in table.columns
        if column not in (*roles.values(), *ignored_columns, *table.source.duplicate_columns)
        and is_time_column(column, text := table.get_sample(column))
    }
    later_columns = [name for name in times if re.search(LATER_TIME_PATTERN, columns.normalize_name(name))]
    candidates = [
        name
        for name in times
        if name not in later_columns and not re.search(UNRELATED_TIME_PATTERN, columns.normalize_name(name))
    ]
    if not candidates:
        return named_column
    if named_column:
        named_times = estimate_times(named_column, table.get_sample(named_column))
        if not _is_modification_time(
            named_times, times[candidates[0]], [times[name] for name in later_columns]
        ):
            return named_column
    # Columns that agree to within a day are one time, in several formats. Use the most precise.
    if all(((times[name] - times[candidates[0]]).abs() <= DAY).all() for name in candidates):
        column = max(candidates, key=lambda name: times[name].n_unique())
        reason = f"{named_column} seems to be when each row was written" if named_column else "It holds times"
        table.report.add_note(f"{reason}, so {column} is the time; --column timestamp=NAME changes that.")
        return column
    raise UserError(
        f"{table.name}: {' or '.join([*candidates, *filter(None, [named_column])])} could be the timestamp. "
        "Choose with --column timestamp=NAME, or pass --column timestamp= if none is the time of the event."
    )


def _is_modification_time(times: pl.Series, other_times: pl.Series, later_times: list[pl.Series]) -> bool:
    """Return whether `times` follow `other_times`, and are constant or also follow one of `later_times`."""
    if 2 * (times > other_times + DAY).sum() <= times.len():
        return False
    is_constant = times.n_unique() == 1 and other_times.n_unique() > 1
    return is_constant or any(2 * (times >= other_times).sum() > times.len() for other_times in later_times)


def find_clock_column(table: Table, time_column: str | None) -> str | None:
    """Return the column, such as `Time`, that has the time of day for the dates of `time_column`."""
    for column in columns.find_matching_columns(table.columns, ["time", "ordertime", "eventtime"]):
        if column != time_column and table.get_sample(column).str.contains(f"{CLOCK_PATTERN}|^1899-").any():
            return column
    return None
