"""One evaluation: open the version, build the test set, and train the baselines."""

from typing import Any

import numpy as np

from kgserve.index.manifest import Manifest
from kgserve.index.version import Version
from kgserve.service.versions import open_version
from kgserve.store.database import Database
from kgserve.store.metadata import read_metadata
from kgserve.store.settings import Settings
from kgserve.store.snapshot import read_snapshot
from kgserve.store.users import find_user_keys
from kgserve.trainer.data.dataset import Dataset, read_dataset
from kgserve.trainer.data.splits import split_for_validation
from kgserve.trainer.evaluation.breakdown import WITHOUT_GRAPH, evaluate_version
from kgserve.trainer.evaluation.test_sets import TestSet
from kgserve.trainer.importing.holdout import read_holdout
from kgserve.trainer.importing.opening import TableInput
from kgserve.trainer.models.config import ModelConfig
from kgserve.trainer.models.paths import PathsConfig
from kgserve.trainer.models.registry import make_config
from kgserve.trainer.training.embedding_trainer import ProgressCallback
from kgserve.trainer.training.fitting import Fitter
from kgserve.trainer.training.runner import ProcessRunner


def run_evaluation(
    database: Database,
    settings: Settings,
    progress: ProgressCallback,
    *,
    name: str | None,
    test: TableInput | None,
    k: int,
    baselines: bool,
    device: str = "auto",
) -> tuple[dict[str, Any], Manifest]:
    version = open_version(database, settings, name)
    manifest = version.manifest
    config, seed = make_config(manifest.settings), manifest.metrics.get("seed", 0)
    progress("Reading", 0)
    data = read_dataset(read_snapshot(database), settings)
    if test:
        frame = read_holdout(
            test, settings, settings.rating_threshold or read_metadata(database, "rating_threshold")
        )
        user_ids = frame["user_id"].drop_nulls().unique().to_list()
        test_set = TestSet.from_file(test.name, frame, data, find_user_keys(database, user_ids))
    elif new_events := TestSet.from_new_events(data, manifest.event_watermark):
        test_set = new_events
    else:
        # Another seed, so that these are not the events on which tuning chose the settings.
        test_set = TestSet.from_split(data, seed + 1)
        version = train_unpublished_version(test_set.data, config, seed, progress, device)

    baseline_versions = None
    if baselines:
        train_data = test_set.data.filter_events(test_set.data.sequences <= manifest.event_watermark)
        configs: dict[str, ModelConfig] = {"paths alone": PathsConfig(recency=config.recency)}
        if config.graph and data.graph.links.nnz:
            configs[WITHOUT_GRAPH] = config.model_copy(update={"graph": False})
        baseline_versions = {
            label: train_unpublished_version(train_data, baseline_config, seed, progress, device)
            for label, baseline_config in configs.items()
        }
    progress("Ranking", 0)
    return evaluate_version(version, test_set, k, baseline_versions) | {"version": manifest.name}, manifest


def train_unpublished_version(
    data: Dataset, config: ModelConfig, seed: int, progress: ProgressCallback, device: str = "auto"
) -> Version:
    """Train a version on `data` as `trainer train` does, without publishing it."""
    split = split_for_validation(data, np.ones(len(data.pairs.rows), bool), seed)
    with ProcessRunner(device, config) as runner:
        fitter = Fitter(data, config, seed, runner, progress)
        return fitter.refit(fitter.fit(split), split).version
