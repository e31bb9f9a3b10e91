"""The roles and treatments of a table's columns, as declared by an export format or by `--column`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

SKIP_EVENT_TYPE = "skip"  # in an event type mapping: leave the rows out, and count them


class TableKind(StrEnum):
    INTERACTIONS = "interactions"
    ITEMS = "items"
    TRIPLES = "triples"


class Treatment(StrEnum):
    """How a column of an items table that has no role is stored. The values are stored in the database."""

    ATTRIBUTE = "attribute"  # a relation; a text cell is split at "|" only
    LIST = "list"  # a relation; a text cell is also split at commas or semicolons
    WORDS = "words"  # a relation; a text cell is split at spaces
    BANDS = "bands"  # a numeric property, and a relation of its quantile bins
    PROPERTY = "property"  # for filters only
    STATUS = "status"  # sets the field `unpublished`
    IGNORE = "ignore"


@dataclass(frozen=True)
class ColumnMapping:
    """The declarations of an export format. The user's flags override them; what they omit is inferred."""

    format_name: str | None = None
    roles: Mapping[str, str | None] = field(default_factory=dict)  # role -> column; None: no column has it
    infers_roles: bool = True  # whether the roles that `roles` omits are inferred
    treatments: Mapping[str, Treatment] = field(default_factory=dict)  # by column
    default_treatment: Treatment | None = None  # of the other columns; None: inferred for each
    event_types: Mapping[str, str] = field(default_factory=dict)  # cell -> event type or SKIP_EVENT_TYPE
    default_event_type: str | None = None  # of the rows that name none
    is_sparse: bool = False  # whether an empty cell of an items table keeps the stored value
    input_columns: tuple[
        str, ...
    ] = ()  # read by the export format, and with no role or treatment of their own
    notes: tuple[str, ...] = ()  # for the report
