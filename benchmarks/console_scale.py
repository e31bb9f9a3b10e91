"""The load time of each console page with ten million synthetic events and a large experiment."""

import subprocess
import sys
import time
from contextlib import closing
from itertools import repeat
from pathlib import Path

import numpy as np

from benchmarks import load
from benchmarks.console import format_elapsed_time, measure_page_loads, read_cpu_seconds
from kgserve.store import tables
from kgserve.store.database import Database, get_current_time, open_database
from kgserve.store.event_types import add_type_codes
from kgserve.store.items import create_items
from kgserve.store.online.event_counts import count_new_events
from kgserve.store.online.experiments import Experiment, ExperimentArm, start_experiment
from kgserve.store.online.served import DAY, ServedList, create_request_id, record_lists
from kgserve.store.registry import find_live_version
from kgserve.store.settings import Settings
from kgserve.store.sql import insert_rows
from kgserve.store.users import add_users

ITEM_COUNT, EVENTS_PER_USER, USERS_PER_BATCH = 50_000, 20, 10_000
TYPE_FRACTIONS = {"view": 0.8, "cart": 0.12, "purchase": 0.08}
HISTORY_DAYS, EXPERIMENT_DAYS = 365, 14


def insert_events(database: Database, first_user: int, rng: np.random.Generator) -> None:
    """Insert the events of USERS_PER_BATCH new users directly, which is faster than an import."""
    count = USERS_PER_BATCH * EVENTS_PER_USER
    with database.write() as writer:
        user_keys = add_users(writer, [f"customer-{first_user + n}" for n in range(USERS_PER_BATCH)])
        type_codes = add_type_codes(writer.connection, TYPE_FRACTIONS)
        columns = {
            "sequence": writer.state.sequence + 1 + np.arange(count),
            "user_key": np.repeat(list(user_keys.values()), EVENTS_PER_USER),
            "item_key": 1 + (ITEM_COUNT * rng.random(count) ** 3).astype(int),
            "type": rng.choice(
                [type_codes[name] for name in TYPE_FRACTIONS], count, p=[*TYPE_FRACTIONS.values()]
            ),
            "time": get_current_time() - rng.integers(HISTORY_DAYS * DAY, size=count),
        }
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        insert_rows(writer.connection, tables.events, list(columns), rows)
        writer.state.sequence += count
        writer.state.events += count
        writer.mark_history_changed()


def populate_database(database: Database, settings: Settings, event_count: int, enrolled_count: int) -> None:
    """Train on the first batch of users, then add the others and enrol some of them in an experiment."""
    rng, user_count = np.random.default_rng(0), event_count // EVENTS_PER_USER
    with database.write() as writer:
        create_items(writer, [f"product-{n}" for n in range(ITEM_COUNT)])
    insert_events(database, 0, rng)
    command = [sys.executable, "-m", "kgserve.trainer", "train", "--model", "paths", "--force"]
    variables = [
        f"KGSERVE_HOME={settings.home}",
        *[f"KGSERVE_DATABASE_URL={settings.database_url}"] * (not database.embedded),
    ]
    subprocess.run(["env", *variables, *command], check=True)
    counting_seconds = 0.0
    for first_user in range(USERS_PER_BATCH, user_count, USERS_PER_BATCH):
        insert_events(database, first_user, rng)
        start_time = time.thread_time()
        count_new_events(database)
        counting_seconds += time.thread_time() - start_time
    print(f"Totalling the events took {counting_seconds:.1f} s of this process's CPU time")

    arms = [ExperimentArm("control", "popular"), ExperimentArm("challenger", "live")]
    experiment = Experiment("benchmark", arms, ["personal"], get_current_time() - EXPERIMENT_DAYS * DAY)
    start_experiment(database, experiment)
    user_ids = [f"customer-{n}" for n in rng.choice(user_count, enrolled_count, replace=False)]
    request_ids = map(
        create_request_id,
        np.sort(get_current_time() - rng.integers(EXPERIMENT_DAYS * DAY, size=enrolled_count)).tolist(),
    )
    lists = [
        ServedList(
            request_id, user_id, version, "personal", experiment.name, experiment.assign_arm(user_id).name
        )
        for request_id, user_id, version in zip(
            request_ids, user_ids, repeat(find_live_version(database) or "")
        )
    ]
    record_lists(database, lists, settings.keep_lists_days)
    database.analyze()


def main(
    home: Path, database_url: load.DatabaseUrlOption = None, events: int = 10_000_000, enrolled: int = 100_000
) -> None:
    """Populate the new directory HOME, or reuse it if this benchmark made it, and open each page."""
    settings, is_new = Settings(home=home.resolve(), database_url=database_url), not home.exists()
    if is_new:
        with open_database(settings) as database:
            populate_database(database, settings, events, enrolled)
    with load.start_kgserve(settings, cache=False) as server:
        measure_page_loads(server, "customer-1")
        with closing(server.connect()) as connection:
            for text in "customer-123", "customer-1234", "c":  # the first search builds the index
                start_time, start_cpu_seconds = time.perf_counter(), read_cpu_seconds(server)
                connection.request("GET", f"/console/pages/search?text={text}", headers=load.HEADERS)
                connection.getresponse().read()
                print(
                    f"{'search for ' + text:32}{format_elapsed_time(server, start_time, start_cpu_seconds)}"
                )
