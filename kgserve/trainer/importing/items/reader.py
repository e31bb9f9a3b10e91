"""Read an items table as a typed batch. A column with no role becomes an attribute or a property."""

from collections.abc import Sequence

import polars as pl

from kgserve.store.errors import UserError
from kgserve.store.records import (
    MAX_DESCRIPTION_LENGTH,
    MAX_ENTITY_LENGTH,
    MAX_ITEM_TIME,
    MAX_URL_LENGTH,
    STOCK,
)
from kgserve.trainer.importing import columns
from kgserve.trainer.importing.cells import lists, timestamps
from kgserve.trainer.importing.cells.ids import FORMULA_ERRORS
from kgserve.trainer.importing.cells.numbers import MISSING_VALUES, is_filled, is_numeric, parse_numbers
from kgserve.trainer.importing.items import status
from kgserve.trainer.importing.items.batch import ItemBatch
from kgserve.trainer.importing.items.markets import combine_market_rows
from kgserve.trainer.importing.items.treatments import (
    EMPTY_COLUMN,
    TreatmentChoice,
    infer_treatment,
    is_delimited_list_column,
)
from kgserve.trainer.importing.mapping import Treatment
from kgserve.trainer.importing.sources.base import TEXT_LIST, WHITESPACE
from kgserve.trainer.importing.tables import Table, normalize_text

MAX_MEAN_GROUP_SIZE = 30  # above this, a group column more probably holds categories
TIME_ROLES = ("published_at", "expires_at")
# A column with one of these roles also keeps the treatment that an earlier import gave it.
DETAIL_ROLES = ("description", "url", "image", *TIME_ROLES)
# "NA" is Namibia and "None" may be a real value, so only markers with punctuation mean no entity.
MISSING_ENTITIES = [
    "",
    *(marker for marker in MISSING_VALUES if not marker.isalpha()),
    *map(str.lower, FORMULA_ERRORS),
]


