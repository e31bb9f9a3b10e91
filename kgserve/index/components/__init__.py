"""The score components. A score is their weighted sum, with the weights of the list's profile."""

from typing import Any

from kgserve.index.components.attribute import AttributeComponent
from kgserve.index.components.attribute_knn import AttributeKnnComponent
from kgserve.index.components.base import ScoreComponent
from kgserve.index.components.boost import FactorComponent
from kgserve.index.components.cf import CfComponent
from kgserve.index.components.counts import COUNT_COMPONENTS
from kgserve.index.components.freshness import FRESHNESS_COMPONENTS
from kgserve.index.components.item_bias import ItemBiasComponent
from kgserve.index.components.item_knn import ItemKnnComponent
from kgserve.index.components.popularity import PopularityComponent, TrendingComponent
from kgserve.index.components.recency import RecencyComponent
from kgserve.index.components.repurchase import RepurchaseComponent
from kgserve.index.components.text import RecentTextComponent, TextComponent
from kgserve.index.components.training_popularity import TrainingPopularityComponent
from kgserve.index.components.transitions import TRANSITION_COMPONENTS
from kgserve.index.manifest import ListProfile

COMPONENTS: dict[str, ScoreComponent[Any]] = {}
REQUIRED_GROUPS = ("cf", "attribute", "paths")
"""The keys that every `components` object has, with 0 where no component contributes."""


def register_component(component: ScoreComponent[Any]) -> None:
    COMPONENTS[component.name] = component


def uses_order(profile: ListProfile) -> bool:
    """Return whether `profile` has a component that follows the order of events."""
    searches = (COMPONENTS[name].weight_search for name, weight in profile.weights.items() if weight)
    return any(search and search.needs_order for search in searches)


def get_group_descriptions() -> dict[str, str]:
    """Describe each key of `components`, by the first component that is reported under it."""
    descriptions: dict[str, str] = {}
    for component in COMPONENTS.values():
        descriptions.setdefault(component.group, component.description)
    return descriptions


register_component(CfComponent())
register_component(ItemBiasComponent())
register_component(AttributeComponent())
register_component(ItemKnnComponent())
register_component(AttributeKnnComponent())
register_component(TextComponent())
register_component(RecentTextComponent())
for transition_component in TRANSITION_COMPONENTS:
    register_component(transition_component)
for count_component in COUNT_COMPONENTS:
    register_component(count_component)
for freshness_component in FRESHNESS_COMPONENTS:
    register_component(freshness_component)
register_component(TrainingPopularityComponent())
register_component(PopularityComponent())
register_component(TrendingComponent())
register_component(RecencyComponent())
register_component(RepurchaseComponent())
register_component(FactorComponent("interests", "The effect of the request's `interests`.", COMPONENTS))
register_component(FactorComponent("boost", "The effect of the request's `boost` rules.", COMPONENTS))
