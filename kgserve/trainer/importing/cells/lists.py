"""Parse the lists in text cells: delimited, or written by a DataFrame library or a database."""

import ast
import json
import re
import warnings
from typing import Any

import polars as pl

from kgserve.trainer.importing.sources.base import TEXT_LIST

# Patterns in order of precedence. Each has its Chinese, Japanese and Arabic equivalents.
DELIMITERS = (r"[|\u{ff5c}]", r"\n", r"[;\u{ff1b}\u{61b}]", r"[,\u{ff0c}\u{3001}\u{ff64}\u{60c}]")
MAX_WORDS_PER_ELEMENT = 5
# Python, JSON, NumPy, Spark and PostgreSQL; Python's tuples; R and Scala.
LITERAL_PATTERN = (
    r"""(?s)^(?:\[.*\]|\{.*\}|\((?:['"].*)?\)|(?:c|list|List|WrappedArray|ArraySeq|array|set)\(.*\))$"""
)
_ELEMENT = re.compile(r"""\s*(?:u?('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")(?![^\s,\]})])|([^,\[\]{}]+))""")
_NULL_ELEMENTS = ("None", "null", "NULL", "nan", "NA", "")


def has_list_literals(text: pl.Series) -> bool:
    """Return whether most cells are written as `['a', 'b']`, `{a,b}` or the like."""
    return 2 * text.str.contains(LITERAL_PATTERN).sum() > text.count()


def parse_list_literals(text: pl.Series) -> pl.Series:
    cells = text.unique().drop_nulls()
    lists = [
        _parse_literal(cell) if is_literal else [cell]
        for cell, is_literal in zip(cells, cells.str.contains(LITERAL_PATTERN), strict=True)
    ]
    indices = text.replace_strict(cells, pl.int_range(cells.len(), eager=True), default=None)
    return pl.Series(text.name, lists, TEXT_LIST).gather(indices)


def _parse_literal(cell: str) -> list[str]:
    if re.search(r"""\{\s*u?(['"])[^'"]*\1\s*:""", cell):
        return _get_labels(_decode_literal(cell))
    content = re.sub(r"^\w*[\[{(]|(?:, dtype=.*)?[\]})]$", "", cell)
    # NumPy writes no commas, and `ast.literal_eval` would concatenate its strings.
    if re.fullmatch(r"[-\d.\s]+", content):
        return content.split()
    elements = (
        str(_decode_literal(quoted) or quoted[1:-1]) if quoted else text.strip()
        for quoted, text in _ELEMENT.findall(content)
        if quoted or text.strip() not in _NULL_ELEMENTS
    )
    return [element.encode(errors="replace").decode() for element in elements]


def _decode_literal(text: str) -> Any:
    """Return the value of a JSON or Python literal, or None if `text` is neither."""
    with warnings.catch_warnings(action="ignore"):  # of invalid escape sequences
        for decode in (json.loads, ast.literal_eval):
            try:
                return decode(text)
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
    return None


def _get_labels(value: Any) -> list[str]:
    """Return the scalars of nested lists. An object stands for its `name`, or else for all its values."""
    if isinstance(value, dict):
        return _get_labels(value["name"] if "name" in value else list(value.values()))
    if isinstance(value, list | tuple):
        return [label for element in value for label in _get_labels(element)]
    return [] if value is None else [str(value).encode(errors="replace").decode()]


def find_delimiter(text: pl.Series) -> str:
    """Return the pattern of the first of DELIMITERS that occurs in `text`."""
    return next((pattern for pattern in DELIMITERS if text.str.contains(pattern).any()), DELIMITERS[0])


def split_cells(text: pl.Series, delimiter_pattern: str) -> pl.Series:
    return text.str.replace_all(rf"\s*(?:{delimiter_pattern})\s*", "\0").str.split("\0")


def has_delimited_lists(text: pl.Series) -> bool:
    """Return whether the delimited parts of the cells recur as the elements of lists do.

    The parts of `Drama, War` also occur alone or in another position. Those of `Smith, John` do not.
    """
    cells = text.unique().drop_nulls()
    lists = split_cells(cells, find_delimiter(cells))
    if not (lists.list.len() > 1).any():
        return False
    parts = (
        lists.to_frame("part")
        .with_row_index("cell")
        .with_columns(length=pl.col("part").list.len())
        .explode("part")
        .with_columns(is_first=pl.col("cell").is_first_distinct())
    )
    is_multiple = pl.col("length") > 1
    # In a column of pairs, such as names, a part may be in both positions by chance.
    has_only_pairs = parts["length"].max() == 2 and cells.len() > 20
    recurs = (~is_multiple).any().over("part") | (
        pl.col("is_first").n_unique().over("part") > 1 + has_only_pairs
    )
    is_short = pl.col("part").str.count_matches(r"\S+") <= MAX_WORDS_PER_ELEMENT
    is_list = (
        parts.with_columns(recurs=recurs, is_short=is_short)
        .filter(is_multiple)
        .group_by("cell")
        .agg(is_list=pl.col("recurs").any() & pl.col("is_short").all())["is_list"]
    )
    return 2 * is_list.sum() >= is_list.len()
