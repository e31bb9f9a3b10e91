"""Recall for cold-start items, with a noisy knowledge graph, and for folded-in users."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from benchmarks.commands import create_imported_home
from benchmarks.datasets import load_dataset, load_test_set
from kgserve.index.arrays import expand_indptr
from kgserve.store.settings import load_settings
from kgserve.store.snapshot import Snapshot
from kgserve.trainer.data.dataset import Dataset
from kgserve.trainer.data.sparse import build_binary_matrix, mask_columns
from kgserve.trainer.data.splits import Holdout
from kgserve.trainer.evaluation.metrics import K, compute_user_metrics
from kgserve.trainer.evaluation.ranking import DatasetRecommender
from kgserve.trainer.models.registry import make_config
from kgserve.trainer.training.evaluation_run import train_unpublished_version
from kgserve.trainer.training.settings import collect_settings

COLD_ITEM_FRACTION, NOISE_FRACTION = 0.2, 0.1


def add_random_triples(snapshot: Snapshot) -> Snapshot:
    """Add noise triples, whose head, relation and tail are sampled independently from existing triples."""
    rng = np.random.default_rng(0)
    source_indices = rng.integers(
        len(snapshot.triples), size=(int(NOISE_FRACTION * len(snapshot.triples)), 3)
    )
    noise = snapshot.triples[source_indices, np.arange(3)]
    item_key_by_entity = np.zeros(len(snapshot.entity_names), np.int64)
    item_key_by_entity[snapshot.item_entities] = [item.key for item in snapshot.items]
    links = np.concatenate([noise, noise[:, ::-1]])
    links[:, 0] = item_key_by_entity[links[:, 0]]
    return replace(
        snapshot,
        triples=np.concatenate([snapshot.triples, noise]),
        links=np.concatenate([snapshot.links, links[links[:, 0] > 0]]),
    )


def main(
    directory: Annotated[Path, typer.Argument(help="A dataset in the KGAT layout.")],
    checks: str = "new-items,noise,folding",
    set_: Annotated[list[str] | None, typer.Option("--set", help="As for `trainer train`.")] = None,
) -> None:
    with create_imported_home(directory) as (home, _):
        test_set = load_test_set(home, directory / "test.txt")
        noisy_dataset = load_dataset(home, add_random_triples) if "noise" in checks else None
        config = make_config(collect_settings(load_settings(home=home), None, None, False, set_ or []))
    data, holdout = test_set.data, test_set.holdout

    def train_recommender(data: Dataset) -> DatasetRecommender:
        return DatasetRecommender(
            train_unpublished_version(data, config, 0, lambda stage, fraction: None), data
        )

    def measure_recall(
        recommender: DatasetRecommender,
        holdout: Holdout = holdout,
        candidate_mask: Any = None,
        use_user_embeddings: bool = True,
    ) -> str:
        user_keys = data.user_keys.take(holdout.users, mode="clip") if use_user_embeddings else None
        lists = recommender.recommend_rows(
            holdout.input_events, K, user_keys, candidate_mask, exclude_history=True
        ).items
        return f"{compute_user_metrics(lists, holdout.targets)['recall'].mean():.4f}"

    if "new-items" in checks:
        cold_item_mask = np.random.default_rng(0).random(data.shape[1]) < COLD_ITEM_FRACTION
        recommender, events = (
            train_recommender(data.filter_events(~cold_item_mask[data.events.items])),
            holdout.input_events.events,
        )
        removed_event_mask = cold_item_mask[events.items]
        removed_targets = build_binary_matrix(
            expand_indptr(holdout.input_events.indptr)[removed_event_mask],
            events.items[removed_event_mask],
            (len(holdout.users), data.shape[1]),
        )
        test_targets = mask_columns(holdout.targets[:, : data.shape[1]], cold_item_mask)
        # An event weight of 0 keeps the user's cold items excluded, without an effect on the query.
        masked_events = holdout.input_events._replace(
            events=events._replace(weights=events.weights * ~removed_event_mask)
        )
        remaining_events = data.select_events(~cold_item_mask[data.events.items], holdout.users)
        for name, input_events, targets in (
            ("the test file's", masked_events, test_targets),
            ("their removed", remaining_events, removed_targets),
        ):
            recall = measure_recall(
                recommender, Holdout(holdout.users, input_events, targets), cold_item_mask
            )
            print(f"Cold items, ranked among cold items, against {name} events: {recall}", flush=True)
    if "noise" in checks or "folding" in checks:
        recommender = train_recommender(data)
        print(f"Unmodified data: {measure_recall(recommender)}", flush=True)
        if "folding" in checks:
            print(f"Folded-in users: {measure_recall(recommender, use_user_embeddings=False)}", flush=True)
    if noisy_dataset:
        print(f"With {NOISE_FRACTION:.0%} random triples: {measure_recall(train_recommender(noisy_dataset))}")
