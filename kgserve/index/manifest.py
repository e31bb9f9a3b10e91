"""The manifest of a model version. It holds every constant that affects a score."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

FORMAT = 2
MIN_SEED_USERS = 3
"""An item with fewer users gives no collaborative signal as a seed, which could reveal a history."""


class _FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class TransitionFormula(_FrozenModel):
    """The constants of the real-time transition components."""

    seed_limit: int = 20
    """The number of latest history items that are seeds."""
    lag_power: float = 0.7
    """A seed's weight is (1 + lag) to minus this power."""
    session_days: float = 1
    """In `session_transitions`, a seed of this age has half its weight."""
    user_limit: int = 200
    user_budget: int = 800
    """The timelines of a seed's latest `user_limit` users are read, and at most `user_budget` for a query."""
    source_power: float = 0.6
    """A seed's transitions are divided by (3 + that number of users) to this power."""
    window: int = 10
    distance_power: float = 0.5
    """An item up to `window` positions from the seed has the distance to minus this power as its weight."""
    backward_weight: float = 0.6
    gap_days: float = 7
    gap_floor: float = 0.3
    """The weight falls toward `gap_floor` with the time between the two events, halfway at `gap_days`."""
    recency_days: float = 7
    """In `recent_transitions`, an event of this age has half its weight."""
    floor: float = 0.005
    """A transition component is log(1 + sum / floor)."""


class DecayCurve(_FrozenModel):
    """A step function: `weights[0]` below `edges[0]`, and `weights[n + 1]` from `edges[n]` on."""

    edges: tuple[float, ...]
    weights: tuple[float, ...]


class SequenceWeights(_FrozenModel):
    """The two learned factors of a history item's weight."""

    lag: DecayCurve
    """By the number of later items."""
    gap: DecayCurve
    """By the seconds from the item's last event to the user's last event."""


class Formula(_FrozenModel):
    """The constants of the score components."""

    recency: float = 20
    """A history item's weight is halved after this many later items."""
    sequence_weights: SequenceWeights | None = None
    """Replaces `recency` in a model that was trained on the next event."""
    history_limit: int = 500
    """The number of latest history items that have a weight. Older items still count as seen."""

    unit_length: bool = True
    """Whether u_cf, u and i are L2-normalised. Otherwise u_cf and u are divided by the root of a degree."""
    cf_length: float = 1
    attribute_length: float = 1
    attributes_once: bool = False
    """Whether an attribute has weight 1 in u, regardless of its frequency in the history."""
    gate_by_frequency: bool = True
    gated: bool = True

    edge_budget: int = 40_000
    """The maximum number of item kNN edges that one query traverses."""
    attribute_edge_divisor: int = 4
    """The attribute kNN graph gets `edge_budget` divided by this."""
    source_power: float = 0
    target_power: float = 0
    """Attribute kNN divides by the link counts of the seed and of the candidate, raised to these powers."""
    new_attribute_weight: float = 0.5
    """The attribute kNN weight of an attribute that was not in the training data."""
    new_term_weight: float = 0
    """The text similarity weight of such an attribute. It is 0 if the version has no text features."""
    recent_text_count: int = 3
    recent_text_decay: float = 0.6
    """`recent_text` uses that many latest history items, each with this fraction of the next one's weight."""
    posting_budget: int = 4_000
    """The maximum number of inverted index entries that one query reads for text candidates."""
    donor_limit: int = 128
    """The number of items per attribute from which a cold item's embeddings are imputed."""

    popularity_half_life: str = "14d"
    """The key of HALF_LIFE_DAYS that ranks popular items."""
    count_floor: float = 0.3
    """A count component is log(1 + count / count_floor)."""
    transitions: TransitionFormula = TransitionFormula()

    repurchase_half_life_days: float = 90
    repurchase_default_interval_days: float = 30
    """The purchase interval that is assumed for a product that was bought once."""
    repurchase_merge_days: float = 0.5
    """Purchases of a product within this interval count as one."""
    repurchase_initial_readiness: float = 0.5
    """The fraction of its score that a product has on the day of purchase."""
    repurchase_popularity_power: float = 0.25
    repurchase_popularity_floor: float = 1e-4


class ListProfile(_FrozenModel):
    """One kind of list: the weight of each score component, and how its seeds form the query."""

    weights: dict[str, float]
    """By component name. A component that is absent is not computed."""
    seed_encoding: Literal["history", "item"] = "history"
    """Whether the query is a user embedding of the seeds, or the seed's own item embedding."""
    item_knn_graph: Literal["users", "orders"] = "users"
    item_knn_normalizer: Literal["seed_weight", "top_score"] = "seed_weight"
    """`seed_weight` preserves the scale of the sums, so that weak neighbours contribute little."""
    attribute_knn_power: float = 0.25
    """Below 1, one strong shared attribute outweighs many weak ones."""
    log_odds_scale: float = 1
    """The score of one unit of log-odds, for boosts. With 0, a boost multiplies the score itself."""


class SearchConfig(_FrozenModel):
    """The candidate counts of approximate retrieval. The aliases are the keys of the training output."""

    index: str = "exact"
    candidate_count: int = Field(default=0, serialization_alias="candidates")
    """The number of candidates from the FAISS index. With 0, every eligible row is scored."""
    knn_candidate_count: int = Field(default=0, serialization_alias="leads")
    realtime_candidate_count: int = 0
    """The number of candidates from the transitions, and again from the counts."""
    nprobe: int = Field(default=1, serialization_alias="probes")
    scales: tuple[float, float] = (1, 1)
    """The factors of i_cf and i in the index."""
    typical_gate: float = 1
    recall: float = 1
    """The measured fraction of the exact top 20 that these settings retrieve."""


class Manifest(_FrozenModel):
    format: int = FORMAT
    name: str = ""
    created_at: float = 0
    event_watermark: int = 0
    catalogue_revision: int = 0
    settings: dict[str, Any] = {}
    metrics: dict[str, Any] = {}
    curves: dict[str, list[float]] = {}
    formula: Formula = Formula()
    lists: dict[str, ListProfile] = {}
    """By source: `personal`, `similar` and `together`."""
    search: SearchConfig = SearchConfig()
    row_count: int = 0
    checksums: dict[str, str] = {}
