"""The steps for exports in which a parent product has a row of its own beside its variants' rows."""

from dataclasses import dataclass

import polars as pl

from kgserve.trainer.importing.exports.export_frame import UNPUBLISHED, ExportFrame
from kgserve.trainer.importing.exports.expressions import parse_number, select_lowest


@dataclass(frozen=True)
class AssignParents:
    """Add `parent_id` to each row whose `item_id` is in another row's list `variant_ids`."""

    item_id: str
    variant_ids: pl.Expr
    parent_id: str

    def apply(self, frame: ExportFrame) -> None:
        if not frame.has_input(self.variant_ids):
            return
        item_ids = frame.evaluate(pl.col(self.item_id))
        links = pl.DataFrame({"parent": item_ids, "variant": frame.evaluate(self.variant_ids)})
        links = links.explode("variant").drop_nulls().unique("variant", keep="first", maintain_order=True)
        parent_ids = item_ids.replace_strict(
            links["variant"], links["parent"], default=None, return_dtype=pl.String
        )
        frame.set_column(self.parent_id, parent_ids)


@dataclass(frozen=True)
class SummarizeVariants:
    """Mark a parent as sold out if none of its variants is available, and give it their lowest price.

    If --column names another column than `item_id` as the id, `parent_id` is converted to its values.
    """

    item_id: str
    parent_id: str
    stock: str
    price: str

    def apply(self, frame: ExportFrame) -> None:
        is_variant = pl.col(self.parent_id).is_not_null()
        product = pl.coalesce(self.parent_id, self.item_id)
        is_unavailable = (parse_number(pl.col(self.stock)) <= 0).fill_null(False)
        if frame.find_column(UNPUBLISHED):
            is_unavailable |= pl.col(UNPUBLISHED)
        is_parent = ~is_variant & is_variant.any().over(product)
        is_offered = is_variant & ~is_unavailable
        if frame.find_column(self.price):
            price = pl.col(self.price)
            lowest_prices = (
                select_lowest(price.filter(mask)).over(product) for mask in (is_offered, is_variant)
            )
            prices = pl.when(is_parent).then(pl.coalesce(*lowest_prices, price)).otherwise(price)
            frame.set_column(self.price, frame.evaluate(prices))
        if frame.find_column(self.stock):
            stock = (
                pl.when(is_parent & ~is_offered.any().over(product)).then(pl.lit("0")).otherwise(self.stock)
            )
            frame.set_column(self.stock, frame.evaluate(stock))
        id_column = frame.find_role_column("item_id", self.item_id)
        if id_column and id_column != frame.find_column(self.item_id) and frame.find_column(self.parent_id):
            requested_id = pl.col(id_column).filter(~is_variant).first().over(product)
            parent_ids = pl.when(is_variant).then(pl.coalesce(requested_id, self.parent_id))
            frame.set_column(self.parent_id, frame.evaluate(parent_ids))
