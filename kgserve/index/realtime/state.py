"""The state that is derived from the event log, as a recommender reads it."""

from dataclasses import dataclass

from kgserve.index.events import EventRules
from kgserve.index.realtime.activity import Activity


@dataclass
class EventState:
    """Shared by the recommenders of all versions. Its owner may replace a field between two batches."""

    rules: EventRules
    activity: Activity
