"""Every user's top k."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from kgserve.index.eligibility.eligible_items import EligibleItems
from kgserve.trainer.exporting.batch_recommender import BatchRecommender, ProgressCallback, UserBlock
from kgserve.trainer.exporting.files import escape_formulas, write_table


def iter_recommendation_frames(
    batch: BatchRecommender, k: int, on_progress: ProgressCallback, eligible: EligibleItems | None = None
) -> Iterator[pl.DataFrame]:
    """Yield one row for each user and rank: the API's lists of `k`, of the `eligible` or available items."""
    item_ids = pl.Series("item_id", batch.recommender.catalogue.item_ids, pl.String)
    sources = pl.Series("source", ["personal", "popular"])

    def build_frame(block: UserBlock) -> pl.DataFrame:
        result = batch.recommender.recommend_batch(block.events, block.keys, k, eligible=eligible)
        users, ranks = np.nonzero(result.items >= 0)
        return pl.DataFrame(
            [
                batch.user_ids[block.indices].gather(users),
                pl.Series("rank", ranks + 1, pl.Int32),
                item_ids.gather(result.items[users, ranks]),
                pl.Series("score", result.scores[users, ranks], pl.Float32),
                sources.gather(result.is_fallback[users].astype(np.uint32)),
            ]
        )

    return batch.map_blocks(build_frame, on_progress)


def write_recommendations(
    batch: BatchRecommender, path: Path, k: int, on_progress: ProgressCallback
) -> dict[str, int]:
    frames = (
        frame.with_columns(escape_formulas(frame[column], path) for column in ("user_id", "item_id"))
        for frame in iter_recommendation_frames(batch, k, on_progress)
    )
    return {"users": len(batch.user_ids), "rows": write_table(frames, path)}
