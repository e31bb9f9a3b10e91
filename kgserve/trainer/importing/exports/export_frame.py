"""The rows of an export while the steps of its format transform them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from kgserve.trainer.importing.columns import normalize_name
from kgserve.trainer.importing.exports.store_lookup import StoreLookup
from kgserve.trainer.importing.mapping import TableKind, Treatment
from kgserve.trainer.importing.options import ImportOptions
from kgserve.trainer.importing.sources.base import LINE, RESERVED_COLUMNS, ROW_ERROR, SKIP_REASON, TableSource

UNPUBLISHED = "unpublished"  # the boolean column that the step Unpublish adds


@dataclass(frozen=True)
class ImportContext:
    """The data that a step may look up outside its own rows."""

    source: TableSource
    options: ImportOptions
    store: StoreLookup


class ExportFrame:
    """A frame whose columns are addressed by a declaration's names, whatever the file's spelling of them."""

    def __init__(
        self,
        rows: pl.DataFrame,
        kind: TableKind,
        aliases: Mapping[str, Sequence[str]],
        defaults: Mapping[str, str],
        context: ImportContext,
    ) -> None:
        self.rows = rows
        self.kind = kind
        self.context = context
        self.roles: dict[str, str | None] = {}  # declared by steps, for columns that only the data names
        self.treatments: dict[str, Treatment] = {}
        self.input_columns: set[str] = set()  # those that a step has read
        self._aliases = aliases
        self._defaults = defaults
        self._excluded_rows: list[pl.DataFrame] = []
        for marker in (ROW_ERROR, SKIP_REASON):
            if marker in rows:
                self._exclude_rows(marker, self.rows[marker])

    @property
    def columns(self) -> list[str]:
        return [column for column in self.rows.columns if column not in RESERVED_COLUMNS]

    def find_column(self, name: str) -> str | None:
        """Return the frame's column for the declared `name`."""
        if name in self.rows:
            return name
        columns = {normalize_name(column): column for column in reversed(self.columns)}
        candidates = map(normalize_name, [name, *self._aliases.get(name, ())])
        return next((columns[candidate] for candidate in candidates if candidate in columns), None)

    def find_role_column(self, role: str, declared_name: str) -> str | None:
        """Return the column that --column gives to `role`, or else that of `declared_name`."""
        names = [*self.context.options.columns.get(role, ()), declared_name]
        return next(filter(None, map(self.find_column, filter(None, names))), None)

    def has_input(self, expression: pl.Expr) -> bool:
        """Whether the frame has any column that `expression` reads."""
        return any(map(self.find_column, expression.meta.root_names()))

    def evaluate(self, expression: pl.Expr) -> pl.Series:
        """Evaluate `expression` for each row. A missing column has its declared default, or is null."""
        inputs: dict[str, pl.Series | pl.Expr] = {}
        for name in expression.meta.root_names():
            if column := self.find_column(name):
                inputs[name] = self.rows[column]
                self.input_columns.add(column)
            else:
                inputs[name] = pl.lit(self._defaults.get(name), pl.String)
        return self.rows.select(LINE).with_columns(**inputs).with_columns(expression.alias(LINE))[LINE]

    def set_column(self, name: str, values: pl.Series) -> None:
        self.rows = self.rows.with_columns(values.alias(self.find_column(name) or name))

    def skip_rows(self, reason: str, mask: pl.Series) -> None:
        """Remove the rows in `mask`, which the report counts under `reason`."""
        self._exclude_rows(SKIP_REASON, pl.select(pl.when(mask).then(pl.lit(reason))).to_series())

    def reject_rows(self, problem: str, mask: pl.Series) -> None:
        """Remove the rows in `mask` as bad rows."""
        self._exclude_rows(ROW_ERROR, pl.select(pl.when(mask).then(pl.lit(problem))).to_series())

    def build_output(self) -> pl.DataFrame:
        """Return the transformed rows, followed by a marker row for each skipped or rejected one."""
        markers = pl.DataFrame(schema={ROW_ERROR: pl.String, SKIP_REASON: pl.String})
        return pl.concat([self.rows, markers, *self._excluded_rows], how="diagonal_relaxed")

    def _exclude_rows(self, marker: str, messages: pl.Series) -> None:
        marked_rows = self.rows.select(LINE, messages.alias(marker))
        self._excluded_rows.append(marked_rows.drop_nulls(marker))
        self.rows = self.rows.filter(messages.is_null()).drop(marker, strict=False)
