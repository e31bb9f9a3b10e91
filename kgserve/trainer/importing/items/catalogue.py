"""Collect the item changes of all files of one import."""

from collections.abc import Collection, Iterator, Sequence

import polars as pl
from sqlalchemy import select

from kgserve.store import tables
from kgserve.store.bulk import export
from kgserve.store.bulk.catalogue_changes import CatalogueChangeSet
from kgserve.store.database import Database
from kgserve.store.item_rules import get_number
from kgserve.store.items import ITEM_COLUMNS
from kgserve.store.metadata import read_metadata
from kgserve.store.records import ItemFields
from kgserve.trainer.importing.items.batch import merge_changes
from kgserve.trainer.importing.items.non_products import find_non_products
from kgserve.trainer.importing.items.reader import ItemTableReader
from kgserve.trainer.importing.items.spellings import Attributes, unify_spellings
from kgserve.trainer.importing.items.treatments import TreatmentChoice, compute_band_edges
from kgserve.trainer.importing.mapping import Treatment
from kgserve.trainer.importing.report import FileReport
from kgserve.trainer.importing.tables import BAD_ROW_REASON, Table


class CatalogueBuilder:
    """Fills `change_set`. What depends on all files, such as band edges, is computed by `finish`."""

    def __init__(self, database: Database, change_set: CatalogueChangeSet) -> None:
        self.change_set = change_set
        self.items: dict[str, ItemFields] = {}  # the rows of the items files
        self.rejected_row_count = 0
        self._database = database
        item_columns = read_metadata(database, ITEM_COLUMNS) or {}
        self._treatments = {
            name: TreatmentChoice.parse(text) for name, text in item_columns.get("takes", {}).items()
        }
        self._band_edges: dict[str, list[float]] = item_columns.get("edges", {})
        self._banded_columns: list[tuple[FileReport, str, str]] = []  # (report, property name, column)
        self._last_report: FileReport | None = None  # of an items table

    def add_items(self, table: Table, shared_columns: Sequence[str]) -> None:
        reader = ItemTableReader(table, self._treatments, shared_columns)
        for item_id, fields in reader.read_batch().build_changes(is_sparse=table.mapping.is_sparse).items():
            self.items[item_id] = (
                merge_changes(self.items[item_id], fields) if item_id in self.items else fields
            )
        self.rejected_row_count += table.report.left_out[BAD_ROW_REASON]
        self._banded_columns += [(table.report, *pair) for pair in reader.banded_columns.items()]
        self._last_report = table.report

    def add_attributes(self, attributes: pl.DataFrame) -> None:
        """Add the entities in a frame of item_id, relation and tail to those that the items have."""
        grouped = attributes.group_by("item_id", "relation", maintain_order=True).agg("tail")
        for item_id, relation, entities in grouped.iter_rows():
            self.change_set.added_attributes.setdefault(item_id, {}).setdefault(relation, []).extend(entities)

    def finish(self, purchased_ids: Collection[str], *, reband: bool) -> None:
        """`purchased_ids` are the items of the order files, in which charges are detected."""
        self.change_set.changes |= {item_id: [fields] for item_id, fields in self.items.items()}
        titles = {item_id: self.change_set.titles.get(item_id) for item_id in purchased_ids}
        self.change_set.non_product_ids = find_non_products(titles)
        if self._last_report is None:
            return
        if replacements := unify_spellings(self.items.values(), self._iter_unchanged_attributes()):
            old_spelling, new_spelling = next(iter(replacements.items()))
            self._last_report.add_note(
                f"{len(replacements):,} values differ from another only in letter case or Unicode form, "
                f"and are stored as that one: {old_spelling!r} as {new_spelling!r}, for example."
            )
        band_edges = {
            name: edges
            for name, edges in self._band_edges.items()
            if name not in self._treatments or self._treatments[name].treatment == Treatment.BANDS
        }
        names = {name for _, name, _ in self._banded_columns if reband or name not in band_edges}
        band_edges |= self._compute_band_edges(names) if names else {}
        treatments = {name: str(choice) for name, choice in self._treatments.items()}
        self.change_set.item_columns = {"takes": treatments, "edges": band_edges}
        for report, name, column in self._banded_columns:
            if name in band_edges:
                edges_text = ", ".join(f"{edge:.10g}" for edge in band_edges[name])
                report.columns[column] += f", and attribute {name}_band cut at {edges_text}"

    def _iter_unchanged_attributes(self) -> Iterator[Attributes]:
        """Yield the stored attributes of the items that this import does not have."""
        if not any(fields.get("attributes") for fields in self.items.values()):
            return
        statement = select(tables.items.c.item_id, tables.items.c.attributes).where(~tables.items.c.deleted)
        with self._database.read() as connection:
            for item_id, attributes in connection.execute(statement.execution_options(yield_per=10_000)):
                if item_id not in self.items:
                    yield attributes

    def _compute_band_edges(self, names: set[str]) -> dict[str, list[float]]:
        """Compute the edges from the whole catalogue as it will be after the import."""
        with self._database.read() as connection:
            stored_properties = {item.item_id: item.properties for item in export.read_items(connection)}
        band_edges = {}
        for name in names:
            values = {
                item_id: get_number(properties, name) for item_id, properties in stored_properties.items()
            }
            for item_id, fields in self.items.items():
                if name in (properties := fields.get("properties", {})):
                    values[item_id] = get_number(properties, name)
            if numbers := [value for value in values.values() if value is not None]:
                band_edges[name] = compute_band_edges(numbers)
        return band_edges
