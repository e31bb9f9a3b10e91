"""The time and memory of a worker's real-time state, and the cost of following new events."""

import random
import statistics
import time

from benchmarks import load
from kgserve.index.eligibility.catalogue import Catalogue
from kgserve.service.event_log import EventLog
from kgserve.store.catalogue import read_changes
from kgserve.store.database import open_database, read_state
from kgserve.store.events import write_events
from kgserve.store.records import Event

UPDATE_SIZES, REPEAT_COUNT = (1, 100), 20


def main(data: load.DataArgument, database_url: load.DatabaseUrlOption = None) -> None:
    with load.create_deployment(data, database_url, None) as settings, open_database(settings) as database:
        catalogue, log = Catalogue.from_changes(read_changes(database, 0)), EventLog(database, settings)
        activity = log.get_event_state(catalogue).activity
        log.read_all_events(catalogue)  # timed again, without the loading of the kernels
        size = sum(
            part.entries.nbytes + part.spans.nbytes for part in (activity.by_user, activity.by_product)
        )
        print(f"{read_state(database).events:,} events: {log.rebuild_seconds:.2f} s, {size / 2**20:.0f} MiB")

        generator, user_ids, item_ids = random.Random(0), load.list_user_ids(settings), list(catalogue.keys)
        for event_count in UPDATE_SIZES:
            durations = []
            for _ in range(REPEAT_COUNT):
                events = [
                    Event(generator.choice(user_ids), generator.choice(item_ids)) for _ in range(event_count)
                ]
                write_events(database, settings, [events])
                sequence, start_time = read_state(database).sequence, time.perf_counter()
                log.apply_update(log.read_new_events(sequence, catalogue))
                durations.append(time.perf_counter() - start_time)
            print(f"update with {event_count} new events: {statistics.median(durations) * 1000:.1f} ms")
