"""A/B experiments: storage, life cycle, and hash-based assignment of users to arms."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple, get_args

from sqlalchemy import ColumnElement, Connection, delete, insert, select, update

from kgserve.store.database import Database
from kgserve.store.errors import ConflictError, NotFoundError
from kgserve.store.placements import require_placement
from kgserve.store.tables import assignments, experiments, versions

ArmKind = Literal["live", "version", "popular", "external", "placement"]
ListKind = Literal["personal", "similar", "together", "again"]
SOURCES: tuple[ListKind, ...] = get_args(ListKind)


@dataclass(frozen=True)
class ExperimentArm:
    name: str
    kind: ArmKind
    weight: float = 1
    version: str | None = None
    placement: str | None = None


class Experiment(NamedTuple):
    name: str
    arms: Sequence[ExperimentArm]  # the first is the control
    sources: Sequence[str]  # the list kinds that the experiment applies to
    started_at: int
    stopped_at: int | None = None

    def covers_list(self, source: str | None, placement: str | None) -> bool:
        """An experiment between placements covers the lists that request the control's placement."""
        control_placement = self.arms[0].placement
        return placement == control_placement if control_placement else source in self.sources

    def assign_arm(self, user_id: str) -> ExperimentArm:
        """Hash the experiment name and `user_id` to an arm, identically on every worker and restart."""
        digest = hashlib.sha256(f"{self.name}\n{user_id}".encode()).digest()
        remaining_weight = int.from_bytes(digest[:8]) / 2**64 * sum([arm.weight for arm in self.arms])
        for arm in self.arms:
            remaining_weight -= arm.weight
            if remaining_weight < 0:
                return arm
        return self.arms[-1]


def start_experiment(database: Database, experiment: Experiment) -> None:
    with database.write() as writer:
        connection = writer.connection
        if _select_experiments(connection, experiments.c.name == experiment.name):
            raise ConflictError(f"Experiment {experiment.name!r} already exists. Choose another name.")
        if running := _select_experiments(connection, experiments.c.stopped_at.is_(None)):
            raise ConflictError(
                f"Experiment {running[0].name!r} is running. Stop it before starting another."
            )
        # Once this transaction commits, pruning skips the versions that the arms reference.
        version_names = set(connection.scalars(select(versions.c.name)))
        for arm in experiment.arms:
            if arm.version and arm.version not in version_names:
                raise NotFoundError(f"Version {arm.version!r} of arm {arm.name!r} does not exist.")
            if arm.placement:
                require_placement(connection, arm.placement)
        arms = [asdict(arm) for arm in experiment.arms]
        connection.execute(insert(experiments), experiment._asdict() | {"arms": arms})


def stop_experiment(
    database: Database, name: str, stopped_at: int, expected_started_at: int | None = None
) -> None:
    """Set `stopped_at`, in microseconds, unless the experiment is already stopped."""
    statement = update(experiments).where(experiments.c.name == name, experiments.c.stopped_at.is_(None))
    with database.write() as writer:
        if expected_started_at not in (None, _require_experiment(writer.connection, name).started_at):
            raise ConflictError(
                f"Experiment {name!r} was not stopped: it did not start at expected_started_at, so it is "
                "another experiment with the same name."
            )
        writer.connection.execute(statement.values(stopped_at=stopped_at))


def delete_experiment(database: Database, name: str) -> None:
    with database.write() as writer:
        if _require_experiment(writer.connection, name).stopped_at is None:
            raise ConflictError(f"Experiment {name!r} is running. Stop it before deleting it.")
        writer.connection.execute(delete(assignments).where(assignments.c.experiment == name))
        writer.connection.execute(delete(experiments).where(experiments.c.name == name))


def list_experiments(database: Database) -> list[Experiment]:
    """Return all experiments, most recently started first."""
    with database.connect() as connection:
        return _select_experiments(connection)


def get_experiment(database: Database, name: str) -> Experiment:
    with database.connect() as connection:
        return _require_experiment(connection, name)


def get_running_experiment(database: Database) -> Experiment | None:
    with database.connect() as connection:
        return next(iter(_select_experiments(connection, experiments.c.stopped_at.is_(None))), None)


def _require_experiment(connection: Connection, name: str) -> Experiment:
    if matches := _select_experiments(connection, experiments.c.name == name):
        return matches[0]
    raise NotFoundError(f"Experiment {name!r} does not exist.")


def _select_experiments(connection: Connection, *conditions: ColumnElement[Any]) -> list[Experiment]:
    rows = connection.execute(
        select(experiments).where(*conditions).order_by(experiments.c.started_at.desc())
    )
    return [
        Experiment(name, [ExperimentArm(**arm) for arm in arms], *other_fields)
        for name, arms, *other_fields in rows
    ]
