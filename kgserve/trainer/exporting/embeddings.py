"""The embeddings of items and users, scaled so that they give the `cf` and `attribute` components.

cf + attribute = u.cf · i.cf + i.bias + (u.attribute · i.attribute) σ(u.gate · i.attribute)
"""

from pathlib import Path

import polars as pl

from kgserve.index.arrays import Floats
from kgserve.index.components.attribute import encode_attribute_query
from kgserve.index.components.cf import encode_cf_query
from kgserve.trainer.exporting.batch_recommender import BatchRecommender, ProgressCallback, UserBlock
from kgserve.trainer.exporting.files import write_table


def write_embeddings(
    batch: BatchRecommender, output_directory: Path, on_progress: ProgressCallback
) -> dict[str, int]:
    version, weights = batch.version, batch.version.manifest.lists["personal"].weights
    item_arrays = {
        "cf": version.items.cf,
        "bias": weights["item_bias"] * version.items.bias,
        "attribute": version.items.attribute,
    }
    item_ids = pl.Series("item_id", version.item_ids, pl.String)
    items = _build_frame(item_ids, {name: array[version.item_rows] for name, array in item_arrays.items()})
    items.write_parquet(output_directory / "items.parquet")

    def build_user_frame(block: UserBlock) -> pl.DataFrame:
        query = batch.recommender.build_query("personal", block.events, block.keys)
        attribute_query = encode_attribute_query(query)
        arrays = {
            "cf": weights["cf"] * encode_cf_query(query).embeddings,
            "attribute": weights["attribute"] * attribute_query.embeddings,
            "gate": attribute_query.gates,
        }
        return _build_frame(batch.user_ids[block.indices], arrays).filter(query.count_seeds() > 0)

    user_count = write_table(
        batch.map_blocks(build_user_frame, on_progress), output_directory / "users.parquet"
    )
    return {"users": user_count, "items": items.height}


def _build_frame(ids: pl.Series, arrays: dict[str, Floats]) -> pl.DataFrame:
    """Omit an array without columns, such as `attribute` of a model without the attribute head."""
    return pl.DataFrame(
        [ids, *(pl.Series(name, array) for name, array in arrays.items() if all(array.shape[1:]))]
    )
