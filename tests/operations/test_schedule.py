import subprocess
import time
from contextlib import ExitStack
from datetime import datetime

import psutil
import pytest

from kgserve.index.version_files import load_version
from kgserve.store import registry
from kgserve.store.erasure import erase_user
from kgserve.store.errors import ConflictError
from kgserve.store.items import delete_item, put_items
from kgserve.store.model_store import ModelStore
from kgserve.store.records import Event
from kgserve.store.runs import list_runs
from kgserve.trainer.scheduling import generate_cron_times, generate_interval_times
from tests.deployment import (
    QUICK_MODEL,
    build_command,
    build_environment,
    generate_genre_events,
    populate_store,
    run_json,
    run_program,
    store_events,
)
from tests.servers import wait_until


class Scheduler(subprocess.Popen):
    def __init__(self, settings, log, *options):
        self.log = log
        with log.open("w") as output:
            super().__init__(
                build_command("trainer", "schedule", *options),
                env=build_environment(settings),
                stdout=output,
                stderr=output,
            )

    def __exit__(self, *_):
        self.terminate()
        super().__exit__(*_)

    def wait_for_log(self, text):
        start = len(self.log.read_text())
        wait_until(lambda: text in self.log.read_text()[start:])


@pytest.fixture
def settings(sqlite_settings):
    return sqlite_settings


def test_schedule_retrains_on_changes_and_pauses_after_rollback(database, settings, tmp_path):
    def wait_for_new_version():
        before = registry.find_live_version(database)
        name = wait_until(lambda: (live := registry.find_live_version(database)) != before and live)
        return load_version(ModelStore(settings).fetch(name))

    with Scheduler(settings, tmp_path / "log", "--every", "0.2s", "--force", *QUICK_MODEL) as scheduler:
        scheduler.wait_for_log("Failed")
        assert list_runs(database)[-1].status == "failed"
        with wait_until(lambda: _acquire_schedule_lock(database), ignoring=ConflictError):
            populate_store(settings, items=200)
        first = wait_for_new_version()
        scheduler.wait_for_log("Nothing has changed")

        with wait_until(lambda: _acquire_schedule_lock(database), ignoring=ConflictError):
            scheduler.wait_for_log("Another schedule")
            delete_item(database, "i0")
            erase_user(database, "u0")
            put_items(database, [("fresh", {"attributes": {"genre": ["g1"]}})])
            store_events(settings, [Event("newcomer", "fresh")])
        second = wait_for_new_version()
        assert set(first.item_ids) ^ set(second.item_ids) == {"i0", "fresh"}

        assert run_json(settings, "trainer", "models", "rollback")["live"] == first.name
        store_events(settings, generate_genre_events("later", users=10))
        scheduler.wait_for_log("paused after a rollback")
        assert registry.find_live_version(database) == first.name
        registry.promote_version(database, first.name, expected=first.name)
        assert wait_for_new_version().name != second.name
    assert scheduler.returncode == 0


def _acquire_schedule_lock(database):
    """The schedule's lock, held as by a schedule on another machine."""
    stack = ExitStack()
    stack.enter_context(database.lock("schedule"))
    return stack


def test_sigterm_stops_the_schedule_and_its_training(sqlite_settings, tmp_path):
    populate_store(sqlite_settings, items=200)
    options = ("--every", "1h", "--set", "epochs=100000")
    with Scheduler(sqlite_settings, tmp_path / "log", *options) as scheduler:
        scheduler.wait_for_log("Reading...")
        [training] = psutil.Process(scheduler.pid).children()
        assert "--warm" in training.cmdline()
    assert (scheduler.returncode, training.is_running()) == (0, False)
    assert "Traceback" not in scheduler.log.read_text()
    assert "stopped" in run_json(sqlite_settings, "trainer", "models", "list")["runs"][0]["message"]


def test_interval_schedule_skips_missed_times_without_drift(monkeypatch):
    due_times, actual = generate_interval_times(60), []
    for clock in 1000, 1010, 1200:
        monkeypatch.setattr(time, "time", lambda clock=clock: clock)
        actual.append(next(due_times))
    assert actual == [1000, 1060, 1240]


@pytest.fixture
def central_european_time():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


# In 2025 this zone skipped 02:00 to 03:00 on 30 March, and repeated it on 26 October.
@pytest.mark.parametrize(
    ("expression", "start", "expected"),
    [
        ("30 2 * * *", "10-26T01:00+02", ["10-26T02:30+02", "10-27T02:30+01"]),
        ("30 2 * * *", "10-26T02:10+01", ["10-27T02:30+01"]),
        (
            "*/30 * * * *",
            "10-26T02:10+02",
            ["10-26T02:30+02", "10-26T02:00+01", "10-26T02:30+01", "10-26T03:00+01"],
        ),
        ("30 2 * * *", "03-30T01:00+01", ["03-30T03:30+02", "03-31T02:30+02"]),
        ("@hourly", "03-30T00:30+01", ["03-30T01:00+01", "03-30T03:00+02", "03-30T04:00+02"]),
    ],
)
@pytest.mark.usefixtures("central_european_time")
def test_cron_fires_each_time_once_across_clock_changes(expression, start, expected, monkeypatch):
    def parse_time(text):
        return datetime.fromisoformat(f"2025-{text}").timestamp()

    clock = [parse_time(start)]
    monkeypatch.setattr(time, "time", lambda: clock[-1] + 1)
    due_times = generate_cron_times(expression)
    for _ in expected:
        clock.append(next(due_times))
    assert clock[1:] == [parse_time(text) for text in expected]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "exactly one of"),
        (("--cron", "0 0 3 * * *"), "has 6"),
        (("--cron", "0 0 31 2 *"), "five fields"),
        (("--every", "1h", "--set", "widht=3"), "Unknown training setting widht"),
    ],
)
def test_invalid_option_is_rejected_before_first_run(sqlite_settings, options, message):
    result = run_program(sqlite_settings, "trainer", "schedule", *options, timeout=60)
    assert (result.returncode, message in result.stderr, "Traceback" in result.stderr) == (1, True, False)


def test_schedule_imports_saved_sources_and_trains_although_one_fails(database, settings, tmp_path):
    (settings.home / "kgserve.toml").write_text(
        "[sources.broken]\nitems = 'absent.csv'\nsync = true\n[sources.log]\ninteractions = 'log.csv'\n"
    )
    rows = [f"{event.user_id},{event.item_id}\n" for event in generate_genre_events("u", users=60)]
    (settings.home / "log.csv").write_text("user,item\n" + "".join(rows))
    with Scheduler(settings, tmp_path / "schedule.log", "--every", "1h", *QUICK_MODEL) as scheduler:
        name = wait_until(lambda: registry.find_live_version(database))
    assert load_version(ModelStore(settings).fetch(name)).manifest.metrics["events"] == len(rows)
    assert "Failed: the import of source broken" in scheduler.log.read_text()
