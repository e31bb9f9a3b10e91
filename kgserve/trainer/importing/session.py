"""Collect the validated rows of all sources of one import."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from kgserve.store.bulk.importer import BulkImport
from kgserve.store.database import Database
from kgserve.store.errors import UserError
from kgserve.store.metadata import read_metadata
from kgserve.store.settings import Settings
from kgserve.trainer.importing import columns, triples
from kgserve.trainer.importing.events.ratings import UNRATED_METADATA_KEY, RatingInterpretation
from kgserve.trainer.importing.events.reader import InteractionReader
from kgserve.trainer.importing.exports.opening import check_requested_format, report_format_inputs
from kgserve.trainer.importing.exports.store_lookup import StoreLookup
from kgserve.trainer.importing.items.catalogue import CatalogueBuilder
from kgserve.trainer.importing.mapping import TableKind
from kgserve.trainer.importing.opening import TableInput, open_table
from kgserve.trainer.importing.options import ImportOptions
from kgserve.trainer.importing.report import FileReport
from kgserve.trainer.importing.sources.streams import get_extension
from kgserve.trainer.importing.tables import Table


class InputFiles(NamedTuple):
    interactions: Sequence[TableInput] = ()
    items: Sequence[TableInput] = ()
    triples: Sequence[TableInput] = ()


class ImportSession:
    def __init__(
        self,
        database: Database,
        bulk_import: BulkImport,
        settings: Settings,
        options: ImportOptions,
        on_read: Callable[[FileReport], None],
    ) -> None:
        self.database = database
        self.bulk_import = bulk_import
        self.settings = settings
        self.options = options
        self.on_read = on_read
        self.reports: list[FileReport] = []
        self.catalogue = CatalogueBuilder(database, bulk_import.catalogue)
        self.event_item_ids: set[str] = set()
        self.columns: list[str] = []
        self._unrated_values = tuple(read_metadata(database, UNRATED_METADATA_KEY) or ())

    def open_table(self, table_input: TableInput, kind: TableKind) -> Table:
        return open_table(table_input, kind, self.options, StoreLookup(self.database, self.catalogue.items))

    def add_file_report(self, path: Path) -> FileReport:
        """Add and return the report of a file that is not a table."""
        self.reports.append(FileReport(str(path)))
        return self.reports[-1]

    def add_files(self, files: InputFiles, *, allow_no_events: bool = False) -> None:
        """Read the items, then the triples, then the events, each in the order given."""
        event_tables = [self.open_table(source, TableKind.INTERACTIONS) for source in files.interactions]
        item_tables = [self.open_table(source, TableKind.ITEMS) for source in files.items]
        for table in item_tables:
            self.add_items(table, [column for other in event_tables for column in other.columns])
        for graph_input in files.triples:
            if isinstance(graph_input, Path) and get_extension(graph_input) in triples.RDF_FORMATS:
                report = self.add_file_report(graph_input)
                self._add_graph(triples.read_rdf(graph_input, report), report)
            else:
                self.add_triples(self.open_table(graph_input, TableKind.TRIPLES))
        for table in event_tables:
            if allow_no_events and table.sample.is_empty():
                self.register_table(table)
            else:
                self.add_events(table, [column for other in item_tables for column in other.columns])

    def add_events(self, table: Table, shared_columns: Sequence[str] = ()) -> None:
        """`shared_columns` are those of the items tables, and decide between two possible item ids."""
        self.register_table(table)
        bulk_import, threshold = self.bulk_import, self.options.rating_threshold
        reader = InteractionReader(table, self.settings.event_types, shared_columns, self.database)
        bulk_import.rating_rule, unrated_values = reader.interpret_ratings(
            RatingInterpretation(bulk_import.rating_rule, self._unrated_values),
            self.settings.rating_threshold if threshold is None else threshold,
        )
        if unrated_values != self._unrated_values:
            self._unrated_values = unrated_values
            bulk_import.set_metadata(UNRATED_METADATA_KEY, list(unrated_values))
        bulk_import.start_file()
        for batch in reader.iter_batches():
            bulk_import.add_events(batch.events, is_local_time=batch.is_local_time)
            self.event_item_ids.update(batch.events["item_id"].unique().to_list())
            self.on_read(table.report)
        bulk_import.add_id_suffixes(reader.id_suffixes)
        bulk_import.add_titles(reader.get_most_frequent_titles())
        report_format_inputs(table)

    def add_items(self, table: Table, shared_columns: Sequence[str] = ()) -> None:
        self.register_table(table)
        self.catalogue.add_items(table, shared_columns)
        report_format_inputs(table)

    def add_triples(self, table: Table) -> None:
        self.register_table(table)
        self._add_graph(triples.read_triples(table), table.report)

    def close(self) -> None:
        """Validate --column against all files, and complete the catalogue changes."""
        for role, names in self.options.columns.items():
            for name in filter(None, names):
                if not columns.find_matching_columns(self.columns, [name]):
                    raise UserError(
                        f"--column {role}={name} names no column. {columns.format_column_list(self.columns)}"
                    )
        check_requested_format(self.options.format_name, self.reports)
        has_purchases = any(report.types["purchase"] for report in self.reports)
        self.catalogue.finish(self.event_item_ids if has_purchases else (), reband=self.options.reband)
        self._report_missing_items()

    def _report_missing_items(self) -> None:
        missing_ids = self.event_item_ids - self.catalogue.items.keys()
        event_reports = [report for report in self.reports if report.types]
        if not (self.catalogue.items and missing_ids and event_reports):
            return
        text = (
            f"{len(missing_ids):,} of the events' {len(self.event_item_ids):,} items, "
            f"such as {min(missing_ids)}, are not in the items file."
        )
        if 2 * len(missing_ids) > len(self.event_item_ids):
            event_reports[-1].add_warning(
                "missing items",
                f"{text} Do both files use the same ids? See --column item_id=NAME.",
            )
        else:
            event_reports[-1].add_note(text)

    def register_table(self, table: Table) -> None:
        self.reports.append(table.report)
        self.columns += table.columns
        self.on_read(table.report)

    def _add_graph(self, frames: Iterable[pl.DataFrame], report: FileReport) -> None:
        attributes = []
        for frame in frames:
            if "item_id" in frame:
                attributes.append(frame)
            else:
                self.bulk_import.add_triples(frame)
            self.on_read(report)
        if attributes:
            self.catalogue.add_attributes(pl.concat(attributes))
