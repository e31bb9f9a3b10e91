"""Generate 30 days of synthetic served lists and one experiment, to populate the console.

The click rates are constants of this module. They do not measure the model's quality.
"""

import random

from kgserve.store.database import get_current_time, open_database
from kgserve.store.events import write_events
from kgserve.store.online.experiments import Experiment, ExperimentArm, start_experiment
from kgserve.store.online.served import DAY, FALLBACK, ServedList, create_request_id, record_lists
from kgserve.store.records import Event
from kgserve.store.registry import find_live_version
from kgserve.store.settings import Settings
from kgserve.store.snapshot import read_snapshot
from kgserve.store.users import read_user_ids

TRAFFIC_DAYS = 30
LISTS_PER_VIEW = 2
SOURCE_WEIGHTS = {"personal": 50, "similar": 28, "together": 12, "again": 6, FALLBACK: 4}
CLICK_RATES = {"personal": 0.13, "similar": 0.1, "together": 0.16, "again": 0.19}
POPULAR_CLICK_RATE = 0.08
PURCHASE_RATE = 0.15  # conditional on a click


def add_traffic(settings: Settings) -> None:
    """Record LISTS_PER_VIEW lists shortly before each recent view, and click events for some of them.

    Each click is on the viewed item, so it adds no new item to the user's history.
    """
    rng, end_time = random.Random(0), get_current_time()
    arms = [ExperimentArm("bestsellers", "popular"), ExperimentArm("kgserve", "live")]
    experiment = Experiment("synthetic-trial", arms, ["personal"], end_time - 21 * DAY, end_time - 7 * DAY)
    with open_database(settings) as database:
        snapshot, user_ids, version = (
            read_snapshot(database),
            read_user_ids(database),
            find_live_version(database),
        )
        item_ids, stored_events = {item.key: item.item_id for item in snapshot.items}, snapshot.events
        view_mask = (stored_events.types == snapshot.type_names.index("view")) & (
            stored_events.times > (end_time - TRAFFIC_DAYS * DAY) / 1e6
        )
        lists, events = [], []
        for event_index in view_mask.nonzero()[0].repeat(LISTS_PER_VIEW):
            user_id, item_id = (
                user_ids[stored_events.user_keys[event_index]],
                item_ids[stored_events.item_keys[event_index]],
            )
            time = float(stored_events.times[event_index]) - rng.uniform(5, 50)
            source = rng.choices(list(SOURCE_WEIGHTS), list(SOURCE_WEIGHTS.values()))[0]
            served = _build_served_list(experiment, user_id, version or "", source, round(time * 1e6))
            lists.append(served)
            if rng.random() < CLICK_RATES.get(served.source, POPULAR_CLICK_RATE):
                event_type = "purchase" if rng.random() < PURCHASE_RATE else "click"
                events.append(
                    Event(user_id, item_id, event_type, timestamp=time + 2, request_id=served.request_id)
                )
        start_experiment(database, experiment)
        write_events(database, settings, [events])
        record_lists(database, lists, settings.keep_lists_days)


def _build_served_list(
    experiment: Experiment, user_id: str, version: str, source: str, time: int
) -> ServedList:
    if source in experiment.sources and experiment.started_at <= time <= (experiment.stopped_at or time):
        arm = experiment.assign_arm(user_id)
        version, source = ("", "popular") if arm.kind == "popular" else (version, source)
        return ServedList(create_request_id(time), user_id, version, source, experiment.name, arm.name)
    return ServedList(create_request_id(time), user_id, version, source)
