"""One training run: read the store, train, run the promotion check, publish and promote."""

import secrets
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kgserve.index.version_files import load_version, save_version
from kgserve.store import registry
from kgserve.store.cleanup import clean_up_storage
from kgserve.store.comparisons import save_comparison
from kgserve.store.database import Database
from kgserve.store.errors import UnavailableError, UserError
from kgserve.store.event_settings import store_event_settings
from kgserve.store.model_store import ModelStore
from kgserve.store.permissions import create_private_directory
from kgserve.store.runs import record_training_run
from kgserve.store.settings import Settings
from kgserve.store.snapshot import read_snapshot
from kgserve.trainer.data.dataset import read_dataset
from kgserve.trainer.models.config import ModelConfig
from kgserve.trainer.training.candidate import summarize_validation, train_candidate
from kgserve.trainer.training.embedding_trainer import ProgressCallback
from kgserve.trainer.training.fitting import Fitter
from kgserve.trainer.training.kept_settings import describe_settings_sources
from kgserve.trainer.training.plan import open_live_version, plan_training
from kgserve.trainer.training.promotion import check_promotion
from kgserve.trainer.training.runner import JobRunner
from kgserve.trainer.training.weights import WEIGHTS_FILE, write_weights

WORK_DIRECTORY = "training"
BLEND_OUTPUT_KEYS = {
    "item_knn": "user_paths",
    "attribute_knn": "attribute_paths",
    "training_popularity": "popularity",
}
"""The keys of `blend` in the training output that differ from the components' names."""


def run_training(
    database: Database,
    settings: Settings,
    config: ModelConfig,
    runner: JobRunner,
    progress: ProgressCallback,
    *,
    seed: int,
    warm: bool,
    force: bool,
    promote: bool = True,
) -> dict[str, Any]:
    """Publish a version. If `promote`, make it live if it passes the promotion check or `force` is true."""
    if force and not promote:
        raise UserError("--force makes the version live, and --no-promote does not. Remove one of them.")
    start_time, store, work_directory = time.time(), ModelStore(settings), settings.home / WORK_DIRECTORY
    with record_training_run(database) as outcome, _use_work_directory(work_directory):
        clean_up_storage(database)
        for difference in store_event_settings(database, settings):
            print(f"Replaced the stored setting {difference}.", file=sys.stderr)
        progress("Reading", 0)
        live_name = registry.find_live_version(database)
        data = read_dataset(read_snapshot(database), settings)
        plan = plan_training(data, config, store, open_live_version(store, live_name), seed, warm)
        if plan.cold_start_reason:
            print(f"Training from scratch despite --warm: {plan.cold_start_reason}.", file=sys.stderr)
        fitter = Fitter(data, plan.config, seed, runner, progress, work_directory / "checkpoint.safetensors")
        candidate = train_candidate(fitter, plan)
        progress("Running the promotion check", 0)
        decision, evidence = check_promotion(fitter, plan, candidate)
        decision.forced = force and not decision.passed
        if plan.live:
            decision.reason += f" The live version was {plan.live.name}."

        fitted = candidate.final
        version = fitted.version.replace_manifest(
            name=f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(2)}",
            created_at=time.time(),
            settings=plan.config.model_dump(),
            event_watermark=data.event_watermark,
            metrics={
                **summarize_validation(candidate, plan),
                **describe_settings_sources(database, settings, config),
                "blend": {BLEND_OUTPUT_KEYS.get(name, name): weight for name, weight in fitted.blend.items()}
                or None,
                "warm": plan.initial_weights is not None,
                "warm_starts": plan.warm_start_count,
                "cold_start_reason": plan.cold_start_reason,
                "seed": seed,
                "device": runner.get_device(),
                "users": data.shape[0],
                "items": len(data.item_ids),
                "events": len(data.sequences),
                "pairs": len(data.pairs.rows),
                "epochs": len(fitted.version.manifest.curves.get("loss", [])),
                "seconds": time.time() - start_time,
            },
        )
        progress("Publishing", 0)
        directory = work_directory / "version"
        if fitted.weights:
            write_weights(directory / WEIGHTS_FILE, fitted.weights)
        manifest = save_version(version, directory)
        load_version(directory)
        registry.publish_version(
            database,
            store,
            directory,
            manifest.name,
            manifest.model_dump(by_alias=True),
            decision.model_dump(),
        )
        outcome.version, outcome.message, outcome.passed = manifest.name, decision.reason, decision.passed
        if live_name and evidence:
            save_comparison(database, evidence.compare_versions(manifest.name, live_name))
        if promote and (decision.passed or force):
            registry.promote_version(database, manifest.name, expected=live_name)
            outcome.promoted = True
    return {
        "version": manifest.name,
        "promoted": outcome.promoted,
        "verdict": decision.model_dump(),
        "search": manifest.search.model_dump(by_alias=True),
        **manifest.metrics,
    }


@contextmanager
def _use_work_directory(directory: Path) -> Iterator[None]:
    """Delete `directory` afterwards, except after an interruption or outage, so that the next run resumes."""
    shutil.rmtree(directory / "version", ignore_errors=True)
    try:
        create_private_directory(directory)
        yield
    except UnavailableError:
        raise
    except Exception as error:
        shutil.rmtree(directory, ignore_errors=True)
        if isinstance(error, OSError):
            raise UserError(
                f"Cannot write the version in {directory}: {error}. Check its free disk space."
            ) from error
        raise
    shutil.rmtree(directory, ignore_errors=True)
