"""The learned item bias: the coordinate of i_cf at which u_cf is the constant 1."""

from kgserve.index.arrays import Floats
from kgserve.index.components.base import ScoreComponent
from kgserve.index.query import Candidates, QueryBatch


class ItemBiasComponent(ScoreComponent[Floats]):
    name = "item_bias"
    group = "cf"
    description = "The item's learned bias."

    def prepare_query(self, query: QueryBatch) -> Floats:
        return query.overlay.items.bias

    def score_candidates(self, query: QueryBatch, state: Floats, candidates: Candidates) -> Floats:
        return state.take(candidates.rows)
