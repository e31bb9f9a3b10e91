"""Read a product feed in XML: RSS or Atom with Google Merchant Center's namespace."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from kgserve.store.errors import UserError
from kgserve.trainer.importing.sources import streams
from kgserve.trainer.importing.sources.base import TableSource
from kgserve.trainer.importing.sources.records import NumberedRecord, spool_records

FEED_EXTENSIONS = (".xml", ".rss", ".atom")
# The part of the namespace that its http and https spellings share.
GOOGLE_NAMESPACE = "base.google.com/"
PRODUCT_TAGS = ("item", "entry")
# The elements of RSS and Atom that stand in for a missing Merchant Center attribute.
STANDARD_TAGS = {"title": "title", "link": "link", "description": "description", "summary": "description"}


def open_product_feed(path: Path) -> TableSource:
    """The columns are `g:id`, `g:title` and so on. Repeated elements are joined by commas, as in TSV."""
    source = spool_records(str(path), _iter_products(path), line_label="product")
    if "g:id" not in source.columns:
        raise UserError(
            f"{path} is XML, but has no item or entry with a g:id, so it is not a Google Merchant Center "
            "feed. Other XML is not read: export the table as CSV."
        )
    return source


def _iter_products(path: Path) -> Iterator[NumberedRecord]:
    product_count = 0
    try:
        with streams.open_bytes(path) as file:
            for _, element in ElementTree.iterparse(file):
                if _get_local_name(element) in PRODUCT_TAGS:
                    product_count += 1
                    yield product_count, _read_product(element)
                    element.clear()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise UserError(f"{path} is not well-formed XML: {error}. Export the feed again.") from error


def _read_product(product: ElementTree.Element) -> dict[str, str]:
    values: dict[str, list[str]] = {}
    standard_values = {}
    for element in product:
        name, text = _get_local_name(element), "".join(element.itertext()).strip()
        if GOOGLE_NAMESPACE in element.tag:
            values.setdefault(f"g:{name}", []).append(text)
        elif name in STANDARD_TAGS and element.get("rel", "alternate") == "alternate":
            standard_values[f"g:{STANDARD_TAGS[name]}"] = element.get("href", text)
    return standard_values | {name: ",".join(texts) for name, texts in values.items()}


def _get_local_name(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]
