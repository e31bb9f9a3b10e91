"""From a dataset to a version: train on a split, fit the blend, then refit on all events."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from kgserve.index.arrays import Mask
from kgserve.index.history import aggregate_events
from kgserve.index.manifest import Formula, SearchConfig
from kgserve.index.version import Version
from kgserve.store.errors import UserError
from kgserve.trainer.data.dataset import Dataset
from kgserve.trainer.data.graph import KnowledgeGraph
from kgserve.trainer.data.splits import Holdout, Split, has_timestamps
from kgserve.trainer.evaluation.metrics import Estimate, K, UserMetrics, Values, compute_user_metrics
from kgserve.trainer.evaluation.ranking import DatasetRecommender
from kgserve.trainer.models.config import ModelConfig
from kgserve.trainer.models.embeddings import ExportedEmbeddings
from kgserve.trainer.models.paths import PathsConfig, fit_paths
from kgserve.trainer.training.assembly import assemble_version, set_component_weights
from kgserve.trainer.training.blend import (
    ComponentWeights,
    average_by_likelihood,
    compute_initial_weights,
    fit_blend,
)
from kgserve.trainer.training.boost_scales import calibrate_boost_scales
from kgserve.trainer.training.calibration import add_index, calibrate_search
from kgserve.trainer.training.embedding_trainer import EmbeddingTrainer, ProgressCallback
from kgserve.trainer.training.log_odds import fit_log_odds
from kgserve.trainer.training.popularity import choose_half_life
from kgserve.trainer.training.runner import JobRunner, TrainingResult
from kgserve.trainer.training.weights import Weights

RECENCY_CANDIDATES = (1000.0, 100.0, 30.0, 10.0, 3.0)
MIN_CALIBRATION_USERS, MAX_CALIBRATION_USERS, MAX_CALIBRATION_SCORES = 200, 1000, 60_000_000
MIN_REFIT_RECALL_RATIO = 0.8
"""A refit trains on the validation pairs, so it has failed if it keeps less than this of their recall."""


@dataclass
class FitResult:
    version: Version
    weights: Weights  # the model's parameters
    blend: ComponentWeights  # empty with paths=false


@dataclass
class Fitter:
    data: Dataset
    config: ModelConfig
    seed: int
    runner: JobRunner
    progress: ProgressCallback = lambda stage, fraction: None
    checkpoint_path: Path | None = None

    def __post_init__(self) -> None:
        self.config = self.config.with_default_dimensions(len(self.data.pairs.rows), self.data.shape[1])
        if not self.config.graph:
            self.data = replace(self.data, graph=KnowledgeGraph.create_empty(self.data.shape[1]))
        self._trainer = EmbeddingTrainer(
            self.data, self.config, self.seed, self.runner, self.progress, self.checkpoint_path
        )

    def fit(
        self, split: Split, initial_weights: Weights | None = None, epoch_fraction: float = 1
    ) -> FitResult:
        """Train on `split.train_mask`, with early stopping and the blend fitted on `split.holdout`."""
        data, holdout = self.data, split.holdout
        recency = self.config.recency or self._choose_recency(split)
        interactions = data.build_interaction_matrix(split.train_mask, recency)
        histories = aggregate_events(holdout.input_events, data.rules, recency, Formula().history_limit)
        self.progress("Building paths", 0)
        version, weights = self._train_version(
            split.train_mask,
            split.train_data,
            interactions,
            recency,
            lambda: self._trainer.fit(interactions, split, histories, initial_weights, epoch_fraction),
        )
        version = add_index(version, self.runner.get_device())
        if not self.config.paths:
            return FitResult(version, weights, {})
        self.progress("Fitting the blend", 0)
        if split.period:
            version = version.replace_formula(
                popularity_half_life=choose_half_life(data, split.period, self.seed)
            )
            blend = fit_log_odds(
                version,
                data,
                split.period,
                compute_initial_weights(version, split.train_data, holdout),
                self.seed,
            )
        else:
            blend = fit_blend(version, split.train_data, holdout)
        return FitResult(set_component_weights(version, blend), weights, blend)

    def refit(self, fitted: FitResult, split: Split) -> FitResult:
        """Fine-tune on the pairs that `split` held out."""
        return self.fine_tune(fitted, 1 - split.train_mask.mean())

    def fine_tune(self, fitted: FitResult, new_fraction: float) -> FitResult:
        """Train on all pairs, of which `new_fraction` are new to `fitted`, and calibrate the search."""
        data, manifest = self.data, fitted.version.manifest
        all_pairs, recency = np.ones(len(data.pairs.rows), np.bool_), manifest.formula.recency
        interactions = data.build_interaction_matrix(all_pairs, recency)
        version, weights = self._train_version(
            all_pairs,
            data,
            interactions,
            recency,
            lambda: self._trainer.refit(interactions, fitted.weights, manifest.curves, new_fraction),
        )
        self.progress("Building the index", 0)
        version = set_component_weights(version.replace_manifest(curves=manifest.curves), fitted.blend)
        version = version.replace_formula(popularity_half_life=manifest.formula.popularity_half_life)

        users = np.random.default_rng(self.seed).permutation(np.flatnonzero(np.diff(interactions.indptr)))
        events = data.user_events.select_users(np.sort(users[: self._sample_user_count]))
        version = calibrate_search(version, data, events, self.runner.get_device())
        return FitResult(calibrate_boost_scales(version, data, events), weights, fitted.blend)

    def check_refit(self, before: Version, after: Version, split: Split) -> None:
        """Raise UserError if the embeddings of `after` have lost much of the recall of `before` on `split`.

        It uses the formula alone, since the blend of `after` suits a later real-time state than the split's.
        """
        if not after.items.cf.shape[1]:
            return
        holdout = split.holdout
        sample = np.random.default_rng(self.seed).permutation(len(holdout.users))[: self._sample_user_count]
        holdout = Holdout(
            holdout.users[sample], holdout.input_events.select_users(sample), holdout.targets[sample]
        )
        recall, refit_recall = (
            self.validate_version(
                set_component_weights(version, {}).replace_manifest(search=SearchConfig()),
                split._replace(holdout=holdout),
            )["recall"]
            for version in (before, after)
        )
        if Estimate.from_values(refit_recall - MIN_REFIT_RECALL_RATIO * recall).interval[1] < 0:
            raise UserError(
                f"The refit on all events lowered the embeddings' validation recall from {recall.mean():.4f} "
                f"to {refit_recall.mean():.4f}. Lower learning_rate with --set."
            )

    def validate_version(self, version: Version | None, split: Split, k: int = K) -> UserMetrics:
        """Evaluate `version`, or popular items if it is None, with the training data's real-time state."""
        lists = DatasetRecommender(version, split.train_data).recommend_for_validation(split.holdout, k).items
        return compute_user_metrics(lists, split.holdout.targets)

    @property
    def _sample_user_count(self) -> int:
        """The number of users for whom every row can be scored exactly."""
        user_count = MAX_CALIBRATION_SCORES // self.data.shape[1]
        return int(np.clip(user_count, MIN_CALIBRATION_USERS, MAX_CALIBRATION_USERS))

    def _train_version(
        self,
        pair_mask: Mask,
        train_data: Dataset,
        interactions: Any,
        recency: float,
        train: Callable[[], TrainingResult],
    ) -> tuple[Version, Weights]:
        """Fit the paths while `train` waits for the runner, and return a version with both."""
        data, executor = self.data, ThreadPoolExecutor(1)
        # SciPy caches flags in a matrix that it reads, which fails the other thread's pickling of it.
        path_interactions, graph = interactions.copy(), replace(data.graph, links=data.graph.links.copy())
        training = executor.submit(train)
        executor.shutdown(wait=False)  # after an exception here, closing the runner ends the thread
        baskets = data.build_basket_matrix(pair_mask[data.pair_of_event])
        paths = fit_paths(path_interactions, baskets, graph, self.config)
        trained = training.result()
        log_popularity = train_data.compute_log_popularity()
        version = assemble_version(
            data.item_ids, data.item_rows, interactions, data.graph, trained.embeddings, paths, log_popularity
        )
        version = version.replace_manifest(
            curves=trained.curves,
            catalogue_revision=data.catalogue.revision,
            formula=version.manifest.formula.model_copy(update={"recency": recency}),
        )
        return version, trained.weights

    def _choose_recency(self, split: Split) -> float:
        """Choose `recency` with the paths model, which is fast, so that embedding training can use it."""
        if not has_timestamps(self.data) or self._trainer.predicts_next_event:
            return Formula().recency
        interactions = self.data.build_interaction_matrix(split.train_mask, RECENCY_CANDIDATES[0])
        embeddings = ExportedEmbeddings.from_popularity(interactions)
        paths_version, _ = replace(self, config=PathsConfig())._train_version(
            split.train_mask,
            split.train_data,
            interactions,
            RECENCY_CANDIDATES[0],
            lambda: TrainingResult(embeddings),
        )
        paths_version = add_index(paths_version)

        def compute_objective(recency: float) -> Values:
            version = paths_version.replace_formula(recency=recency)
            version = set_component_weights(
                version, compute_initial_weights(version, split.train_data, split.holdout)
            )
            metrics = self.validate_version(version, split, 2 * K)
            return metrics["recall"] + metrics["ndcg"]

        objectives = np.array([compute_objective(recency) for recency in RECENCY_CANDIDATES])
        return float(average_by_likelihood(np.array(RECENCY_CANDIDATES), objectives))
