"""A model version in memory. It is immutable; `Overlay` holds everything that is newer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import orjson

from kgserve.index.arrays import CsrMatrix, Floats, Ints, Rows, view_read_only
from kgserve.index.manifest import Manifest
from kgserve.index.realtime.counts import HALF_LIFE_DAYS
from kgserve.index.tables import AttributeTable, ItemTable, NeighbourGraphs


@dataclass(frozen=True)
class Version:
    manifest: Manifest
    item_ids: list[str]
    attribute_json: bytes
    item_rows: Rows
    """The row of each of `item_ids`."""
    items: ItemTable
    links: Rows
    """The attribute indices of all rows, delimited by `items.link_spans`."""
    attributes: AttributeTable
    graphs: NeighbourGraphs
    mean_user: Floats
    """mean(u), so that s_i = mean_user · i."""
    user_keys: Ints
    user_embeddings: Floats
    """The learned part of [u_cf, u] for each of the ascending `user_keys`. Most models have none."""
    faiss_index: Any = None
    item_files: Mapping[str, Path] = field(default_factory=dict)
    """The file of each `items` field that is memory-mapped."""

    def __post_init__(self) -> None:
        for name in ARRAY_FIELDS:
            object.__setattr__(self, name, map_arrays(view_read_only, getattr(self, name)))

    @property
    def name(self) -> str:
        return self.manifest.name

    @cached_property
    def attribute_names(self) -> list[tuple[str, str]]:
        """The relation and entity of each attribute."""
        return [(relation, entity) for relation, entity in orjson.loads(self.attribute_json)]

    @cached_property
    def prior_scores(self) -> Floats:
        """Each row's bias and popularity, in units of the weight of `item_bias`. Retrieval ranks by it."""
        weights = self.manifest.lists["personal"].weights
        # The popularity at training time stands in for the real-time counts.
        names = ["training_popularity", *(f"count_{half_life}" for half_life in HALF_LIFE_DAYS)]
        weight = sum(weights.get(name, 0) for name in names) / weights["item_bias"]
        return view_read_only(self.items.bias + weight * self.items.log_popularity)

    def replace_manifest(self, **changes: Any) -> "Version":
        """Return a version that shares these arrays and has other manifest fields."""
        return replace(self, manifest=self.manifest.model_copy(update=changes))

    def replace_formula(self, **changes: Any) -> "Version":
        return self.replace_manifest(formula=self.manifest.formula.model_copy(update=changes))


ARRAY_FIELDS = (
    "item_rows",
    "items",
    "links",
    "attributes",
    "graphs",
    "mean_user",
    "user_keys",
    "user_embeddings",
)
NESTED_TYPES: dict[str, Any] = {
    "items": ItemTable,
    "attributes": AttributeTable,
    "graphs": NeighbourGraphs,
    **{f"graphs.{name}": CsrMatrix for name in NeighbourGraphs._fields},
}


def map_arrays(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply `function` to an array, or to each array of nested named tuples."""
    if isinstance(value, tuple):
        return type(value)(*(map_arrays(function, part) for part in value))
    return function(value)
