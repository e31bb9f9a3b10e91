"""One run of `trainer models compare`: two versions on events that neither was trained on."""

import numpy as np

from kgserve.service.versions import open_version
from kgserve.store.comparisons import Comparison, save_comparison
from kgserve.store.database import Database
from kgserve.store.errors import UserError
from kgserve.store.settings import Settings
from kgserve.store.snapshot import read_snapshot
from kgserve.trainer.data.dataset import read_dataset
from kgserve.trainer.data.splits import MIN_SPLIT_USERS, split_for_validation, split_new_events
from kgserve.trainer.evaluation.comparison import build_comparison
from kgserve.trainer.evaluation.metrics import K
from kgserve.trainer.evaluation.validation import measure_versions
from kgserve.trainer.models.registry import make_config
from kgserve.trainer.training.embedding_trainer import ProgressCallback
from kgserve.trainer.training.evaluation_run import train_unpublished_version


def run_comparison(
    database: Database,
    settings: Settings,
    progress: ProgressCallback,
    name: str,
    baseline: str,
    device: str = "auto",
) -> Comparison:
    """Compare on the events that are newer than both. If too few are, train each one's settings again."""
    if name == baseline:
        raise UserError(f"Both arguments are {name}. Name two different versions.")
    versions = {each: open_version(database, settings, each) for each in (name, baseline)}
    progress("Reading", 0)
    data = read_dataset(read_snapshot(database), settings)
    all_pairs = np.ones(len(data.pairs.rows), bool)
    watermark = max(version.manifest.event_watermark for version in versions.values())
    events = "events that are newer than both versions"
    if not (split := split_new_events(data, all_pairs, watermark, seed=0, fraction=1)):
        configs = {each: make_config(version.manifest.settings) for each, version in versions.items()}
        if configs[name] == configs[baseline]:
            raise UserError(
                f"Fewer than {MIN_SPLIT_USERS} users have events that neither version was trained on, and "
                "both have the same settings. Compare them again when more events have arrived."
            )
        split = split_for_validation(data, all_pairs, seed=0)
        events = "held-out events, with each version's settings trained again, as too few events are new"
        train_data = data.filter_events(split.train_mask[data.pair_of_event])
        versions = {
            each: train_unpublished_version(train_data, config, 0, progress, device)
            for each, config in configs.items()
        }
    progress("Ranking", 0)
    measurement = measure_versions(data, split, versions, seed=0)
    description = f"Measured on {measurement.describe_events(events)}."
    comparison = build_comparison(measurement.metrics, name, baseline, K, description)
    save_comparison(database, comparison)
    return comparison
