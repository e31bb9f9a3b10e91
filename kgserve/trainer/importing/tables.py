"""A table source with its options and report. Every error names its line and column."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

import polars as pl

from kgserve.store.errors import UserError
from kgserve.store.records import MAX_ENTITY_LENGTH, MAX_ID_LENGTH
from kgserve.trainer.importing import columns
from kgserve.trainer.importing.cells import ids as id_cells
from kgserve.trainer.importing.options import ImportOptions
from kgserve.trainer.importing.report import FileReport
from kgserve.trainer.importing.sources.base import LINE, ROW_ERROR, SKIP_REASON, TEXT_LIST, TableSource

BAD_ROW_REASON = "bad"
SAMPLE_ROWS = 500
WHOLE_NUMBER_PATTERN = r"^([0-9]+)[.,]0+$"


class Table:
    def __init__(self, source: TableSource, options: ImportOptions) -> None:
        self.source = source
        self.options = options
        self.name = source.name
        self.columns = list(source.columns)
        self.mapping = source.mapping
        self.report = FileReport(self.name, format_name=self.mapping.format_name, notes=[*self.mapping.notes])
        self.decimal_mark = options.decimal  # set once a number of the table shows it
        if not self.columns:
            raise UserError(f"{self.name} is empty. Export it again.")

    def iter_chunks(self) -> Iterator["TableChunk"]:
        for frame in self.source.read_frames():
            if frame.height:
                yield TableChunk(self, frame)

    def read_all(self) -> "TableChunk":
        frames = [frame for frame in self.source.read_frames() if frame.height]
        if not frames:
            raise self.make_empty_error()
        return TableChunk(self, pl.concat(frames, how="diagonal_relaxed", rechunk=True))

    @cached_property
    def sample(self) -> pl.DataFrame:
        """The first rows, without validation."""
        return next(self.source.read_frames(), pl.DataFrame()).head(SAMPLE_ROWS)

    def get_sample(self, column: str | None) -> pl.Series:
        """Return the first cells of a text column. For a list column or None, they are null."""
        if column is None or self.sample.schema.get(column) != pl.String:
            return pl.repeat(None, self.sample.height, dtype=pl.String, eager=True)
        return self.sample.get_column(column)

    def is_declared(self, role: str) -> bool:
        """Return whether a flag or the export format, and not inference, decides the column of `role`."""
        return role in self.options.columns or role in self.mapping.roles

    def detect_roles(self, roles: columns.Roles, shared_columns: Sequence[str] = ()) -> dict[str, str]:
        declared_roles = dict.fromkeys(() if self.mapping.infers_roles else roles) | dict(self.mapping.roles)
        return columns.detect_roles(
            self.name, self.columns, roles, self.options.columns, declared_roles, shared_columns
        )

    def require_roles(self, detected_roles: Collection[str], *required_roles: str) -> None:
        missing_roles = [role for role in required_roles if role not in detected_roles]
        if not missing_roles:
            return
        role = missing_roles[0]
        if not self.source.has_header:
            cells = [f"{name}: {(self.get_sample(name).first() or '')!s:.40}" for name in self.columns[:20]]
            flags = " ".join(f"--column {role}=N" for role in missing_roles)
            raise UserError(
                f"{self.name} has no header, so its columns are numbered. Its first row is "
                f"{cells}. Give their numbers with --no-header {flags}."
            )
        advice = f"Name it with --column {role}=NAME."
        if not columns.find_matching_columns(self.columns, _get_all_known_names()):
            advice = (
                f"If these are values and not column names, pass --no-header --column {role}=N with the "
                f"column's number. Otherwise name it with --column {role}=NAME."
            )
        raise UserError(
            f"{self.name} has no {role} column. {columns.format_column_list(self.columns)} {advice}"
        )

    def make_empty_error(self) -> UserError:
        return UserError(f"{self.name} has no rows below its header. Export it again.")


def _get_all_known_names() -> set[str]:
    return columns.get_known_names(columns.EVENT_ROLES, {}) | columns.get_known_names(columns.ITEM_ROLES, {})


class TableChunk:
    """Some rows of a table. Read the columns, reject or skip rows, then call `drop_excluded` once."""

    def __init__(self, table: Table, frame: pl.DataFrame) -> None:
        self.table = table
        self._row_count = frame.height
        self._excluded_counts: Counter[str] = Counter()  # by reason
        if SKIP_REASON in frame.columns:
            if ROW_ERROR in frame.columns:  # the reason of a malformed row is not reliable
                frame = frame.with_columns(pl.when(pl.col(ROW_ERROR).is_null()).then(SKIP_REASON))
            self._excluded_counts.update(dict(frame[SKIP_REASON].drop_nulls().value_counts().rows()))
            frame = frame.filter(pl.col(SKIP_REASON).is_null())
        self.frame = frame
        self.excluded_mask = pl.repeat(False, frame.height, eager=True)
        if ROW_ERROR in frame.columns:
            for problem in frame[ROW_ERROR].drop_nulls().unique(maintain_order=True):
                self.reject_rows(frame[ROW_ERROR] == problem, None, problem)

    def get_cells(self, column: str | None) -> pl.Series:
        """Return a column of text or of lists. It is all null if `column` is None."""
        if column is None:
            return pl.repeat(None, self.frame.height, dtype=pl.String, eager=True).alias("cell")
        if column in self.table.source.duplicate_columns:
            raise UserError(f"{self.table.name} has two columns named {column!r}. Rename one of them.")
        return self.frame.get_column(column).alias("cell")

    def get_text(self, column: str | None) -> pl.Series:
        """Return a column as text. The elements of a list are joined by commas."""
        cells = self.get_cells(column)
        return cells.list.join(", ").replace("", None) if cells.dtype == TEXT_LIST else cells

    def get_normalized_text(self, column: str | None) -> pl.Series:
        text = self.get_text(column)
        return pl.select(normalize_text(pl.lit(text))).to_series() if text.count() else text

    def read_names(
        self, column: str, max_length: int = MAX_ENTITY_LENGTH, *, required: bool = True
    ) -> pl.Series:
        """Read entities or relations, normalized as attributes are so that they match in the graph."""
        names = self.get_normalized_text(column)
        self._reject_invalid_text(names, column, max_length, required=required)
        return names

    def read_ids(self, column: str | None, *, required: bool = False) -> pl.Series:
        """Read ids exactly as written. A suffix such as `.0` is reported, and removed only by --whole-ids."""
        ids = self.get_text(column)
        if column is None:
            return ids
        self.reject_rows(ids.str.contains("\0", literal=True), column, "holds a NUL character")
        self._reject_invalid_text(ids, column, MAX_ID_LENGTH, required=required)
        if not ids.str.contains_any([".", ",", "#"]).any():
            return ids
        self.reject_rows(ids.is_in(id_cells.FORMULA_ERRORS), column, "is a formula error, not an id")
        whole_ids = ids.str.replace(WHOLE_NUMBER_PATTERN, "$1")
        self.reject_rows(
            ids.str.contains(r"^[0-9][.,][0-9]+[Ee]\+[0-9]+$"),
            column,
            "is an id that a spreadsheet has rounded (export the column as text)",
        )
        if self.table.options.whole_ids:
            return whole_ids
        if (decimal_ids := ids.filter(ids != whole_ids)).len():
            self.table.report.add_warning(
                (column, "fraction"),
                f"{column} has ids such as {decimal_ids[0]}, which are kept as written. "
                f"To make that {whole_ids.filter(ids != whole_ids)[0]}, import with --whole-ids.",
            )
        return ids

    def remove_placeholders(
        self,
        ids: pl.Series,
        column: str | None,
        *,
        is_zero_suspect: bool = False,
        is_zero_placeholder: bool = False,
    ) -> pl.Series:
        """Return `ids` with null for the values, such as `(not set)`, that mean "none"."""
        if column is None or self.table.options.null == "":
            return ids
        placeholders, ambiguous_ids = id_cells.find_placeholders(ids, is_zero_suspect=is_zero_suspect)
        for word in ambiguous_ids:
            self.table.report.add_warning(
                (column, "placeholder"),
                f"{column} has the id {word}. If that means none, pass --null {word}.",
            )
        placeholders += ["0"] * is_zero_placeholder
        for placeholder in placeholders:
            self.table.report.add_note(
                f"{column}: {placeholder!r} is read as an empty cell. If it is an id, pass --null ''."
            )
        return ids.replace(list(set(placeholders)), None) if placeholders else ids

    def _reject_invalid_text(self, text: pl.Series, column: str, max_length: int, *, required: bool) -> None:
        if (cells := self.get_cells(column)).dtype == TEXT_LIST:
            self.reject_rows(cells.list.len() > 1, column, "is a list of several values")
        if (text.str.len_bytes() > max_length).any():  # much faster than counting characters
            self.reject_rows(
                text.str.len_chars() > max_length, column, f"is longer than {max_length} characters"
            )
        if required:
            self.reject_rows(text.is_null(), column, "is empty")

    def describe_error(self, mask: pl.Series, column: str | None, problem: str) -> str:
        """Describe the first row of `mask`: its position, its cell in `column`, and `problem`."""
        index = mask.arg_true()[0]
        position = f"{self.table.name}, {self.table.source.line_label} {self.frame[LINE][index]}"
        if column is None:
            return f"{position}: the row {problem}."
        cell = self.get_text(column)[index]
        return f"{position}, column {column}: {'the cell' if cell is None else repr(cell[:60])} {problem}."

    def reject_rows(self, mask: pl.Series, column: str | None, problem: str) -> None:
        """Raise an error for the first bad row, or with --skip-bad-rows exclude them all."""
        mask = mask.fill_null(False) & ~self.excluded_mask
        if not mask.any():
            return
        message = self.describe_error(mask, column, problem)
        if not self.table.options.skip_bad_rows:
            raise UserError(f"{message} Correct it, or leave such rows out with --skip-bad-rows.")
        self.table.report.add_warning((column, problem), f"The first of the bad rows of its kind: {message}")
        self.skip_rows(mask, BAD_ROW_REASON)

    def skip_rows(self, mask: pl.Series, reason: str) -> None:
        """Exclude valid rows that are not to be stored. They are not validated further."""
        mask = mask.fill_null(False) & ~self.excluded_mask
        self._excluded_counts[reason] += int(mask.sum())
        self.excluded_mask |= mask

    def drop_excluded(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Drop the excluded rows from `frame`, which has a row for each of these, and report the counts."""
        self.table.report.rows += self._row_count
        for reason, count in self._excluded_counts.items():
            self.table.report.count_skipped_rows(reason, count)
        return frame.filter(~self.excluded_mask)


def normalize_text(text: pl.Expr) -> pl.Expr:
    """Use one Unicode form for accents, and single spaces."""
    return text.str.replace_all(r"[\s\x00]+", " ").str.normalize("NFC")
