"""Choose the treatment of an items column that has no role."""

import re
from typing import NamedTuple, Self

import polars as pl

from kgserve.trainer.importing.cells import lists, timestamps
from kgserve.trainer.importing.cells.numbers import is_filled, is_numeric
from kgserve.trainer.importing.columns import normalize_name
from kgserve.trainer.importing.mapping import Treatment
from kgserve.trainer.importing.sources.base import TEXT_LIST

BAND_COUNT = 5
MIN_ROWS_FOR_UNIQUENESS = 20  # in fewer rows, even a category column may repeat no value
MAX_WORDS_PER_ENTITY = 8

LISTS = (
    r"(tags|genres|categories|keywords|authors|actors|artists|collections|labels|colou?rs|materials|topics)$"
)
ATTRIBUTES = r"(category|genre|brand|author|artist|vendor|shop|store|type|colou?r|size|material|series)(id)?$"
PROPERTIES = r"^(markets?|regions?|warehouses?|channels?|currency)$"
FREE_TEXT = (
    r"description|^(body|bodyhtml|summary|synopsis|overview|details|text|plot)$|(remarks?|memo)$"
    r"|^(internal|private|admin|staff|buyer|purchase|supplier|product|item)?(notes?|comments?)$"
)
CODES = (
    r"^(id|ean|ean13|upc|gtin|isbn|isbn10|isbn13|asin|mpn|imdbid|tmdbid|slug|index|unnamed0)$|barcode$|sku$"
)
# Cost prices and record timestamps predict no preference, and must not appear in an explanation.
BOOKKEEPING = r"^(unit)?cost|margin|^(created|updated|modified)(at|on|by)?$"
CODE_COLUMN_PATTERN = r"(?:[a-z]Id|[a-z]ID|(?i:[\W_](?:id|code|no)))$"


class TreatmentChoice(NamedTuple):
    treatment: Treatment
    reason: str = ""

    def __str__(self) -> str:
        """The form in which the choice is stored for later imports."""
        return f"{self.treatment}: {self.reason}" if self.reason else str(self.treatment)

    @classmethod
    def parse(cls, text: str) -> Self:
        treatment, _, reason = text.partition(": ")
        return cls(Treatment(treatment), reason)


EMPTY_COLUMN = TreatmentChoice(Treatment.IGNORE, "empty")


def infer_treatment(column: str, cells: pl.Series) -> TreatmentChoice:
    """Infer from the name of `column`, and else from its `cells`, which are text or lists."""
    is_list_column = cells.dtype == TEXT_LIST
    text = cells.explode() if is_list_column else cells
    text = text.filter(is_filled(text))
    if text.is_empty():
        return EMPTY_COLUMN
    name = normalize_name(column)
    for pattern, choice in (
        (FREE_TEXT, TreatmentChoice(Treatment.IGNORE, "free text")),
        (CODES, TreatmentChoice(Treatment.IGNORE, "unique codes")),
        (BOOKKEEPING, TreatmentChoice(Treatment.IGNORE, "bookkeeping")),
        (PROPERTIES, TreatmentChoice(Treatment.PROPERTY)),
        (LISTS, TreatmentChoice(Treatment.LIST)),
    ):
        if re.search(pattern, name):
            return choice
    has_attribute_name = re.search(ATTRIBUTES, name) is not None
    if not has_attribute_name:
        if _is_majority(text.str.contains(r"^(https?://|www\.)|\.(jpe?g|png|webp|gif)$")):
            return TreatmentChoice(Treatment.IGNORE, "links")
        if timestamps.is_time_column(column, text):
            return TreatmentChoice(Treatment.IGNORE, "dates")
    if not is_list_column and is_delimited_list_column(text):
        return TreatmentChoice(Treatment.LIST)
    if has_attribute_name:
        return TreatmentChoice(Treatment.ATTRIBUTE)
    return _infer_from_values(column, text, is_list_column=is_list_column)


def _infer_from_values(column: str, text: pl.Series, *, is_list_column: bool) -> TreatmentChoice:
    values = text if is_list_column else text.str.split("|").explode()
    if _is_majority(values.str.count_matches(r"\S+") > MAX_WORDS_PER_ENTITY):
        return TreatmentChoice(Treatment.IGNORE, "free text")
    distinct_count = values.n_unique()
    if (
        is_numeric(text)
        and not re.search(CODE_COLUMN_PATTERN, column)
        and not text.str.contains("^0[0-9]").any()
    ):
        if distinct_count == text.len() and text.str.contains("^[0-9]{8,}$").all():
            return TreatmentChoice(Treatment.IGNORE, "unique codes")
        if not is_list_column:
            return TreatmentChoice(Treatment.BANDS)
        if text.str.contains(".", literal=True).any():
            return TreatmentChoice(Treatment.IGNORE, "vectors")
    is_code_like = values.len() > 1 and values.str.contains(r"^\S*[0-9]\S*$").all()
    if distinct_count > 0.95 * values.len() and (values.len() >= MIN_ROWS_FOR_UNIQUENESS or is_code_like):
        reason = "unique codes" if is_code_like else "a different text for each item"
        return TreatmentChoice(Treatment.IGNORE, reason)
    return TreatmentChoice(Treatment.ATTRIBUTE)


def is_delimited_list_column(text: pl.Series) -> bool:
    """Return whether `text` has lists with a delimiter other than "|", at which every attribute is split."""
    return (
        lists.find_delimiter(text) != lists.DELIMITERS[0]
        and not is_numeric(text)
        and lists.has_delimited_lists(text)
    )


def _is_majority(mask: pl.Series) -> bool:
    return 2 * mask.sum() > mask.len()


def compute_band_edges(values: list[float]) -> list[float]:
    """Return the quantiles that divide `values` into at most BAND_COUNT bands of about equal size."""
    sorted_values = sorted(map(float, values))
    quantiles = {sorted_values[len(values) * band // BAND_COUNT] for band in range(1, BAND_COUNT)}
    return sorted(quantiles - {sorted_values[0]}) or [sorted_values[0]]
