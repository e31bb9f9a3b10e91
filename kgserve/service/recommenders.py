"""The one constructor of a recommender, for the server, the export and the evaluation."""

import time
from typing import Protocol

from kgserve.index.eligibility.catalogue import Catalogue
from kgserve.index.realtime.state import EventState
from kgserve.index.recommender import Clock, Recommender
from kgserve.index.version import Version


class EventSource(Protocol):
    """The events of all users. The store's log, the trainer's dataset and a replay each implement it."""

    def get_event_state(self, catalogue: Catalogue) -> EventState:
        """Return the state that this source keeps up to date. `catalogue` groups variants into products."""


def build_recommender(
    version: Version | None, catalogue: Catalogue, event_source: EventSource, clock: Clock = time.time
) -> Recommender:
    """Bind `version` to `catalogue`. Without a version, no list is personal except buy-again."""
    return Recommender(version, catalogue, event_source.get_event_state(catalogue), clock)
