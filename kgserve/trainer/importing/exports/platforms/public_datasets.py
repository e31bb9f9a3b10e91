"""Public data sets and services whose column names the guesser does not know."""

from collections.abc import Sequence

import polars as pl

from kgserve.trainer.importing.exports.declaration import ExportFormat, match_columns
from kgserve.trainer.importing.exports.export_frame import ExportFrame
from kgserve.trainer.importing.exports.steps import Derive
from kgserve.trainer.importing.mapping import TableKind, Treatment

AMAZON_REVIEWS = ExportFormat(
    name="amazon-reviews",
    title="Amazon reviews",
    kind=TableKind.INTERACTIONS,
    signatures=[
        match_columns("reviewerID", "asin", "overall"),
        match_columns("user_id", "parent_asin", "rating"),
    ],
    # The metadata of the 2023 edition has only parent_asin, and `title` is the review's.
    aliases={
        "reviewerID": ["user_id"],
        "overall": ["rating"],
        "unixReviewTime": ["timestamp"],
        "parent_asin": ["asin"],
    },
    roles={
        "user_id": "reviewerID",
        "item_id": "parent_asin",
        "rating": "overall",
        "timestamp": "unixReviewTime",
        "title": None,
    },
)

AMAZON_METADATA = ExportFormat(
    name="amazon-reviews",
    title="Amazon reviews metadata",
    kind=TableKind.ITEMS,
    signatures=[match_columns("parent_asin", "main_category")],
    roles={"item_id": "parent_asin"},
    ignored_pattern="images.*|videos.*|features|details.*|boughttogether",
)

HM_TRANSACTIONS = ExportFormat(
    name="hm",
    title="H&M transactions",
    kind=TableKind.INTERACTIONS,
    signatures=[match_columns("t_dat", "customer_id", "article_id")],
    roles={"user_id": "customer_id", "item_id": "article_id", "timestamp": "t_dat"},
    default_event_type="purchase",
)

HM_ARTICLES = ExportFormat(
    name="hm",
    title="H&M articles",
    kind=TableKind.ITEMS,
    signatures=[match_columns("article_id", "product_code", "prod_name")],
    roles={
        "item_id": "article_id",
        "group": "product_code",
        "title": "prod_name",
        "description": "detail_desc",
    },
    ignored_pattern=".*(no|code|id)",  # each has a column of names beside it
)


def _has_label_of_first_column(columns: Sequence[str]) -> bool:
    return f"{columns[0]}Label".casefold() in map(str.casefold, columns)


class ReadLabelColumns:
    """The first variable is the item. A variable with a `...Label` beside it holds entities."""

    def apply(self, frame: ExportFrame) -> None:
        item_column = frame.columns[0]
        Derive({"graph node": pl.col(item_column)}).apply(frame)
        frame.roles |= {"item_id": item_column, "entity": "graph node"}
        frame.roles |= {"title": f"{item_column}Label", "description": f"{item_column}Description"}
        for column in frame.columns[1:]:
            holds_entities = frame.rows[column].cast(pl.String).str.contains(r"/entity/[QPL][0-9]+$").any()
            if holds_entities or column.endswith("Label"):
                frame.treatments[column] = Treatment.ATTRIBUTE


WIKIDATA_QUERY = ExportFormat(
    name="wikidata",
    title="Wikidata query results",
    kind=TableKind.ITEMS,
    signatures=[_has_label_of_first_column],
    steps=[ReadLabelColumns()],
)
