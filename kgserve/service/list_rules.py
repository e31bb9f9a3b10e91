"""The options that filter and reorder a list, and their resolution against the catalogue."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

from kgserve.index.eligibility.catalogue import Catalogue
from kgserve.index.eligibility.filters import (
    Filter,
    FilterError,
    ValueFilter,
    build_unknown_name_error,
    get_filter_revision,
    parse_filter,
    parse_filters,
    parse_radius,
)
from kgserve.index.fields import FIELD_NAMES
from kgserve.index.rules.definitions import (
    NO_RULES,
    RankingRules,
    parse_boost,
    parse_interest,
    parse_item_limit,
    parse_pins,
)
from kgserve.store.errors import UserError

MAX_FILTERS = 100  # of `filter`, and again of `required_filter`
MAX_BOOSTS, MAX_PINS, MAX_INTERESTS, MAX_ITEM_LIMITS, MAX_FIELDS = 20, 50, 50, 5, 50

RuleText = Annotated[str, StringConstraints(max_length=1024)]
FilterText = Annotated[RuleText, StringConstraints(pattern=":")]


def wrap_in_list(value: object) -> object:
    return value if isinstance(value, list) else [value]


RuleTexts = Annotated[
    list[RuleText], BeforeValidator(wrap_in_list, json_schema_input_type=list[RuleText] | RuleText)
]


class RuleOptions(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)

    filter: list[FilterText] = Field(
        default=[],
        max_length=MAX_FILTERS,
        description="`genre:Drama`, the negation `-genre:Horror`, or the range `price:..20`. "
        "Filters on one name are combined with OR, and filters on different names with AND.",
    )
    required_filter: RuleTexts = Field(
        default=[], max_length=MAX_FILTERS, description="Filters that must each hold, even on one name."
    )
    geo_radius: RuleText | None = Field(
        default=None, description="Latitude, longitude and kilometres, such as `52.52,13.40,10`."
    )
    boost: RuleTexts = Field(
        default=[],
        max_length=MAX_BOOSTS,
        description="A factor of the odds and a filter, such as `2:category:Christmas`. Below 1 it demotes.",
    )
    pin: RuleTexts = Field(
        default=[], max_length=MAX_PINS, description="A position from 1 and an item id, such as `2:sku-17`."
    )
    max_items_per: RuleTexts = Field(
        default=[],
        max_length=MAX_ITEM_LIMITS,
        description="A relation or property and the most items per value, such as `artist:2`.",
    )
    interests: RuleTexts = Field(
        default=[],
        max_length=MAX_INTERESTS,
        description="Attributes that the user likes, such as `genre:Documentary`. For personal lists.",
    )
    fields: RuleTexts = Field(
        default=[],
        max_length=MAX_FIELDS,
        description="Fields, properties and relations to return with each item, such as `price,image`.",
    )


class RuleError(UserError):
    """A rule is malformed, or has a name that the catalogue lacks."""

    def __init__(self, option: str, reason: str) -> None:
        super().__init__(f"{option}: {reason}")
        self.option, self.reason = option, reason


class ResolvedRules(NamedTuple):
    filters: frozenset[Filter] = frozenset()
    ranking: RankingRules = NO_RULES
    fields: tuple[str, ...] = ()

    def get_revision(self, catalogue: Catalogue, now: float) -> Any:
        """Return what, beside the options' text, a cached list depends on. It is equal on all workers."""
        conditions = [
            *self.filters,
            *(boost.condition for boost in self.ranking.boosts),
            *self.ranking.interests,
        ]
        revision = get_filter_revision(conditions, catalogue, now)
        if not (conditions or self.fields or self.ranking.item_limits):
            return revision
        intervals = sorted(
            part.interval for part in conditions if isinstance(part, ValueFilter) and part.interval
        )
        limits_property = any(limit.name in catalogue.properties.names for limit in self.ranking.item_limits)
        return revision, intervals, catalogue.revision if self.fields or limits_property else 0


_EMPTY_RULES, _OPTION_NAMES = ResolvedRules(), frozenset(RuleOptions.model_fields)


def resolve_rules(options: RuleOptions, catalogue: Catalogue, now: float, clause: str = "") -> ResolvedRules:
    """Raise RuleError for a wrong rule. `clause` is as in `parse_filters`."""
    if _OPTION_NAMES.isdisjoint(options.model_fields_set):
        return _EMPTY_RULES
    with _name_option("filter"):
        filters = parse_filters(options.filter, catalogue, now, clause)
    with _name_option("required_filter"):
        filters |= {
            parse_filter(text, catalogue, now, f"required {text}") for text in options.required_filter
        }
    with _name_option("geo_radius"):
        filters |= set() if options.geo_radius is None else {parse_radius(options.geo_radius, catalogue)}
    with _name_option("boost"):
        boosts = tuple(parse_boost(text, catalogue, now) for text in options.boost)
    with _name_option("interests"):
        interests = tuple(parse_interest(text, catalogue, now) for text in options.interests)
    with _name_option("pin"):
        pins = parse_pins(options.pin, catalogue)
    with _name_option("max_items_per"):
        item_limits = tuple(parse_item_limit(text, catalogue) for text in options.max_items_per)
    with _name_option("fields"):
        fields = _parse_fields(options.fields, catalogue)
    return ResolvedRules(filters, RankingRules(boosts, interests, pins, item_limits), fields)


def split_field_names(texts: list[str], catalogue: Catalogue) -> tuple[str, ...]:
    """A text that is not itself a name may be several comma-separated names."""
    parts = (
        part
        for text in texts
        for part in ([text] if catalogue.has_name(text) else map(str.strip, text.split(",")))
    )
    return tuple(dict.fromkeys(parts))


def _parse_fields(texts: list[str], catalogue: Catalogue) -> tuple[str, ...]:
    names = split_field_names(texts, catalogue)
    if len(names) > MAX_FIELDS:
        raise FilterError(f"is over the limit of {MAX_FIELDS} entries")
    for name in names:
        if name not in FIELD_NAMES and not catalogue.has_name(name):
            raise FilterError(
                f"{build_unknown_name_error(name, catalogue)}; the fields are {', '.join(FIELD_NAMES)}"
            )
    return names


@contextmanager
def _name_option(option: str) -> Iterator[None]:
    try:
        yield
    except FilterError as error:
        raise RuleError(option, str(error)) from None
