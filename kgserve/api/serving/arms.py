"""Selecting a request's model and source: the live ones, or those of the user's experiment arm."""

import asyncio
import time
from typing import Literal, NamedTuple

from kgserve.api.http import metrics
from kgserve.api.http.logging import write_log
from kgserve.api.serving.loaded_model import LoadedModel
from kgserve.api.serving.model_manager import RETRY_SECONDS, ModelManager, poll_periodically
from kgserve.api.serving.storage import Storage
from kgserve.index.requests import Source
from kgserve.index.version_files import VersionError
from kgserve.store import registry
from kgserve.store.database import get_current_time
from kgserve.store.errors import ConflictError
from kgserve.store.model_store import VersionMissingError
from kgserve.store.online.experiments import (
    Experiment,
    ExperimentArm,
    get_running_experiment,
    start_experiment,
)

StatusName = Literal["starting", "running", "broken", "stopped"]


class ExperimentStatus(NamedTuple):
    name: StatusName
    error: str | None = None  # why the experiment is broken


class ExperimentFailure(NamedTuple):
    experiment: Experiment
    reason: str
    retry_at: float


class Arm(NamedTuple):
    """The model and the source that rank a user's list."""

    model: LoadedModel
    source: Source


class Assignment(NamedTuple):
    experiment: str
    arm: ExperimentArm


class Arms:
    """Polls the running experiment. A worker applies it only after loading the version of every arm."""

    def __init__(self, storage: Storage, models: ModelManager) -> None:
        self._storage, self._models = storage, models
        self._experiment: Experiment | None = None
        self._pinned_models: dict[str | None, LoadedModel] = {}
        self._swap_lock = asyncio.Lock()
        self._failure: ExperimentFailure | None = None

    def get_status(self, experiment: Experiment) -> ExperimentStatus:
        """Return the state of `experiment` in this worker."""
        if experiment.stopped_at:
            return ExperimentStatus("stopped")
        if experiment == self._experiment:
            return ExperimentStatus("running")
        if self._failure and self._failure.experiment == experiment:
            return ExperimentStatus("broken", self._failure.reason)
        return ExperimentStatus("starting")

    def assign_arm(
        self, user_id: str | None, source: Source | None, placement: str | None = None
    ) -> Assignment | None:
        """Return the user's arm in an experiment on `source`, or in one on `placement`."""
        experiment = self._experiment
        if experiment is None or user_id is None or not experiment.covers_list(source, placement):
            return None
        return Assignment(experiment.name, experiment.assign_arm(user_id))

    def resolve_arm(self, assignment: Assignment | None, source: Source) -> Arm:
        if assignment is None:
            return Arm(self._models.live, source)
        model = self._pinned_models.get(assignment.arm.version, self._models.live)
        return Arm(model, "popular" if assignment.arm.kind == "popular" else source)

    async def start_experiment(self, experiment: Experiment) -> Experiment:
        """Start `experiment` if its versions load. Other workers apply it at their next poll."""
        async with self._swap_lock:
            try:
                pinned_models = await self._load_pinned_models(experiment)
            except (VersionError, VersionMissingError) as error:
                raise ConflictError(str(error)) from error
            experiment = experiment._replace(started_at=get_current_time())
            await self._storage.call(start_experiment, experiment)
            self._experiment, self._pinned_models = experiment, pinned_models
            return experiment

    async def watch_experiments(self) -> None:
        await poll_periodically(self.sync_experiment, "the experiments")

    async def sync_experiment(self) -> None:
        async with self._swap_lock:
            experiment = await self._storage.call(get_running_experiment)
            outdated = [await self._models.is_outdated(model) for model in self._pinned_models.values()]
            if experiment == self._experiment and not any(outdated):
                return
            self._experiment, self._pinned_models = None, {}
            failure = self._failure
            backing_off = failure and failure.experiment == experiment and time.monotonic() < failure.retry_at
            if experiment is None or backing_off:
                return
            try:
                self._experiment, self._pinned_models = experiment, await self._load_pinned_models(experiment)
                self._failure = None
            except Exception as error:  # any failure of an arm must leave the live version serving
                metrics.MODEL_FAILURES.inc()
                write_log(
                    "error", "cannot join an experiment", experiment=experiment.name, reason=repr(error)
                )
                self._failure = ExperimentFailure(experiment, str(error), time.monotonic() + RETRY_SECONDS)

    async def _load_pinned_models(self, experiment: Experiment) -> dict[str | None, LoadedModel]:
        pinned_models: dict[str | None, LoadedModel] = {}
        for name in filter(None, {arm.version for arm in experiment.arms}):
            await self._storage.call(registry.get_version, name)
            live = self._models.live
            reusable = live.name == name and not await self._models.is_outdated(live)
            pinned_models[name] = live if reusable else await self._models.load_model(name)
        return pinned_models
