"""The declaration of an export format, and the header predicates that detect one."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from kgserve.trainer.importing.columns import normalize_name
from kgserve.trainer.importing.exports.steps import Step
from kgserve.trainer.importing.mapping import TableKind, Treatment
from kgserve.trainer.importing.options import DateOrder

HeaderPredicate = Callable[[Sequence[str]], bool]


@dataclass(frozen=True, kw_only=True)
class ExportFormat:
    """One kind of file that a platform exports.

    Column names match as `normalize_name` compares them. The user's flags override `roles`, `treatments` and
    `event_types`, and the column guesser decides whatever the declaration omits.
    """

    name: str  # the value of --format, shared by all files of a platform
    title: str  # printed in the report
    kind: TableKind
    signatures: Sequence[HeaderPredicate]  # any one of them detects the format
    # For a tab-separated file without a header or quoting: its columns, and a regex for its first line.
    positional_columns: Sequence[str] = ()
    first_line_pattern: str | None = None
    aliases: Mapping[str, Sequence[str]] = field(default_factory=dict)  # column -> its other headers
    defaults: Mapping[str, str] = field(default_factory=dict)  # column -> its value if the file lacks it
    reads_whole_table: bool = False  # the steps relate rows to each other; always so for items
    steps: Sequence[Step] = ()
    roles: Mapping[str, str | None] = field(default_factory=dict)  # None: no column has the role
    treatments: Mapping[str, Treatment] = field(default_factory=dict)
    ignored_pattern: str | None = None  # matches the normalized names of the platform's unused columns
    event_types: Mapping[str, str] = field(default_factory=dict)  # the platform's name -> a type or "skip"
    default_event_type: str | None = None
    date_order: DateOrder | None = None


def match_columns(*names: str) -> HeaderPredicate:
    """Return a predicate for a header that has all `names`."""
    expected_names = set(map(normalize_name, names))
    return lambda columns: expected_names <= set(map(normalize_name, columns))


def match_patterns(*patterns: str) -> HeaderPredicate:
    """Return a predicate for a header in which each regex fully matches a column as it is written."""
    return lambda columns: all(
        any(re.fullmatch(pattern, column) for column in columns) for pattern in patterns
    )
