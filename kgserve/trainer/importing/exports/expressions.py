"""Polars expressions over text cells, for the declarations."""

import html

import polars as pl

from kgserve.trainer.importing.cells.numbers import parse_both_decimal_marks

TRUE_VALUES = ("1", "true", "yes")
_PLACEHOLDER = "\x1f"


def is_one_of(column: str, *values: str) -> pl.Expr:
    """Whether the cell is one of the lower-case `values`, in any letter case. False for an empty cell."""
    cell = pl.col(column).str.to_lowercase().str.replace(r"^([0-9]+)[.,]0+$", "$1")
    return cell.is_in(values).fill_null(False)


def is_true(column: str) -> pl.Expr:
    return is_one_of(column, *TRUE_VALUES)


def is_other_than(column: str, *values: str) -> pl.Expr:
    """Whether the cell is filled and is none of the lower-case `values`."""
    return pl.col(column).is_not_null() & ~is_one_of(column, *values)


def parse_number(cell: pl.Expr) -> pl.Expr:
    """The cell as a number, or null, for comparisons. The import validates the text that is passed on."""

    def parse_series(text: pl.Series) -> pl.Series:
        with_point, with_comma = parse_both_decimal_marks(text)
        return with_point.fill_null(with_comma)

    return cell.map_batches(parse_series, pl.Float64, is_elementwise=True)


def select_lowest(cell: pl.Expr) -> pl.Expr:
    """The text of the cell that holds the lowest number."""
    return cell.sort_by(parse_number(cell), cell.is_null(), nulls_last=True).first()


def compute_stock(quantity: str, *, is_sold_out: pl.Expr, is_unlimited: pl.Expr) -> pl.Expr:
    """0 if `is_sold_out`; empty, which is available, if `is_unlimited`; otherwise the cell of `quantity`."""
    return pl.when(is_sold_out).then(pl.lit("0")).when(~is_unlimited.fill_null(False)).then(quantity)


def split_list(cell: pl.Expr, separator: str) -> pl.Expr:
    """Split at `separator`, except where a backslash escapes it."""
    parts = cell.str.replace_all(f"\\{separator}", _PLACEHOLDER, literal=True).str.split(separator)
    part = pl.element().str.replace_all(_PLACEHOLDER, separator, literal=True).str.strip_chars()
    return parts.list.eval(part.filter(part != ""))


def strip_html(cell: pl.Expr) -> pl.Expr:
    """The text of an HTML fragment."""
    markup = r"(?is)<(?:script|style)\b.*?</(?:script|style)>|<!--.*?-->|</?[a-z][^<>]*>"
    text = cell.str.replace_all(markup, " ").map_elements(html.unescape, pl.String)
    return text.str.replace_all(r"\s+", " ").str.strip_chars().replace("", None)
