"""The schema of a placement."""

from typing import Annotated, Any, Self

from fastapi import Path
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    model_validator,
)

from kgserve.api.schemas.requests import NAME_PATTERN, STRICT, RankingOptions, Timestamp
from kgserve.index.fields import convert_to_datetime
from kgserve.index.requests import Source
from kgserve.service.list_rules import MAX_BOOSTS, MAX_PINS, RuleText, wrap_in_list

PlacementName = Annotated[str, Path(pattern=NAME_PATTERN)]
ScheduleTime = Annotated[Timestamp, AfterValidator(convert_to_datetime)]


class DatedRule(BaseModel):
    model_config = STRICT

    rule: RuleText
    starts_at: ScheduleTime | None = Field(default=None, description="The rule applies from this time.")
    ends_at: ScheduleTime | None = Field(default=None, description="The rule applies before this time.")

    @model_validator(mode="after")
    def _validate_interval(self) -> Self:
        if self.starts_at and self.ends_at and self.starts_at >= self.ends_at:
            raise ValueError("starts_at must be before ends_at")
        return self


StoredRule = Annotated[
    Annotated[RuleText, Tag("text")] | Annotated[DatedRule, Tag("dated")],
    Discriminator(lambda value: "dated" if isinstance(value, dict | DatedRule) else "text"),
]
StoredRules = Annotated[
    list[StoredRule], BeforeValidator(wrap_in_list, json_schema_input_type=list[StoredRule] | StoredRule)
]


class PlacementBody(RankingOptions):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"source": "trending", "k": 7, "fields": ["image"]}]}
    )

    name: str | None = Field(default=None, description="Ignored, so that a response can be sent back.")
    source: Source | None = Field(default=None, description="The kind of list. The default is `personal`.")
    boost: StoredRules = Field(  # type: ignore[assignment]
        default=[], max_length=MAX_BOOSTS, description="As in a request, or with dates."
    )
    pin: StoredRules = Field(  # type: ignore[assignment]
        default=[], max_length=MAX_PINS, description="As in a request, or with dates."
    )

    def dump_definition(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"name"}, exclude_unset=True, exclude_none=True)


class StoredPlacement(PlacementBody):
    """The placement's name, and the options that were sent."""

    model_config = ConfigDict(json_schema_extra=None)

    name: str


class PlacementList(BaseModel):
    placements: list[StoredPlacement]
