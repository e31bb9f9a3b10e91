"""Combine the rows of an items table that has a row for each market or warehouse of an item."""

import re

import polars as pl

from kgserve.store.errors import UserError
from kgserve.store.records import STOCK
from kgserve.trainer.importing.items.batch import ItemBatch
from kgserve.trainer.importing.report import FileReport

MARKET_PATTERN = (
    r"(market|region|country|locale|currency|channel|warehouse|store|site|location)s?(_id|_code)?"
)


def combine_market_rows(batch: ItemBatch, report: FileReport) -> ItemBatch:
    """Give each item the markets in which it is in stock, their price, and their total stock.

    An item has one price, so rows in stock with different prices are an error.
    """
    market_columns = {
        name: column
        for name, column in (batch.attributes | batch.properties).items()
        if re.fullmatch(MARKET_PATTERN, name)
    }
    has_offers = STOCK in batch.properties or "price" in batch.properties
    if not market_columns or not has_offers or not batch.item_ids.is_duplicated().any():
        return batch
    no_numbers = pl.repeat(None, batch.item_ids.len(), dtype=pl.Float64, eager=True)
    stock, price = pl.col("stock"), pl.col("price")
    has_markets = pl.struct(list(market_columns)).n_unique().over("item_id") > 1
    rows = pl.DataFrame(
        {
            "item_id": batch.item_ids,
            "stock": batch.properties.get(STOCK, no_numbers),
            "price": batch.properties.get("price", no_numbers),
            **market_columns,
        }
    ).with_columns(has_markets=has_markets, is_in_stock=(stock > 0).fill_null(True))
    if not rows["has_markets"].any():
        return batch
    is_offered = pl.col("is_in_stock") | ~pl.col("is_in_stock").any().over("item_id")
    rows = rows.with_columns(keep=is_offered | ~pl.col("has_markets"))
    names = " and ".join(market_columns)
    prices = rows.filter("has_markets", "is_in_stock", price.is_not_null())
    if (conflicts := prices.filter(price.n_unique().over("item_id") > 1)).height:
        item_id = conflicts["item_id"][0]
        raise UserError(
            f"{report.file} has a row for each {names} of the item {item_id!r}, with different prices, and "
            "an item has one price. Make each market's row a variant: give it an id of its own, such as "
            f"{item_id}-1, and put {item_id} in a column named group. Or skip the prices with --column "
            "ignore=NAME."
        )
    if STOCK in batch.properties:
        total_stock = pl.when(stock.is_not_null().all()).then(stock.clip(0).sum()).over("item_id")
        total_stock = pl.when("has_markets").then(total_stock).otherwise(stock)
        batch.properties[STOCK] = rows.select(total_stock).to_series()
    report.add_note(
        f"An item with a row for each {names} is in those where it is in stock, with their total stock."
    )
    return batch.filter_rows(rows["keep"])
