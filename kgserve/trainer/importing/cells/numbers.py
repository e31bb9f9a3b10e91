"""Parse numbers, prices and yes-or-no words as spreadsheets of any locale write them."""

import re
import sys
import unicodedata
from functools import cache

import polars as pl

from kgserve.store.errors import UserError
from kgserve.trainer.importing.columns import normalize_name
from kgserve.trainer.importing.options import DecimalMark
from kgserve.trainer.importing.tables import TableChunk

MISSING_VALUES = ["n/a", "#n/a", "na", "nan", "null", "none", "-", "\\n", "<na>", "(not set)"]
# The currency signs that are letters. A general pattern would also remove multipliers such as "k" and "万".
CURRENCY_WORDS = (
    "円 元 圆 圓 원 บาท đ zł Kč kr Ft lei lv kn din TL Rs Rp RM Fr SFr KSh S/ руб р грн лв дин тг сум "  # noqa: RUF001
    "ر.س د.إ ج.م د.ك ر.ق د.م ريال درهم دينار جنيه تومان ریال ש״ח रु euro euros dollars"
)
_CURRENCY_WORD = rf"(?i:{'|'.join(map(re.escape, sorted(CURRENCY_WORDS.split(), key=len, reverse=True)))})\.?"
# A sign such as R$ anywhere, or a word or an ISO code at either end.
CURRENCY_PATTERN = (
    rf"[A-Z]{{0,3}}\p{{Sc}}|^(?:[A-Z]{{3}}\s|{_CURRENCY_WORD})|(?:[A-Z]{{3}}|{_CURRENCY_WORD})$"
)
# Thousands are in groups of three digits, or in India of two and then three.
POINT_PATTERN = (
    r"^[-+]?(?:[0-9]{1,3}(?:,[0-9]{3})+|[0-9]{1,2}(?:,[0-9]{2})+,[0-9]{3}|[0-9]*)"
    r"(?:\.[0-9]*)?(?:[Ee][-+]?[0-9]+)?$"
)
COMMA_PATTERN = r"^[-+]?(?:[0-9]{1,3}(?:\.[0-9]{3})+|[0-9]*)(?:,[0-9]*)?(?:[Ee][-+]?[0-9]+)?$"
ARABIC_DECIMAL_MARK, ARABIC_THOUSANDS_MARK = "\u066b", "\u066c"
# The columns whose cells show the decimal mark of the whole table.
AMOUNT_COLUMN_PATTERN = r"price|cost|amount|total|weight|rating|quantity|qty|stock|value"
TRUE_WORDS = (
    "true yes y t on instock available limited limitedavailability lowstock preorder backorder onbackorder"
)
FALSE_WORDS = "false no n f off outofstock soldout unavailable notavailable discontinued"


def is_filled(text: pl.Series) -> pl.Series:
    return text.is_not_null() & ~text.str.to_lowercase().is_in(MISSING_VALUES)


@cache
def _get_digit_mapping() -> dict[str, str]:
    characters = map(chr, range(128, min(sys.maxunicode, 0x1FFFF)))
    return {digit: str(unicodedata.decimal(digit)) for digit in characters if digit.isdecimal()}


def normalize_digits(text: pl.Series) -> pl.Series:
    """Replace the digits of other scripts, and full-width punctuation, with ASCII."""
    if (text.str.len_bytes() == text.str.len_chars()).all():
        return text
    return text.str.normalize("NFKC").str.replace_many(_get_digit_mapping())


