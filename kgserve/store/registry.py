"""The registry of model versions: publishing, promotion, rollback and pruning."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, insert, select, update

from kgserve.store.database import Database, get_current_time
from kgserve.store.errors import ConflictError, LockLostError, NotFoundError, UnavailableError
from kgserve.store.metadata import find_metadata, write_metadata
from kgserve.store.model_store import ModelStore
from kgserve.store.tables import comparisons, experiments, runs, versions

TRAINING = "training"  # the lock that a process holds while it adds or removes versions
# A worker keeps using a version briefly after another one is promoted.
GRACE_MICROSECONDS = 60_000_000
SCHEDULE_PAUSED_MESSAGE = (
    "Scheduled training is paused after a rollback. `trainer models promote VERSION` resumes it."
)
PENDING_REMOVALS_KEY = "pending_version_removals"  # unregistered versions whose files are not yet deleted


class VersionRecord(NamedTuple):
    name: str
    created_at: int
    manifest: dict[str, Any]
    verdict: dict[str, Any]
    live: bool
    promoted_at: int | None  # when it last went live
    retired_at: int | None  # when it last stopped being live
    rolled_back: bool


def publish_version(
    database: Database,
    store: ModelStore,
    source_directory: Path,
    name: str,
    manifest: Mapping[str, Any],
    verdict: Mapping[str, Any],
) -> None:
    """Copy `source_directory` into `store` and register it as version `name`, without promoting it."""
    store.publish(source_directory, name)
    row = {"name": name, "created_at": get_current_time(), "manifest": manifest, "verdict": verdict}
    try:
        with database.transaction() as connection:
            connection.execute(insert(versions), row)
    except LockLostError:
        store.remove(name)
        raise


def list_versions(database: Database) -> list[VersionRecord]:
    """Return all registered versions, newest first."""
    with database.connect() as connection:
        return _select_versions(connection)


def _select_versions(connection: Connection) -> list[VersionRecord]:
    return [
        VersionRecord(*row)
        for row in connection.execute(select(versions).order_by(versions.c.created_at.desc()))
    ]


def get_version(database: Database, name: str) -> VersionRecord:
    with database.connect() as connection:
        return _select_version(connection, name)


def _select_version(connection: Connection, name: str) -> VersionRecord:
    if row := connection.execute(select(versions).where(versions.c.name == name)).first():
        return VersionRecord(*row)
    raise NotFoundError(f"There is no version {name!r}. `trainer models list` shows those that exist.")


def find_live_version(database: Database) -> str | None:
    with database.connect() as connection:
        return _select_live_name(connection)


def _select_live_name(connection: Connection) -> str | None:
    name: str | None = connection.scalar(select(versions.c.name).where(versions.c.live))
    return name


def promote_version(database: Database, name: str, *, expected: str | None, rollback: bool = False) -> None:
    """Make `name` live if `expected` is live. With `rollback`, mark `expected` as rolled back."""
    with database.write() as writer:
        connection = writer.connection
        _select_version(connection, name)
        check_live_version(_select_live_name(connection), expected)
        promotion_time = get_current_time()
        retire = update(versions).where(versions.c.live, versions.c.name != name)
        connection.execute(retire.values(live=False, retired_at=promotion_time, rolled_back=rollback))
        target = update(versions).where(versions.c.name == name)
        connection.execute(target.values(live=True, promoted_at=promotion_time, rolled_back=False))
        is_unpromoted = runs.c.version == name, runs.c.status.not_in(("running", "failed"))
        connection.execute(update(runs).where(*is_unpromoted).values(status="promoted"))


def check_live_version(live_name: str | None, expected: str | None) -> None:
    """Raise ConflictError unless `live_name` is `expected`. An empty name means that no version is live."""
    if (live_name or None) != (expected or None):
        raise ConflictError(
            f"The live version changed to {live_name or 'none'} from the expected {expected or 'none'}. "
            "The request was not applied."
        )


class Promotion(NamedTuple):
    """A change of the live version. `promote_version` applies it only while `live_name` is still live."""

    live_name: str | None
    target_name: str
    is_rollback: bool


def plan_promotion(database: Database, name: str | None, expected_live: str | None = None) -> Promotion:
    """Plan to promote `name`, or to roll back if it is None. `expected_live` is checked unless it is None."""
    records = list_versions(database)
    live_name = next((record.name for record in records if record.live), None)
    if expected_live is not None:
        check_live_version(live_name, expected_live)
    if name is None:
        return Promotion(live_name, _require_rollback_target(records), is_rollback=True)
    return Promotion(live_name, get_version(database, name).name, is_rollback=False)


def get_rollback_target(database: Database) -> str:
    return _require_rollback_target(list_versions(database))


def _require_rollback_target(records: list[VersionRecord]) -> str:
    if name := find_rollback_target(records):
        return name
    raise ConflictError("No earlier version was ever live. Choose one with `trainer models promote`.")


def find_rollback_target(records: list[VersionRecord]) -> str | None:
    """Return the version that was live before the current one, skipping any that was rolled back."""
    candidates = [(r.promoted_at, r.name) for r in records if r.promoted_at and not (r.live or r.rolled_back)]
    return max(candidates)[1] if candidates else None


def is_schedule_paused(records: list[VersionRecord]) -> bool:
    """Return whether a rollback made the live version live. A schedule must not undo that."""
    promoted_at = next((record.promoted_at for record in records if record.live), None)
    return any(record.rolled_back and record.retired_at == promoted_at for record in records)


def prune_versions(database: Database, store: ModelStore, keep: int) -> list[str]:
    """Remove all but the newest `keep` versions and those in use. The caller holds the TRAINING lock."""
    with database.write() as writer:
        connection = writer.connection
        records = _select_versions(connection)
        running_arms = connection.scalars(
            select(experiments.c.arms).where(experiments.c.stopped_at.is_(None))
        )
        retained_names = {
            *(record.name for record in records[:keep]),
            *(
                r.name
                for r in records
                if r.live or (r.retired_at or 0) > get_current_time() - GRACE_MICROSECONDS
            ),
            *(arm.get("version") for arms in running_arms for arm in arms),
            find_rollback_target(records),
        }
        pruned_names = [record.name for record in records if record.name not in retained_names]
        connection.execute(delete(versions).where(versions.c.name.in_(pruned_names)))
        is_unreferenced = (column.not_in(select(versions.c.name)) for column in comparisons.primary_key)
        connection.execute(delete(comparisons).where(*is_unreferenced))
        pending_names = [*(find_metadata(connection, PENDING_REMOVALS_KEY) or ()), *pruned_names]
        write_metadata(connection, PENDING_REMOVALS_KEY, pending_names)
    # Other directories are not touched: the store may be shared, or newer than a restored database.
    store.remove_staging_directories()
    errors = {}
    for name in pending_names:
        try:
            store.remove(name)
        except UnavailableError as error:
            errors[name] = error
    with database.transaction() as connection:
        write_metadata(connection, PENDING_REMOVALS_KEY, list(errors))
    if errors:
        raise UnavailableError(f"{errors[min(errors)]} The next pruning retries {', '.join(errors)}.")
    return pending_names
