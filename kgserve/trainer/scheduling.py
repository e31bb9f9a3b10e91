"""Scheduled training. Each run is a separate process, so a failed run cannot affect the next."""

import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import TextIO

from croniter import CroniterError, croniter

from kgserve.store import registry, runs
from kgserve.store.database import Database, read_state
from kgserve.store.errors import ConflictError, UserError
from kgserve.store.model_store import ModelStore
from kgserve.store.settings import Settings
from kgserve.trainer.options import print_status

STOP_TIMEOUT_SECONDS = 8  # Docker sends SIGKILL after 10
MAX_CLOCK_CHANGE = timedelta(hours=3)


def generate_interval_times(interval_seconds: float) -> Iterator[float]:
    """Yield the current time, then one every `interval_seconds`. Times that pass during a run are skipped."""
    start = time.time()
    yield start
    while True:
        yield start + ((time.time() - start) // interval_seconds + 1) * interval_seconds


def generate_cron_times(expression: str) -> Iterator[float]:
    """Yield the next time that matches `expression`. An invalid one raises UserError immediately."""
    usage = "--cron takes five fields, such as '0 3 * * *' for 03:00 daily"
    # croniter reads a sixth field as seconds, while other schedulers put the seconds first.
    if (field_count := len(expression.split())) != 5 and not expression.startswith("@"):
        raise UserError(f"{usage}; {expression!r} has {field_count}.")
    try:
        find_next_cron_time(expression, time.time())
    except CroniterError as error:
        raise UserError(f"{usage}: {error}") from error

    def generate_times() -> Iterator[float]:
        due_time = 0.0
        while True:
            yield (due_time := find_next_cron_time(expression, max(time.time(), due_time)))

    return generate_times()


def find_next_cron_time(expression: str, after: float) -> float:
    """Return the first Unix time later than `after` that matches `expression` in the local time zone.

    When the clock is set back, an expression that matches every hour runs in both passes of the repeated
    hour, and any other in the first only. A time that the clock skips runs that much later.
    """
    local_time = datetime.fromtimestamp(after)
    matches = croniter(expression, local_time - MAX_CLOCK_CHANGE)
    folds = (0, 1) if matches.expanded[1] == ["*"] else (0,)
    due_times: list[float] = []
    # Near a clock change, local times and Unix times have different orders, so all nearby ones are compared.
    while not due_times or matches.get_current(datetime) < local_time + MAX_CLOCK_CHANGE:
        match = matches.get_next(datetime)
        due_times += [due for fold in folds if (due := match.replace(fold=fold).timestamp()) > after]
    return min(due_times)


def run_schedule(
    database: Database, settings: Settings, due_times: Iterator[float], options: Sequence[str]
) -> None:
    """Train with the command-line `options` at each of `due_times`, until SIGTERM or Ctrl-C."""
    store = ModelStore(settings)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for due_time in due_times:
            if due_time > time.time():
                _log_message(f"Next run at {_format_time(due_time)}.")
            # Short sleeps, so that a suspended machine or an adjusted clock does not delay the run.
            while (remaining_seconds := due_time - time.time()) > 0:
                time.sleep(min(remaining_seconds, 30))
            try:
                with database.lock("schedule"):
                    _run_if_needed(database, store, settings, options)
            except ConflictError as error:
                _log_message(f"Skipped: {error}")
            except UserError as error:
                _log_message(f"Failed: {error}")
    except KeyboardInterrupt:
        _log_message("Stopped.")


def _run_if_needed(database: Database, store: ModelStore, settings: Settings, options: Sequence[str]) -> None:
    for name in settings.sources:
        _import_source(settings, name)
    with database.lock(registry.TRAINING):
        runs.close_killed_runs(database)
    if reason := _find_skip_reason(database):
        _log_message(f"Skipped: {reason}")
        return
    _log_message("Training.")
    status = _run_trainer_process(["train", "--warm", "--keep-settings", *options])
    with database.lock(registry.TRAINING):
        runs.close_killed_runs(database)
        removed = registry.prune_versions(database, store, settings.keep_versions)
    live = registry.find_live_version(database) or "none"
    _log_message(
        f"Failed: training ended with status {status}. Live version: {live}."
        if status
        else f"Done. Live version: {live}."
    )
    if removed:
        _log_message(f"Pruned {', '.join(removed)}.")


def _import_source(settings: Settings, name: str) -> None:
    """Import [sources.`name`]. Its report goes to the log, since standard output is for training results."""
    _log_message(f"Importing source {name}.")
    if status := _run_trainer_process(["import", f"--source={name}", f"--home={settings.home}"], sys.stderr):
        _log_message(f"Failed: the import of source {name} ended with status {status}. Continuing.")


def _find_skip_reason(database: Database) -> str | None:
    if registry.is_schedule_paused(registry.list_versions(database)):
        return registry.SCHEDULE_PAUSED_MESSAGE
    last_runs = runs.list_runs(database, 1)
    if any(
        run.status != "failed" and run.data_revision == read_state(database).revision for run in last_runs
    ):
        return "Nothing has changed since the last run."
    return None


def _run_trainer_process(arguments: list[str], stdout: TextIO | None = None) -> int:
    command = [sys.executable, "-m", "kgserve.trainer", *arguments]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=stdout) as process:
        try:
            return process.wait()
        except KeyboardInterrupt:
            process.terminate()  # the next training resumes from its checkpoint
            try:
                process.wait(STOP_TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
            raise


def _format_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")


def _log_message(message: str) -> None:
    print_status(f"{_format_time(time.time())} {message}")
