"""Write a synthetic long-tailed dataset in the KGAT layout, as input for the other benchmarks."""

from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

LOCALITY_SPANS = (4, 8, 16, 50, 200, 1000, 5000)
"""Items lie on a ring. A user's items, and an attribute's items, cluster within about one such span."""
GLOBAL_ATTRIBUTE_COUNTS = (10, 40, 200)
POPULARITY_ONLY_FRACTION = 0.2
"""The fraction of events whose item is sampled by popularity alone."""


def sample_pairs(
    user_count: int, item_count: int, event_count: int, rng: np.random.Generator
) -> pl.DataFrame:
    """Sample distinct (user, item) pairs that cover every item, with log-normal popularity and activity."""
    cumulative_popularity = rng.lognormal(0, 1.3, item_count).cumsum()
    activity = rng.lognormal(0, 1, user_count)
    user_indices = np.append(
        np.arange(user_count), rng.choice(user_count, 2 * event_count, p=activity / activity.sum())
    )
    centres = rng.random((user_count, 3))[user_indices, rng.integers(3, size=len(user_indices))]
    offsets = rng.normal(size=len(user_indices)) * rng.choice(LOCALITY_SPANS, len(user_indices)) / item_count
    ring_positions = (
        np.where(
            rng.random(len(user_indices)) < POPULARITY_ONLY_FRACTION,
            rng.random(len(user_indices)),
            centres + offsets,
        )
        % 1
    )
    item_indices = cumulative_popularity.searchsorted(ring_positions * cumulative_popularity[-1])
    nearest_users = user_indices[
        np.argsort(item_indices)[
            np.sort(item_indices).searchsorted(np.arange(item_count)).clip(max=len(user_indices) - 1)
        ]
    ]
    pairs = pl.DataFrame(
        {
            "user": np.append(nearest_users, user_indices),
            "item": np.append(np.arange(item_count), item_indices),
        }
    )
    return pairs.unique(maintain_order=True).head(event_count)


def sample_triples(item_count: int, rng: np.random.Generator) -> NDArray[np.int64]:
    heads = np.arange(item_count)
    attribute_ids_by_relation = [
        (heads + rng.integers(span, size=item_count)) // span for span in LOCALITY_SPANS
    ]
    attribute_ids_by_relation += [
        (count * rng.random(item_count) ** 3).astype(int) for count in GLOBAL_ATTRIBUTE_COUNTS
    ]
    first_entity_ids = item_count + np.cumsum(
        [0, *(attribute_ids.max() + 1 for attribute_ids in attribute_ids_by_relation)]
    )
    return np.concatenate(
        [
            np.column_stack(
                [heads, np.full(item_count, relation), first_entity_ids[relation] + attribute_ids]
            )
            for relation, attribute_ids in enumerate(attribute_ids_by_relation)
        ]
    )


def main(directory: Path, users: int = 700_000, items: int = 250_000, events: int = 8_000_000) -> None:
    rng = np.random.default_rng(0)
    directory.mkdir(parents=True, exist_ok=True)
    pairs = sample_pairs(users, items, events, rng)
    lines = pairs.group_by("user").agg(pl.col("item").cast(pl.String).str.join(" ")).sort("user")
    lines.write_csv(directory / "train.txt", separator=" ", include_header=False, quote_style="never")
    triples = pl.DataFrame(sample_triples(items, rng))
    triples.write_csv(directory / "kg_final.txt", separator=" ", include_header=False)
    print(f"{len(pairs):,} events of {len(lines):,} users on {items:,} items; {len(triples):,} triples")
