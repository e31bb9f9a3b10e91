"""Read the test file of `trainer evaluate --test`."""

from pathlib import Path

import polars as pl

from kgserve.store.settings import Settings
from kgserve.trainer.importing.events.ratings import RatingInterpretation
from kgserve.trainer.importing.events.reader import InteractionReader
from kgserve.trainer.importing.layouts import kgat
from kgserve.trainer.importing.mapping import TableKind
from kgserve.trainer.importing.opening import TableInput, open_table
from kgserve.trainer.importing.options import ImportOptions

SCHEMA = {"user_id": pl.String, "item_id": pl.String, "order_id": pl.String, "time": pl.Float64}


def read_holdout(test: TableInput, settings: Settings, rating_threshold: float | None = None) -> pl.DataFrame:
    """Return the positive events, in the file's order, with the columns of SCHEMA. A guest has no user_id.

    The file has KGAT's lines of `user item item ...`, or is any table of interactions.
    """
    if isinstance(test, Path) and kgat.is_pairs_file(test):
        frames = [pairs.select("user_id", "item_id").cast(pl.String) for pairs in kgat.read_pairs(test, None)]
    else:
        table = open_table(test, TableKind.INTERACTIONS, ImportOptions())
        reader = InteractionReader(table, settings.event_types)
        reader.interpret_ratings(RatingInterpretation(), rating_threshold)
        is_positive = ~pl.col("type").is_in(["dislike", "return"])
        frames = [batch.events.filter(is_positive).select(*SCHEMA) for batch in reader.iter_batches()]
    return pl.concat([pl.DataFrame(schema=SCHEMA), *frames], how="diagonal")
