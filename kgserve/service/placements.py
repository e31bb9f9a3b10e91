"""A stored placement, and its combination with the options of a request."""

import math
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from kgserve.index.eligibility.catalogue import Catalogue
from kgserve.index.eligibility.filters import Filter
from kgserve.index.requests import Source
from kgserve.service.list_rules import RuleOptions, resolve_rules

Options = TypeVar("Options", bound=RuleOptions)
SCHEDULED_OPTIONS = ("boost", "pin")
# Merging these with a request's would widen the list, so they are resolved apart from them.
FILTER_OPTIONS = ("filter", "geo_radius")


class ScheduledRule(NamedTuple):
    """A boost or a pin that applies in [starts_at, ends_at), in seconds since 1970."""

    text: str
    starts_at: float
    ends_at: float

    @classmethod
    def from_definition(cls, rule: str | Mapping[str, str]) -> "ScheduledRule":
        fields = {"rule": rule} if isinstance(rule, str) else rule
        starts_at, ends_at = (
            datetime.fromisoformat(fields[name]).timestamp() if name in fields else default
            for name, default in (("starts_at", -math.inf), ("ends_at", math.inf))
        )
        return cls(fields["rule"], starts_at, ends_at)


class Placement:
    """`definition` is the JSON object that `PUT /placements/{name}` stores."""

    def __init__(self, name: str, definition: Mapping[str, Any]) -> None:
        self.name, self._options = name, dict(definition)
        self.source: Source | None = self._options.pop("source", None)
        self._filters = RuleOptions.model_validate(
            {option: self._options.pop(option) for option in FILTER_OPTIONS if option in definition}
        )
        self._schedules = {
            option: list(map(ScheduledRule.from_definition, self._options.pop(option)))
            for option in SCHEDULED_OPTIONS
            if option in definition
        }
        self.fields: list[str] = self._options.get("fields", [])
        self.filter_key = self._filters.model_dump_json(exclude_defaults=True)

    def merge_options(self, options: Options, now: float) -> Options:
        """Return the placement's options at `now`, with a request's `options` applied.

        Lists are concatenated, and other values are replaced. The result lacks `resolve_filters`.
        """
        values: dict[str, Any] = self._options | self._get_active_rules(now)
        for name in options.model_fields_set:
            value = getattr(options, name)
            if name == "pin":
                value = [*_drop_replaced_pins(values.get(name, []), value), *value]
            elif isinstance(value, list):
                value = values.get(name, []) + value
            values[name] = value
        return options.model_construct(**values)

    def resolve_filters(self, catalogue: Catalogue, now: float) -> frozenset[Filter]:
        """Return the filters that must hold in addition to those of `merge_options`."""
        return resolve_rules(self._filters, catalogue, now, clause="placement").filters

    def validate_rules(self, catalogue: Catalogue, now: float) -> None:
        """Raise RuleError if a rule is wrong, or if two pins conflict at any time."""
        self.resolve_filters(catalogue, now)
        resolve_rules(RuleOptions.model_construct(**self._options), catalogue, now)
        for start_time in {rule.starts_at for rules in self._schedules.values() for rule in rules}:
            resolve_rules(RuleOptions.model_validate(self._get_active_rules(start_time)), catalogue, now)

    def _get_active_rules(self, time: float) -> dict[str, list[str]]:
        return {
            option: [rule.text for rule in rules if rule.starts_at <= time < rule.ends_at]
            for option, rules in self._schedules.items()
        }


def _drop_replaced_pins(stored_pins: list[str], requested_pins: list[str]) -> Iterator[str]:
    """Yield the stored pins that share neither their position nor their item with a requested one."""
    requested_parts = [text.partition(":") for text in requested_pins]
    for text in stored_pins:
        position, _, item_id = text.partition(":")
        if not any(position == part[0] or item_id == part[2] for part in requested_parts):
            yield text
