"""One replay evaluation: train on the earlier events, derive the baselines, and replay the later events."""

from collections.abc import Collection
from typing import Any

import numpy as np

from kgserve.index.components import COMPONENTS
from kgserve.index.manifest import Manifest
from kgserve.index.version import Version
from kgserve.service.versions import open_version
from kgserve.store import registry
from kgserve.store.database import Database
from kgserve.store.settings import Settings
from kgserve.store.snapshot import read_snapshot
from kgserve.trainer.data.dataset import read_dataset
from kgserve.trainer.data.splits import Split, split_for_validation
from kgserve.trainer.evaluation.replay_protocol import ReplayProtocol
from kgserve.trainer.models.registry import make_config
from kgserve.trainer.training.assembly import set_component_weights
from kgserve.trainer.training.blend import compute_initial_weights
from kgserve.trainer.training.calibration import add_index
from kgserve.trainer.training.embedding_trainer import ProgressCallback
from kgserve.trainer.training.fitting import FitResult, Fitter
from kgserve.trainer.training.log_odds import fit_log_odds
from kgserve.trainer.training.runner import ProcessRunner
from kgserve.trainer.training.settings import collect_settings, resolve_config

REALTIME_GROUPS, EMBEDDING_GROUPS = {"trend", "transitions"}, {"cf", "attribute"}
RETAINED_COMPONENT = "item_bias"
"""No ablation removes it, because retrieval scales the other weights by its weight."""


def run_replay(
    database: Database,
    settings: Settings,
    progress: ProgressCallback,
    *,
    name: str | None,
    k: int,
    baselines: bool,
    device: str = "auto",
) -> tuple[dict[str, Any], Manifest]:
    """Return the result, and the manifest of the model that was trained for it.

    The settings are those of version `name`, else of the live version, else of a plain `trainer train`.
    """
    if name := name or registry.find_live_version(database):
        manifest = open_version(database, settings, name).manifest
        config, seed = make_config(manifest.settings), manifest.metrics.get("seed", 0)
    else:
        config, seed = resolve_config(database, collect_settings(settings, None, None, False, [])), 0
    progress("Reading", 0)
    protocol = ReplayProtocol.from_dataset(read_dataset(read_snapshot(database), settings), seed)
    data = protocol.train_data
    split = split_for_validation(data, np.ones(len(data.pairs.rows), bool), seed)
    with ProcessRunner(device, config) as runner:
        fitter = Fitter(data, config, seed, runner, progress)
        fitted = fitter.fit(split)
        version = fitter.refit(fitted, split).version
    baseline_versions = ablations = None
    if baselines:
        progress("Fitting the baselines", 0)
        baseline_versions, ablations = _build_baselines(fitter, split, fitted, version)
    progress("Replaying", 0)
    result = protocol.evaluate_version(version, k, baseline_versions, ablations)
    result |= {"version": name, "weights": version.manifest.lists["personal"].weights}
    return result, version.replace_manifest(settings=fitter.config.model_dump()).manifest


def _build_baselines(
    fitter: Fitter, split: Split, fitted: FitResult, version: Version
) -> tuple[dict[str, Version], dict[str, Version]]:
    """Return the baselines and the ablations of `version`, which is `fitted` after its refit."""
    if not fitted.blend:
        return {}, {}
    weights = version.manifest.lists["personal"].weights
    initial_weights = compute_initial_weights(fitted.version, split.train_data, split.holdout)

    def remove_groups(groups: Collection[str]) -> Version:
        """Fit the blend again on the validation period, so that the other components can compensate."""
        excluded = {name for name in COMPONENTS if COMPONENTS[name].group in groups} - {RETAINED_COMPONENT}
        blend = fitted.blend
        if split.period:
            blend = fit_log_odds(
                fitted.version, fitter.data, split.period, initial_weights, fitter.seed, excluded
            )
        return add_index(set_component_weights(version, blend | dict.fromkeys(excluded, 0.0)))

    ablated_groups = {COMPONENTS[name].group: {COMPONENTS[name].group} for name in weights}
    baselines = {}
    if version.items.cf.shape[1]:
        baselines["the formula alone"] = add_index(set_component_weights(version, {}))
        ablated_groups = {"embeddings": EMBEDDING_GROUPS} | ablated_groups
    else:
        ablated_groups = {
            name: groups for name, groups in ablated_groups.items() if name not in EMBEDDING_GROUPS
        }
    baselines["the model without real-time"] = remove_groups(REALTIME_GROUPS)
    return baselines, {name: remove_groups(groups) for name, groups in ablated_groups.items()}