class ItemTableReader:
    """Reads a whole items table.

    `treatments` maps relation names to the column treatments of earlier imports, and is updated in place, so
    that a file of three rows does not reclassify a column of brands as unique codes.
    """

    def __init__(
        self, table: Table, treatments: dict[str, TreatmentChoice], shared_columns: Sequence[str] = ()
    ) -> None:
        self.table = table
        self.treatments = treatments
        self.roles = table.detect_roles(columns.ITEM_ROLES, shared_columns)
        table.require_roles(self.roles, "item_id")
        self.rows = table.read_all()
        item_ids = self.rows.read_ids(self.roles["item_id"], required=True)
        self.batch = ItemBatch(self.rows.remove_placeholders(item_ids, self.roles["item_id"]))
        self.rows.skip_rows(self.batch.item_ids.is_null(), "no item id")
        self._reject_footer_rows()
        self.banded_columns: dict[str, str] = {}  # property name -> column

    def read_batch(self) -> ItemBatch:
        report = self.table.report
        self._read_roles()
        for column, name in self._get_relation_names().items():
            roles = [role for role, role_column in self.roles.items() if role_column == column]
            if "price" in roles:
                report.columns[column] = self._read_column(column, "price", TreatmentChoice(Treatment.BANDS))
            elif roles:
                report.columns[column] = " and ".join(roles)
                choice = self.treatments.get(name or "", EMPTY_COLUMN)
                if name and roles[0] in DETAIL_ROLES and choice.treatment != Treatment.IGNORE:
                    report.columns[column] += f" and {self._read_column(column, name, choice)}"
            elif name is None:
                report.columns[column] = "not used: a detail of a nested object"
            elif self._read_status(column, name):
                report.columns[column] = "hides the items that are not active"
            else:
                report.columns[column] = self._read_column(column, name, self._choose_treatment(column, name))
        item_ids = self.rows.drop_excluded(self.batch.item_ids.to_frame()).to_series()
        if repeat_count := item_ids.len() - item_ids.n_unique():
            example_id = item_ids.filter(item_ids.is_duplicated())[0]
            report.add_note(
                f"{repeat_count:,} rows repeat an item, such as {example_id}: "
                "their attributes are united, and the last row gives the other fields."
            )
        return combine_market_rows(self.batch.filter_rows(~self.rows.excluded_mask), report)

    def _get_relation_names(self) -> dict[str, str | None]:
        """Name each column's relation. In a list of objects, a `name` or an only key stands for the list."""
        names: dict[str, str | None] = {column: make_relation_name(column) for column in self.table.columns}
        columns_by_list: dict[str, list[str]] = {}
        for column in self.table.columns:
            if "." in column and self.rows.frame.schema[column] == TEXT_LIST:
                columns_by_list.setdefault(column.rpartition(".")[0], []).append(column)
        for list_name, list_columns in columns_by_list.items():
            label_column = list_columns[0] if len(list_columns) == 1 else f"{list_name}.name"
            if label_column in list_columns and list_name not in names:
                names |= {column: None for column in list_columns if not self._get_flag_treatment(column)}
                names[label_column] = make_relation_name(list_name)
        return names

    def _reject_footer_rows(self) -> None:
        """Any text is a valid id, so rows of totals and comments would otherwise become items."""
        item_ids, column = self.batch.item_ids, self.roles["item_id"]
        if item_ids.len() > 1 and columns.normalize_name(item_ids[-1] or "") in (
            "total",
            "totals",
            "grandtotal",
        ):
            is_last = pl.int_range(item_ids.len(), eager=True) == item_ids.len() - 1
            self.rows.reject_rows(is_last, column, "begins a row of totals, not an item")
        is_filled_cell = (self.rows.frame.get_column(name).is_not_null() for name in self.table.columns)
        has_only_id = pl.select(pl.sum_horizontal(is_filled_cell)).to_series() == 1
        is_text = item_ids.str.contains(r"\s|^\W")
        if not has_only_id.all() and not (is_text & ~has_only_id).any():
            problem = "is the row's only cell and looks like a comment, not an item id"
            self.rows.reject_rows(has_only_id & is_text, column, problem)

    def _read_roles(self) -> None:
        rows, roles, fields = self.rows, self.roles, self.batch.fields
        if "group" in roles:
            fields["group"] = self._read_groups(roles["group"])
        if "title" in roles:
            fields["title"] = self._fill_within_groups(rows.get_normalized_text(roles["title"]))
        if "entity" in roles:
            entities = rows.read_names(roles["entity"], required=False)
            fields["entity"] = rows.remove_placeholders(entities, roles["entity"])
        for role in ("repeatable", "hidden", "unpublished"):
            if role in roles:
                fields[role] = parse_numbers(rows, roles[role], allow_booleans=True) > 0
        if "stock" in roles or "availability" in roles:
            stock = parse_numbers(rows, roles.get("stock"), allow_booleans=True)
            availability = parse_numbers(rows, roles.get("availability"), allow_booleans=True)
            stock_level = pl.when(availability <= 0).then(0.0).otherwise(stock.fill_null(availability))
            self.batch.properties[STOCK] = pl.select(stock_level).to_series()
        if "description" in roles:
            fields["description"] = rows.get_normalized_text(roles["description"]).str.head(
                MAX_DESCRIPTION_LENGTH
            )
        for role in ("url", "image"):
            if role in roles:
                fields[role] = self._read_first_url(roles[role])
        for role in TIME_ROLES:
            if role in roles:
                self._read_times(role)

    def _read_first_url(self, column: str) -> pl.Series:
        cells = self._get_cells(column)
        urls = (
            cells.list.first() if cells.dtype == TEXT_LIST else cells.str.replace(r"[,|;]\s*https?://.*", "")
        )
        is_valid = is_filled(urls) & (urls.str.len_chars() <= MAX_URL_LENGTH) & ~urls.str.contains("\0")
        return pl.select(pl.when(is_valid).then(urls)).to_series()

    def _read_times(self, role: str) -> None:
        """A column that has the role only by its name, and holds no times, loses the role."""
        column = self.roles[role]
        text = self.rows.get_text(column)
        if (
            self.table.is_declared(role)
            or not is_filled(text).any()
            or timestamps.is_time_column(column, text)
        ):
            parser = timestamps.TimestampParser(self.table, column, allow_future=True)
            self.batch.fields[role] = parser.parse_chunk(self.rows).clip(upper_bound=MAX_ITEM_TIME)
        else:
            del self.roles[role]

    def _read_groups(self, column: str) -> pl.Series:
        # Database exports write "no parent" as 0.
        groups = self.rows.remove_placeholders(self.rows.read_ids(column), column).replace(["0", "0.0"], None)
        if variant_count := groups.count():
            group_count = groups.drop_nulls().n_unique()
            summary = f"{column} makes {variant_count:,} items the variants of {group_count:,} products"
            if variant_count > MAX_MEAN_GROUP_SIZE * group_count and not self.table.is_declared("group"):
                raise UserError(
                    f"{self.table.name}: {summary}. If that is correct, pass --column 'group={column}'; "
                    f"if it is a category, pass --column 'attribute={column}'."
                )
            self.table.report.add_note(f"{summary}; a list shows one of each.")
        return groups

    def _fill_within_groups(self, cells: pl.Series) -> pl.Series:
        """Forward-fill `cells` in each group, since shop exports fill some columns on its first row only."""
        if (groups := self.batch.fields.get("group")) is None:
            return cells
        cell, frame = pl.col("cell"), pl.DataFrame({"cell": cells, "group": groups})
        filled = pl.when(pl.col("group").is_null()).then(cell).otherwise(cell.forward_fill().over("group"))
        return frame.select(filled).to_series()

    def _read_status(self, column: str, name: str) -> bool:
        """Read `column` into the field `unpublished`, if it is a status column. Return whether it is."""
        declared_treatment = self._get_declared_treatment(column)
        if declared_treatment != Treatment.STATUS and (
            declared_treatment or not status.is_status_column(column)
        ):
            return False
        cells = self._fill_within_groups(self.rows.get_text(column))
        unpublished = status.parse_unpublished(column, cells)
        previous_treatment = self.treatments.get(name, EMPTY_COLUMN).treatment
        if not unpublished.count() and Treatment.STATUS not in (previous_treatment, declared_treatment):
            return False
        if previous_treatment == Treatment.ATTRIBUTE:
            self.batch.attributes[name] = pl.repeat(None, cells.len(), dtype=TEXT_LIST, eager=True)
        self.treatments[name] = TreatmentChoice(Treatment.STATUS)
        if (unknown_values := cells.filter(unpublished.is_null()).drop_nulls()).len():
            examples = ", ".join(map(repr, unknown_values.str.head(60).unique(maintain_order=True).head(5)))
            self.table.report.add_warning(
                (column, "status"),
                f"{column} has unknown values in {unknown_values.len():,} rows, such as {examples}. "
                "They neither hide nor show an item: write draft or active to do so.",
            )
        # With several status columns, any one of them can unpublish an item.
        previous = self.batch.fields.get("unpublished", unpublished)
        self.batch.fields["unpublished"] = (previous | unpublished).fill_null(previous).fill_null(unpublished)
        return True

    def _get_flag_treatment(self, column: str) -> Treatment | None:
        """Return the treatment that --column gives to `column`."""
        for treatment in columns.FLAG_TREATMENTS:
            if columns.find_matching_columns([column], self.table.options.columns.get(treatment, [])):
                return treatment
        return None

    def _get_declared_treatment(self, column: str) -> Treatment | None:
        mapping = self.table.mapping
        return self._get_flag_treatment(column) or mapping.treatments.get(column, mapping.default_treatment)

    def _choose_treatment(self, column: str, name: str) -> TreatmentChoice:
        choice = self.treatments.get(name)
        if treatment := self._get_flag_treatment(column):
            choice = TreatmentChoice(treatment, "as --column says")
        elif (treatment := self._get_declared_treatment(column)) and not (
            choice and "--column" in choice.reason
        ):
            return TreatmentChoice(treatment)
        elif choice is None:
            choice = infer_treatment(column, self._get_cells(column))
        elif choice == TreatmentChoice(Treatment.ATTRIBUTE):  # the earlier files may have had no list
            cells = self._get_cells(column)
            if cells.dtype == pl.String and is_delimited_list_column(cells):
                choice = TreatmentChoice(Treatment.LIST)
        if choice != EMPTY_COLUMN:
            self.treatments[name] = choice
        return choice

    def _get_cells(self, column: str) -> pl.Series:
        """Return the text of `column`, or lists if it has lists or list literals."""
        cells = self.rows.get_cells(column)
        if cells.dtype == pl.String and lists.has_list_literals(cells):
            return lists.parse_list_literals(cells)
        return cells

    def _read_column(self, column: str, name: str, choice: TreatmentChoice) -> str:
        """Read `column` into the attribute or property `name`. Return its description for the report."""
        treatment, batch = choice.treatment, self.batch
        if treatment == Treatment.IGNORE:
            return f"not used: {choice.reason}" if choice.reason else "not used"
        if name in batch.attributes or name in batch.properties:
            raise UserError(
                f"{self.table.name} has two columns for {name!r}. Skip one with --column ignore=NAME."
            )
        if treatment == Treatment.BANDS:
            self.treatments[name], self.banded_columns[name] = choice, column
        is_property = treatment == Treatment.PROPERTY
        is_text = self.rows.get_cells(column).dtype == pl.String
        if treatment == Treatment.BANDS or (
            is_property and is_text and is_numeric(self.rows.get_text(column))
        ):
            batch.properties[name] = parse_numbers(self.rows, column)
            return f"property {name}"
        entities = self._read_entities(column, treatment)
        (batch.properties if is_property else batch.attributes)[name] = entities
        distinct_count = entities.explode().drop_nulls().n_unique()
        return f"{'property' if is_property else 'attribute'} {name}, {distinct_count:,} values"

    def _read_entities(self, column: str, treatment: Treatment) -> pl.Series:
        cells = self._get_cells(column)
        if cells.dtype == pl.String:
            is_list = treatment == Treatment.LIST or (
                treatment == Treatment.PROPERTY and is_delimited_list_column(cells)
            )
            delimiter = lists.find_delimiter(cells) if is_list else lists.DELIMITERS[0]
            cells = lists.split_cells(cells, r"[\s|]" if treatment == Treatment.WORDS else delimiter)
        entity = normalize_text(pl.element()).str.strip_chars(WHITESPACE)
        is_missing = pl.element().str.to_lowercase().is_in(MISSING_ENTITIES)
        entities = cells.list.eval(entity).list.filter(~is_missing).list.unique(maintain_order=True)
        max_lengths = entities.list.eval(pl.element().str.len_chars()).list.max()
        self.rows.reject_rows(
            max_lengths > MAX_ENTITY_LENGTH, column, f"is longer than {MAX_ENTITY_LENGTH} characters"
        )
        return entities


def make_relation_name(column: str) -> str:
    """Return a lower-case name that needs no escaping in a filter."""
    return "_".join(columns.split_name(column))[:200] or "column"