def parse_both_decimal_marks(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Parse each cell with a decimal point, and with a decimal comma. An invalid reading is null."""
    digits = normalize_digits(text).str.replace_all(CURRENCY_PATTERN, "")
    digits = digits.str.replace_all(f"[\\s'\u2019{ARABIC_THOUSANDS_MARK}]", "").str.replace("−", "-")
    digits = digits.str.replace(r"[.,:][-\u{2013}\u{2014}]+$", "")  # 12,- is a whole price
    digits = digits.str.replace(r"^\((.*)\)$|^(.+)-$", "-$1$2")  # accounting notation for negative amounts
    has_leading_zero = digits.str.contains(r"^[-+]?0")  # 0,125 has no thousands

    def parse(pattern: str, decimal_mark: str, thousands_mark: str) -> pl.Series:
        cells = digits.str.replace(ARABIC_DECIMAL_MARK, decimal_mark, literal=True)
        has_thousands = cells.str.contains(thousands_mark, literal=True)
        is_valid = cells.str.contains(pattern) & ~(has_leading_zero & has_thousands)
        cells = cells.str.replace_all(thousands_mark, "", literal=True).str.replace(",", ".", literal=True)
        numbers = cells.cast(pl.Float64, strict=False)
        return pl.select(pl.when(is_valid & numbers.is_finite()).then(numbers)).to_series()

    return parse(POINT_PATTERN, ".", ","), parse(COMMA_PATTERN, ",", ".")


def is_numeric(text: pl.Series) -> bool:
    cells = text.unique()
    point_values, comma_values = parse_both_decimal_marks(cells.filter(is_filled(cells)))
    return not point_values.fill_null(comma_values).has_nulls()


def parse_booleans(text: pl.Series) -> pl.Series:
    """Return 1 for a word that means yes, 0 for one that means no, and null for any other cell."""
    values = dict.fromkeys(TRUE_WORDS.split(), 1.0) | dict.fromkeys(FALSE_WORDS.split(), 0.0)
    words = text.str.to_lowercase().str.replace_all(r"^https?://schema.org/|[\W_]", "")
    return words.replace_strict(values, default=None, return_dtype=pl.Float64)


def parse_numbers(rows: TableChunk, column: str | None, *, allow_booleans: bool = False) -> pl.Series:
    """Parse a column of numbers, and reject the rows that have other text."""
    text = rows.get_text(column)
    if not text.count():
        return text.cast(pl.Float64)
    cells = text.unique().drop_nulls()
    point_values, comma_values = parse_both_decimal_marks(cells)
    values = point_values.fill_null(comma_values)
    ambiguous_cells = cells.filter(point_values != comma_values)  # such as 1,234
    if ambiguous_cells.len() and _choose_decimal_mark(rows, column, ambiguous_cells) == "comma":
        values = comma_values.fill_null(point_values)
    if allow_booleans:
        values = values.fill_null(parse_booleans(cells))
    if (invalid_cells := cells.filter(values.is_null() & is_filled(cells))).len():
        problem = "is not a number, yes or no" if allow_booleans else "is not a number"
        rows.reject_rows(text.is_in(invalid_cells.implode()), column, problem)
    return text.replace_strict(cells, values, default=None, return_dtype=pl.Float64)


def _find_decimal_marks(text: pl.Series) -> set[DecimalMark]:
    """Return the marks that some cell of `text` requires."""
    point_values, comma_values = parse_both_decimal_marks(text.unique().drop_nulls())
    is_required: dict[DecimalMark, pl.Series] = {
        "point": point_values.is_not_null() & comma_values.is_null(),
        "comma": comma_values.is_not_null() & point_values.is_null(),
    }
    return {mark for mark, mask in is_required.items() if mask.any()}


def _choose_decimal_mark(rows: TableChunk, column: str | None, ambiguous_cells: pl.Series) -> DecimalMark:
    """Use --decimal, or the mark of the column's other cells, or the mark of the table's other amounts."""
    table, text = rows.table, rows.get_text(column)
    if table.options.decimal:
        return table.options.decimal
    marks = _find_decimal_marks(text)
    if not marks and table.decimal_mark:
        return table.decimal_mark
    if not marks:
        for other_column in set(table.columns) - table.source.duplicate_columns:
            if re.search(AMOUNT_COLUMN_PATTERN, normalize_name(other_column)):
                marks |= _find_decimal_marks(rows.get_text(other_column))
    if len(marks) == 1:
        table.decimal_mark = marks.pop()
        return table.decimal_mark
    # Thousands points occur only in locales with a decimal comma, whose files have another separator.
    if marks or table.source.separator in (";", "\t", "|") or ambiguous_cells.str.contains(",").any():
        message = rows.describe_error(
            text.is_in(ambiguous_cells.implode()), column, "can be read in two ways"
        )
        raise UserError(f"{message} Name the file's decimal mark: --decimal point or --decimal comma.")
    return "point"
