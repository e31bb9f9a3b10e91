"""Hit rate and NDCG at 10 among the items that have no training event."""

import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import polars as pl
import typer

from benchmarks.commands import create_imported_home, run_trainer
from kgserve.index.arrays import Floats, Mask
from kgserve.index.eligibility.eligible_items import EligibleItems
from kgserve.index.requests import BatchResult
from kgserve.store.database import open_database
from kgserve.store.settings import load_settings
from kgserve.trainer.exporting.batch_recommender import BatchRecommender

K = 10


def format_metrics(scores: Floats, is_target: Mask) -> str:
    """Both arrays are [users, items]. Ties are broken at random."""
    noisy_scores = scores + 1e-9 * np.random.default_rng(0).random(scores.shape)
    ranks = np.count_nonzero(noisy_scores > noisy_scores[is_target][:, None], axis=1)
    return f"{np.mean(ranks < K):.4f} / {np.mean((ranks < K) / np.log2(ranks + 2)):.4f}"


def rank_new_items(home: Path, targets: pl.DataFrame, new_item_ids: list[str]) -> tuple[BatchResult, Mask]:
    """Rank all new items for the user of each row of `targets`, and mark that row's item."""
    with open_database(settings := load_settings(home=home)) as database:
        batch = BatchRecommender(database, settings, None).select_users(targets["user_id"].to_list())
        recommender, catalogue = batch.recommender, batch.recommender.catalogue
        item_mask = np.isin(np.arange(catalogue.capacity), catalogue.find_keys(new_item_ids))
        eligible = EligibleItems(item_mask, recommender.mapping)
        results = batch.map_blocks(
            lambda block: recommender.recommend_batch(
                block.events, block.keys, eligible.row_count, eligible=eligible
            ),
            lambda *_: None,
        )
        result = BatchResult.concatenate(list(results))
    return result, result.items == np.array(catalogue.find_keys(targets["item_id"]))[:, None]


def main(
    events: Annotated[Path, typer.Argument(help="A CSV file of user_id, item_id and split, in time order.")],
    items: Path,
    titles_only: Annotated[bool, typer.Option(help="Import only the columns item_id and title.")] = False,
    options: Annotated[str, typer.Option(help="Extra options for `trainer train`.")] = "",
) -> None:
    """Train on split=train. A known user's target is the first new item that the user chose later."""
    event_frame, item_frame = (pl.read_csv(path, infer_schema=False) for path in (events, items))
    train_events = event_frame.filter(split="train")
    new_items = item_frame.select("item_id").join(train_events, "item_id", "anti")
    targets = event_frame.join(new_items, "item_id", "semi", maintain_order="left")
    targets = targets.join(train_events, "user_id", "semi", maintain_order="left").unique(
        "user_id", keep="first", maintain_order=True
    )
    with tempfile.TemporaryDirectory() as directory:
        events_path, items_path = Path(directory, "events.csv"), Path(directory, "items.csv")
        train_events.drop("split").write_csv(events_path)
        (item_frame.select("item_id", "title") if titles_only else item_frame).write_csv(items_path)
        with create_imported_home("--interactions", events_path, "--items", items_path) as (home, _):
            print(run_trainer(home, "train", "--force", *options.split()).result["blend"])
            result, is_target = rank_new_items(home, targets, new_items["item_id"].to_list())

    print(f"{new_items.height:,} new items, {targets.height:,} users")
    print(f"All targets: {format_metrics(result.scores, is_target)}")
    for split in targets["split"].unique(maintain_order=True):
        users = (targets["split"] == split).to_numpy()
        print(f"Targets in {split}: {format_metrics(result.scores[users], is_target[users])}")
        for name, scores in result.component_scores.items():
            alone, without = (
                format_metrics(part[users], is_target[users]) for part in (scores, result.scores - scores)
            )
            print(f"  {name:<22}alone {alone}, without it {without}")
