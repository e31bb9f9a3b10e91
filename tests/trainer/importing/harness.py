"""Writes files, imports them, and reads back what was stored."""

from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest

from kgserve.store.bulk import export
from kgserve.store.bulk.spill import EVENT_COLUMNS
from kgserve.store.database import open_database
from kgserve.store.errors import UserError
from kgserve.trainer.importing.columns import parse_flags
from kgserve.trainer.importing.options import ImportOptions
from kgserve.trainer.importing.run import run_import
from kgserve.trainer.importing.session import InputFiles
from kgserve.trainer.importing.sources.base import TableSource


class ImportHarness:
    def __init__(self, settings, directory):
        self.settings, self.directory = settings, directory

    def write_file(self, name, content):
        path = self.directory / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def run_import(self, interactions=None, items=None, triples=None, *, directory=None, column=(), **flags):
        """An input is a path, a source, CSV content or a list of these. `directory` may be a dict."""
        if isinstance(directory, dict):
            directory = [self.write_file(f"set/{name}", content) for name, content in directory.items()][
                -1
            ].parent
        contents = {"events.csv": interactions, "items.csv": items, "triples.csv": triples}
        paths = [self._write_inputs(name, content) for name, content in contents.items()]
        modes = {name: flags.pop(name, False) for name in ("dry_run", "sync", "allow_mass_removal")}
        return run_import(
            self.settings,
            directory or InputFiles(*paths),
            ImportOptions(parse_flags(column), **flags),
            **modes,
        )

    def expect_error(self, *files, **flags):
        """Return the message of an import that must fail and change nothing."""
        before = self.read_state()
        with pytest.raises(UserError) as error_info:
            self.run_import(*files, **flags)
        assert self.read_state() == before
        return str(error_info.value)

    def read_events(self, *columns):
        rows = self._read(lambda connection: list(export.read_events(connection)))
        events = pl.concat([pl.DataFrame(schema=EVENT_COLUMNS), *rows]).select(columns or pl.all())
        return events.sort(pl.all()).rows()

    def read_items(self):
        return {item.item_id: item for item in self._read(export.read_items)}

    def read_available_ids(self):
        return {item_id for item_id, item in self.read_items().items() if item.available}

    def read_attributes(self):
        return {item_id: item.attributes for item_id, item in self.read_items().items()}

    def read_triples(self):
        return self._read(
            lambda connection: {t for part in export.read_triples(connection) for t in part.rows()}
        )

    def read_state(self):
        """Return the stored events, items and triples, without keys and revisions."""
        internal_fields = {"key": 0, "revision": 0, "links_revision": 0}
        items = {item_id: replace(item, **internal_fields) for item_id, item in self.read_items().items()}
        return self.read_events(), items, self.read_triples()

    def _write_inputs(self, name, contents):
        if not isinstance(contents, list):
            contents = [] if contents is None else [contents]
        return [
            content
            if isinstance(content, Path | TableSource)
            else self.write_file(f"{index or ''}{name}", content)
            for index, content in enumerate(contents)
        ]

    def _read(self, read):
        with open_database(self.settings) as database, database.read() as connection:
            return read(connection)
