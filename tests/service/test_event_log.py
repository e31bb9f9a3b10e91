import time

import numpy as np

from kgserve.index.eligibility.catalogue import Catalogue
from kgserve.index.events import SECONDS_PER_DAY as DAY
from kgserve.service.event_log import EventLog
from kgserve.store import event_log
from kgserve.store.catalogue import read_changes
from kgserve.store.database import read_state
from kgserve.store.events import write_events
from kgserve.store.records import Event


def count_users(log, catalogue, item_ids):
    counts = log.get_event_state(catalogue).activity.counts.get_counts(
        np.array(catalogue.find_keys(item_ids))
    )
    return counts[-1].tolist()


def test_window_keeps_the_latest_events_when_older_ones_arrive_later(database, settings, monkeypatch):
    for name, value in {"WINDOW_EVENTS": 100, "WINDOW_STEP": 50, "CHUNK_EVENTS": 40}.items():
        monkeypatch.setattr(event_log, name, value)
    now = time.time()
    recent = [Event(f"recent-{n}", "current", timestamp=now - n) for n in range(60)]
    old = [Event(f"old-{n}", "archived", timestamp=now - (400 + n) * DAY) for n in range(340)]
    write_events(database, settings, [recent, old])
    catalogue, running = Catalogue.from_changes(read_changes(database, 0)), EventLog(database, settings)
    assert count_users(running, catalogue, ["current", "archived"]) == [60, 41]

    late_events = [
        Event("recent-0", "archived"),
        Event("old-300", "current"),
        Event("new", "archived", timestamp=1),
    ]
    write_events(database, settings, [late_events])
    running.apply_update(running.read_new_events(read_state(database).sequence, catalogue))
    for log in (running, EventLog(database, settings)):
        assert count_users(log, catalogue, ["current", "archived"]) == [61, 42]
