"""The store's event log as an event source. One reader serves all versions and experiment arms."""

import time
from typing import NamedTuple

import numpy as np

from kgserve.index.arrays import Rows
from kgserve.index.eligibility.catalogue import Catalogue
from kgserve.index.events import SECONDS_PER_DAY, EventRules
from kgserve.index.realtime.activity import Activity, UserTimelines
from kgserve.index.realtime.state import EventState
from kgserve.service.events import build_event_rules, group_by_user
from kgserve.store import event_log, tables
from kgserve.store.columns import EventColumns
from kgserve.store.database import Database, read_state
from kgserve.store.settings import Settings
from kgserve.store.vocabulary import read_names


class LogEpoch(NamedTuple):
    """The revisions that must be unchanged for an incremental update of the state."""

    history_revision: int
    grouping_digest: int
    window_step: int

    @classmethod
    def from_revisions(cls, history_revision: int, sequence: int, catalogue: Catalogue) -> "LogEpoch":
        return cls(history_revision, catalogue.grouping_digest, sequence // event_log.WINDOW_STEP)


class LogPosition(NamedTuple):
    sequence: int
    epoch: LogEpoch
    window: event_log.WindowStart


class LogUpdate(NamedTuple):
    position: LogPosition
    rules: EventRules
    change: Activity | UserTimelines  # the whole state, or the users with new events


class EventLog:
    """The `read_` methods may run in any thread. `apply_update` must not run while a recommender ranks."""

    position: LogPosition

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings
        self._state: EventState | None = None
        self.rebuild_seconds = 0.0  # the CPU and database time of the last `read_all_events`

    @property
    def state(self) -> EventState:
        assert self._state, "get_event_state was not called"
        return self._state

    def get_event_state(self, catalogue: Catalogue) -> EventState:
        if self._state is None:
            self._state = EventState(self.read_rules(), Activity())
            self.apply_update(self.read_all_events(catalogue))
        return self._state

    def read_rules(self) -> EventRules:
        with self._database.connect() as connection:
            return build_event_rules(read_names(connection, tables.event_types), self._settings)

    def read_all_events(self, catalogue: Catalogue) -> LogUpdate:
        start_time, state = time.monotonic(), read_state(self._database)
        epoch = LogEpoch.from_revisions(state.history_revision, state.sequence, catalogue)
        product_keys, rules = catalogue.product_keys, self.read_rules()
        window = event_log.find_window_start(self._database, state.sequence)
        chunks = event_log.read_all_histories(self._database, state, window)
        activity = Activity()
        activity.replace_users(
            UserTimelines.concatenate([_build_timelines(chunk, rules, product_keys) for chunk in chunks])
        )
        self.rebuild_seconds = time.monotonic() - start_time
        return LogUpdate(LogPosition(state.sequence, epoch, window), rules, activity)

    def read_new_events(self, sequence: int, catalogue: Catalogue) -> LogUpdate:
        position, rules = self.position, self.state.rules
        columns = event_log.read_new_histories(self._database, position.sequence, sequence, position.window)
        if columns.types.max(initial=0) >= len(rules.weights):
            rules = self.read_rules()
        timelines = _build_timelines(columns, rules, catalogue.product_keys)
        return LogUpdate(position._replace(sequence=sequence), rules, timelines)

    def apply_update(self, update: LogUpdate) -> None:
        self.replace_rules(update.rules)
        if isinstance(update.change, Activity):
            self.state.activity = update.change
        else:
            self.state.activity.replace_users(update.change)
        self.position = update.position

    def replace_rules(self, rules: EventRules) -> None:
        """Keep whichever rules cover more event types, since concurrent reads may finish in any order."""
        self.state.rules = max(self.state.rules, rules, key=lambda each: len(each.weights))


def _build_timelines(columns: EventColumns, rules: EventRules, product_keys: Rows) -> UserTimelines:
    # A timestamp far in the future would stay the latest for ever, so it counts as undated.
    times = np.where(columns.times > time.time() + SECONDS_PER_DAY, np.nan, columns.times)
    user_keys = np.unique(columns.user_keys)
    batch = group_by_user(columns._replace(times=times), user_keys)
    return UserTimelines.from_events(user_keys, batch, rules, product_keys)
