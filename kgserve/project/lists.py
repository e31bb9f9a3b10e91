"""Lists with the options of the HTTP API, as DataFrames."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl
from pydantic import Field, ValidationError

from kgserve.index.fields import get_item_fields
from kgserve.index.recommender import Recommender
from kgserve.index.requests import RankingRequest
from kgserve.project.dataframes import convert_ids
from kgserve.service.list_rules import RuleOptions, resolve_rules
from kgserve.store.errors import UserError

MAX_LIST_LENGTH = 1000
RANKING_SCHEMA = {"rank": pl.Int32, "item_id": pl.String, "score": pl.Float32, "source": pl.String}


class ListOptions(RuleOptions):
    exclude: list[str] = Field(default=[])
    include_seen: bool = False
    diversity: float = Field(default=0, ge=0, le=1)


def check_list_length(k: int) -> None:
    if not 1 <= k <= MAX_LIST_LENGTH:
        raise UserError(f"k must be from 1 to {MAX_LIST_LENGTH}, but is {k}.")


class ListBuilder:
    """Validates the `options` of one call. Raises UserError for an unknown or invalid one."""

    def __init__(self, recommender: Recommender, k: int, options: Mapping[str, Any]) -> None:
        values = {name: list(value) if isinstance(value, tuple) else value for name, value in options.items()}
        if isinstance(values.get("filter"), str):
            values["filter"] = [values["filter"]]
        if "exclude" in values:
            values["exclude"] = convert_ids("exclude", values["exclude"])
        try:
            list_options = ListOptions.model_validate(values)
        except ValidationError as error:
            details = "; ".join(f"{item['loc'][0]}: {item['msg']}" for item in error.errors())
            raise UserError(f"Invalid list option {details}.") from None
        rules = resolve_rules(list_options, recommender.catalogue, recommender.clock())
        self._recommender, self._field_names = recommender, rules.fields
        self.base_request = RankingRequest(
            k=k,
            filters=rules.filters,
            rules=rules.ranking,
            exclude=recommender.catalogue.find_keys(list_options.exclude),
            include_seen=list_options.include_seen,
            diversity=list_options.diversity,
        )

    def build_frame(self, subject_ids: pl.Series, requests: Sequence[RankingRequest]) -> pl.DataFrame:
        """Return one row for each request and rank. `subject_ids` has the user or item of each request."""
        catalogue, results = self._recommender.catalogue, self._recommender.recommend_items(requests)
        rows = [
            (subject_id, rank, catalogue.item_ids[key], score, result.source)
            for subject_id, result in zip(subject_ids, results, strict=True)
            for rank, (key, score) in enumerate(zip(result.items, result.scores.tolist(), strict=True), 1)
        ]
        frame = pl.DataFrame(rows, {subject_ids.name: pl.String, **RANKING_SCHEMA}, orient="row")
        if not self._field_names:
            return frame
        fields = [
            get_item_fields(catalogue, key, self._field_names) for each in results for key in each.items
        ]
        return frame.with_columns(
            pl.Series(
                f"field_{name}" if name in frame else name, [each[name] for each in fields], strict=False
            )
            for name in self._field_names
        )
