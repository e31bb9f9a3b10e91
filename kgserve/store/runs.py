"""The history of training runs, with the status and message of each."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

from sqlalchemy import ColumnElement, insert, select, update

from kgserve.store.database import Database, get_current_time
from kgserve.store.errors import ConflictError, UnavailableError, UserError
from kgserve.store.registry import TRAINING, is_schedule_paused, list_versions
from kgserve.store.tables import runs
from kgserve.store.vocabulary import find_next_key

Status = Literal["running", "promoted", "published", "rejected", "failed"]
"""`published` means that the version passed the promotion check, and --no-promote kept it from going live."""
KILLED_MESSAGE = "The trainer was stopped or killed before it finished."


class RunRecord(NamedTuple):
    key: int
    started_at: int
    finished_at: int | None
    status: Status
    version: str | None
    message: str | None
    data_revision: int


class TrainingStatus(NamedTuple):
    active_run: RunRecord | None
    last_run: RunRecord | None  # the last run that finished
    schedule_paused: bool


@dataclass
class RunOutcome:
    """The result that a training run fills in before it ends."""

    version: str | None = None
    passed: bool = False
    promoted: bool = False
    message: str | None = None

    @property
    def status(self) -> Status:
        return "promoted" if self.promoted else "published" if self.passed else "rejected"


@contextmanager
def record_training_run(database: Database) -> Iterator[RunOutcome]:
    """Hold the training lock and record the run, with the reason if it fails."""
    outcome, key = RunOutcome(), None
    try:
        with database.lock(TRAINING):
            close_killed_runs(database)
            key = _insert_run(database)
            yield outcome
            _finish_runs(database, runs.c.key == key, outcome.status, outcome)
    except BaseException as error:
        # Recorded without the lock, because losing the lock is one of the reasons to record.
        if key is not None:
            outcome.message = _describe_error(error)
            with suppress(UnavailableError):  # the original error is the one to raise
                _finish_runs(database, runs.c.key == key, "failed", outcome)
        raise


def _insert_run(database: Database) -> int:
    with database.write() as writer:
        key = find_next_key(writer.connection, runs)
        values = {
            "key": key,
            "started_at": get_current_time(),
            "status": "running",
            "data_revision": writer.state.revision,
        }
        writer.connection.execute(insert(runs), values)
    return key


def _describe_error(error: BaseException) -> str:
    if isinstance(error, UserError):
        return str(error)
    return repr(error) if isinstance(error, Exception) else KILLED_MESSAGE


def close_killed_runs(database: Database) -> None:
    """Mark each run that is still recorded as running as failed. The caller holds the training lock."""
    _finish_runs(database, runs.c.status == "running", "failed", RunOutcome(message=KILLED_MESSAGE))


def _finish_runs(
    database: Database, condition: ColumnElement[bool], status: Status, outcome: RunOutcome
) -> None:
    values = {
        "finished_at": get_current_time(),
        "status": status,
        "version": outcome.version,
        "message": outcome.message,
    }
    with database.transaction() as connection:
        connection.execute(update(runs).where(condition), values)


def detect_killed_runs(database: Database) -> None:
    """Call `close_killed_runs` if the training lock is free, which means that no run is active."""
    if any(run.status == "running" for run in list_runs(database, 1)):
        with suppress(ConflictError, UnavailableError), database.lock(TRAINING):
            close_killed_runs(database)


def read_training_status(database: Database) -> TrainingStatus:
    """Return the state that the API, the console, the metrics and the doctor all report."""
    detect_killed_runs(database)
    recent_runs = list_runs(database, 2)
    return TrainingStatus(
        next((run for run in recent_runs if run.status == "running"), None),
        next((run for run in recent_runs if run.status != "running"), None),
        is_schedule_paused(list_versions(database)),
    )


def list_runs(database: Database, limit: int = 10) -> list[RunRecord]:
    """Return the last `limit` runs, newest first."""
    with database.connect() as connection:
        return [
            RunRecord(*row)
            for row in connection.execute(select(runs).order_by(runs.c.key.desc()).limit(limit))
        ]
