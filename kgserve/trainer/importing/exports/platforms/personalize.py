"""The interactions and items data sets of Amazon Personalize."""

from kgserve.trainer.importing.exports.declaration import ExportFormat, match_columns, match_patterns
from kgserve.trainer.importing.mapping import TableKind, Treatment

INTERACTIONS = ExportFormat(
    name="personalize",
    title="Amazon Personalize interactions",
    kind=TableKind.INTERACTIONS,
    signatures=[
        match_patterns("USER_ID", "ITEM_ID", "TIMESTAMP"),
        match_columns("USER_ID", "ITEM_ID", "TIMESTAMP", "EVENT_TYPE", "EVENT_VALUE"),
    ],
    roles={"user_id": "USER_ID", "item_id": "ITEM_ID", "timestamp": "TIMESTAMP", "type": "EVENT_TYPE"},
    event_types={
        **dict.fromkeys(["Watch", "Play", "Stream", "Listen", "Read", "Download"], "view"),
        "StartCheckout": "cart",
        **dict.fromkeys(["ViewCart", "UpdateQuantity"], "skip"),
    },
)

ITEMS = ExportFormat(
    name="personalize",
    title="Amazon Personalize items",
    kind=TableKind.ITEMS,
    signatures=[
        match_columns("ITEM_ID", "CREATION_TIMESTAMP"),
        match_columns("ITEM_ID", "CATEGORY_L1"),
        match_patterns("ITEM_ID", "GENRES"),
    ],
    roles={"item_id": "ITEM_ID", "description": "PRODUCT_DESCRIPTION", "published_at": None},
    # Only "|" separates the values of a categorical field.
    treatments=dict.fromkeys(
        [
            *("GENRES", "GENRE_L2", "GENRE_L3", "CATEGORY_L1", "CATEGORY_L2", "CATEGORY_L3", "AGE_GROUP"),
            *("GENDER", "ADULT", "CONTENT_OWNER", "CONTENT_CLASSIFICATION"),
        ],
        Treatment.ATTRIBUTE,
    ),
    ignored_pattern="creationtimestamp",
)
