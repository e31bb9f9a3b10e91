"""The initial weights and the data splits of a training run."""

from dataclasses import dataclass

import numpy as np

from kgserve.index.version import Version
from kgserve.index.version_files import UnsupportedVersionError, VersionError, load_version
from kgserve.store.model_store import ModelStore, VersionMissingError
from kgserve.trainer.data.dataset import Dataset
from kgserve.trainer.data.splits import (
    TEMPORAL_FRACTION,
    Split,
    has_timestamps,
    split_for_validation,
    split_new_events,
)
from kgserve.trainer.models.config import EmbeddingConfig, ModelConfig
from kgserve.trainer.models.registry import make_config
from kgserve.trainer.training.blend import get_weight_searches
from kgserve.trainer.training.weights import Weights, read_warm_start_weights

MAX_WARM_STARTS = 30
"""Each adds epochs on the same old events, and keeps `embedding_dim` and usually the blend."""
ENOUGH_BLEND_PAIRS = 2000
"""A warm start fits the blend on at least this many new pairs, or on as many as a cold start would."""


@dataclass
class TrainingPlan:
    data: Dataset
    config: ModelConfig
    live: Version | None
    test_split: Split | None  # new events for the promotion check
    validation_split: Split | None  # None if a warm start keeps the live version's blend
    initial_weights: Weights | None = None
    cold_start_reason: str | None = None  # why a requested warm start was not possible

    @property
    def watermark(self) -> int:
        return self.live.manifest.event_watermark if self.live else 0

    @property
    def warm_start_count(self) -> int:
        """The number of warm starts since the last training from scratch, including this one."""
        return count_warm_starts(self.live) + 1 if self.live and self.initial_weights else 0


class _WarmStartError(Exception):
    """The message says why training must start from scratch."""


def count_warm_starts(version: Version) -> int:
    return int(version.manifest.metrics.get("warm_starts", 0))


def open_live_version(store: ModelStore, name: str | None) -> Version | None:
    """A damaged or missing version counts as none. A newer format or an outage of the store is an error."""
    try:
        return store.open(name, load_version) if name else None
    except UnsupportedVersionError:
        raise
    except (VersionError, VersionMissingError):
        return None


def plan_training(
    data: Dataset, config: ModelConfig, store: ModelStore, live: Version | None, seed: int, warm: bool
) -> TrainingPlan:
    pair_mask, test_split, reason = np.ones(len(data.pairs.rows), bool), None, None
    if live and (test_split := split_new_events(data, pair_mask, live.manifest.event_watermark, seed)):
        pair_mask = test_split.train_mask
    if warm and live and isinstance(config, EmbeddingConfig):
        try:
            return _plan_warm_start(data, config, store, live, test_split, seed)
        except _WarmStartError as error:
            reason = str(error)
    config = config.with_default_dimensions(len(data.pairs.rows), data.shape[1])
    return TrainingPlan(
        data, config, live, test_split, split_for_validation(data, pair_mask, seed), None, reason
    )


def _plan_warm_start(
    data: Dataset,
    config: EmbeddingConfig,
    store: ModelStore,
    live: Version,
    test_split: Split | None,
    seed: int,
) -> TrainingPlan:
    manifest = live.manifest
    live_settings = make_config(manifest.settings).model_dump()
    config = config.model_copy(
        update={"embedding_dim": config.embedding_dim or live_settings.get("embedding_dim", 0)}
    )
    for name, value in config.model_dump().items():
        if value != live_settings.get(name):
            raise _WarmStartError(f"{name}={value} differs from the live version's {live_settings.get(name)}")
    if count_warm_starts(live) >= MAX_WARM_STARTS:
        raise _WarmStartError(f"the live version follows {MAX_WARM_STARTS} warm starts in a row")
    if not (weights := read_warm_start_weights(store.fetch(live.name), manifest.settings, config)):
        raise _WarmStartError("the live version has no readable weights")

    # The live weights were trained on every older event, so only new events can validate a warm start.
    pair_mask = test_split.train_mask if test_split else np.ones(len(data.pairs.rows), bool)
    split = split_new_events(data, pair_mask, manifest.event_watermark, seed)
    old_pair_count = np.count_nonzero(data.pairs.sequences <= manifest.event_watermark)
    required_count = min(ENOUGH_BLEND_PAIRS, TEMPORAL_FRACTION * old_pair_count)
    fitted_names = get_weight_searches(ordered=has_timestamps(data)).keys() if config.paths else set[str]()
    missing_names = fitted_names - manifest.lists["personal"].weights.keys()
    if missing_names and not split:
        raise _WarmStartError(
            f"the live version's blend has no weight for {min(missing_names)}, and too few events are new "
            "to fit one"
        )
    if split and not missing_names and np.count_nonzero(pair_mask & ~split.train_mask) < required_count:
        split = None
    return TrainingPlan(data, config, live, test_split, split, weights)
