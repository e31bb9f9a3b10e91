"""Recognise the placeholders that exports write in an id column for "none"."""

import polars as pl

# No system issues these as ids.
PLACEHOLDERS = [
    *("NULL", "\\N", "#N/A", "N/A", "n/a", "<NA>", "<nil>", "<null>", "-", "--", "?"),
    *("(not set)", "(none)", "(null)", "(blank)", "(other)", "(unknown)", "[null]", "[NULL]"),
    "00000000-0000-0000-0000-000000000000",
]
FORMULA_ERRORS = ["#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!"]
# These may be user names, so they are placeholders only among ids that are codes or email addresses.
PLACEHOLDER_WORDS = [
    spelling
    for word in ("null", "None", "NaN", "nil", "undefined", "unknown", "anonymous", "guest")
    for spelling in dict.fromkeys([word, word.lower(), word.upper(), word.title()])
]
MIN_CODE_FRACTION = 0.8
# 0 is a placeholder if it has at least this many times the rows of any other id.
ZERO_DOMINANCE = 20


def find_placeholders(ids: pl.Series, *, is_zero_suspect: bool) -> tuple[list[str], list[str]]:
    """Return the values of `ids` that mean "none", and those that may but are kept.

    Research data sets count from 0, so 0 is a placeholder only if `is_zero_suspect` and 1 is not an id.
    """
    possible_placeholders = (
        ids.filter(ids.is_in([*PLACEHOLDERS, *PLACEHOLDER_WORDS, "-1", "0"])).unique().sort().to_list()
    )
    if not possible_placeholders:
        return [], []
    other_ids = ids.filter(~ids.is_in(possible_placeholders))
    placeholders = [value for value in possible_placeholders if value in PLACEHOLDERS]
    if (words := [value for value in possible_placeholders if value in PLACEHOLDER_WORDS]) and (
        other_ids.str.contains("[0-9@]").sum() >= MIN_CODE_FRACTION * other_ids.count()
    ):
        placeholders += words
    if "-1" in possible_placeholders and not other_ids.str.starts_with("-").any():
        placeholders.append("-1")
    if "0" in possible_placeholders and is_zero_suspect and not (other_ids == "1").any():
        placeholders.append("0")
    return list(dict.fromkeys(placeholders)), [word for word in words if word not in placeholders]


def is_zero_dominant(ids: pl.Series) -> bool:
    """Return whether 0 has so many rows that it stands for all anonymous users."""
    zero_count = int((ids == "0").sum())
    if zero_count < ZERO_DOMINANCE:
        return False
    other_counts = ids.filter(ids != "0").unique_counts()
    return other_counts.len() > 1 and bool((other_counts * ZERO_DOMINANCE <= zero_count).all())
