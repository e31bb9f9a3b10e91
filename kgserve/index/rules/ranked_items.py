"""One user's ranked items, as the rules and diversity stages pass them on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kgserve.index.arrays import Floats, Rows


class RankedItems(NamedTuple):
    keys: Rows  # the variant that is shown
    rows: Rows
    scores: Floats
    component_scores: Floats  # [items, components]

    @classmethod
    def concatenate(cls, parts: Sequence["RankedItems"]) -> "RankedItems":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def select(self, index: Any) -> "RankedItems":
        return RankedItems(
            self.keys[index], self.rows[index], self.scores[index], self.component_scores[index]
        )
