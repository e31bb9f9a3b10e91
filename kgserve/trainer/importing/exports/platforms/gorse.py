"""The feedback and item exports of Gorse, as JSON Lines or in the CSV form of older releases."""

from kgserve.trainer.importing.exports.declaration import ExportFormat, match_columns
from kgserve.trainer.importing.exports.nested_steps import PivotJson
from kgserve.trainer.importing.mapping import TableKind, Treatment

FEEDBACK = ExportFormat(
    name="gorse",
    title="Gorse feedback",
    kind=TableKind.INTERACTIONS,
    signatures=[match_columns("FeedbackType", "UserId", "ItemId")],
    roles={"user_id": "UserId", "item_id": "ItemId", "type": "FeedbackType", "timestamp": "Timestamp"},
    event_types={"read": "view", "star": "like", "share": "like"},
)

ITEMS = ExportFormat(
    name="gorse",
    title="Gorse items",
    kind=TableKind.ITEMS,
    signatures=[match_columns("ItemId", "IsHidden"), match_columns("ItemId", "Timestamp", "Labels")],
    aliases={"Comment": ["description"]},
    steps=[PivotJson("Labels")],
    roles={"item_id": "ItemId", "hidden": "IsHidden", "published_at": "Timestamp", "description": "Comment"},
    treatments=dict.fromkeys(["Categories", "Labels"], Treatment.ATTRIBUTE),
    ignored_pattern="labels.*embedding",
)
