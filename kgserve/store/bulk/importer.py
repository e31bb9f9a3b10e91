"""An atomic import, which runs while a server continues to write."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any, Self

import polars as pl
from sqlalchemy import select

from kgserve.store.bulk.catalogue_changes import CatalogueChangeSet
from kgserve.store.bulk.counts import ImportCounts
from kgserve.store.bulk.deduplication import ROW_SCHEMA, Deduplicator, make_placeholder_keys, map_to_keys
from kgserve.store.bulk.discard import discard_staged_rows
from kgserve.store.bulk.spill import EVENT_COLUMNS, EventSpill
from kgserve.store.bulk.staging import CHUNK_ROWS, Staging
from kgserve.store.bulk.whole_ids import IdNormalizer
from kgserve.store.cleanup import clean_up_storage
from kgserve.store.database import Database, Writer
from kgserve.store.errors import UnavailableError
from kgserve.store.event_types import read_type_codes
from kgserve.store.items import find_item_keys
from kgserve.store.metadata import write_metadata
from kgserve.store.ratings import RatingRule, find_rating_rule, save_rating_rule
from kgserve.store.records import ItemFields
from kgserve.store.tables import users
from kgserve.store.users import find_account_ids

ProgressCallback = Callable[[int, int], object]  # (events processed, total events)


class _DryRunRollback(Exception):
    """Rolls back the transaction of a dry run."""


class BulkImport:
    """Collects validated rows. Nothing is written to the database before `finish`."""

    def __init__(
        self,
        database: Database,
        *,
        whole_ids: bool = False,
        timezone: str | None = None,
        null_id: str | None = None,
    ) -> None:
        """With `whole_ids`, stored ids such as 17850.0 become 17850 as part of the import.

        `timezone` is the zone in which local times were read, or None if they were read as UTC. `null_id` is
        the text, such as "NULL", that was read as an empty cell.
        """
        self._database = database
        self._whole_ids = whole_ids
        self._timezone = timezone
        self._null_id = null_id
        self._spill = EventSpill()
        self._normalizer = IdNormalizer()
        self.catalogue = CatalogueChangeSet()
        self._metadata: dict[str, Any] = {}
        self._counts = ImportCounts()
        self._file_index = 0
        self._id_suffixes = {".0", ",0"}
        with database.connect() as connection:
            self._stored_rating_rule = find_rating_rule(connection)
            merged_users = select(users.c.key).where(users.c.merged_into.is_not(None))
            self._has_merged_users = connection.scalar(merged_users.limit(1)) is not None
        self.rating_rule: RatingRule | None = self._stored_rating_rule  # stored with the import

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spill.close()

    def start_file(self) -> None:
        """Treat the events added next as a later file, whose rows may repeat or correct the earlier ones."""
        self._file_index += 1

    def add_events(
        self, frame: pl.DataFrame, *, is_local_time: bool = False, is_distinct: bool = False
    ) -> None:
        """Add rows with EVENT_COLUMNS, of which those after `type` are optional. Times are in seconds.

        `is_local_time` means that the source named no time zone. `is_distinct` means that the rows are
        different events even where they match each other, as in an export.
        """
        if frame.is_empty():
            return
        frame = frame.select(
            (pl.col(name) if name in frame.columns else pl.lit(None)).cast(dtype).alias(name)
            for name, dtype in EVENT_COLUMNS.items()
        )
        account_ids = {}
        if self._has_merged_users:
            with self._database.connect() as connection:
                account_ids = find_account_ids(connection, frame["user_id"].drop_nulls().unique().to_list())
        self._spill.add_rows(
            frame,
            account_ids,
            file_index=self._file_index,
            is_local_time=is_local_time,
            is_distinct=is_distinct,
        )

    def add_id_suffixes(self, suffixes: Collection[str]) -> None:
        """Record the decimal suffixes, such as ".00", that `whole_ids` removed from the files' user ids."""
        self._id_suffixes.update(suffixes)

    def add_items(self, changes: Iterable[tuple[str, ItemFields]]) -> None:
        """Create items, or change the given fields of those that exist."""
        for item_id, fields in changes:
            self.catalogue.changes.setdefault(item_id, []).append(fields)

    def add_titles(self, titles: Iterable[tuple[str, str]]) -> None:
        """Give titles to the items that have none."""
        for item_id, title in titles:
            self.catalogue.titles.setdefault(item_id, title)

    def add_triples(self, frame: pl.DataFrame) -> None:
        self.catalogue.triples.append(frame.select("head", "relation", "tail"))

    def set_metadata(self, name: str, value: Any) -> None:
        """Store `value` under the metadata key `name` when the import commits."""
        self._metadata[name] = value

    def finish(
        self,
        *,
        dry_run: bool = False,
        sync: bool = False,
        allow_mass_removal: bool = False,
        on_progress: ProgressCallback = lambda processed_count, total_count: None,
    ) -> ImportCounts:
        """Store everything that was added. `sync` hides every item that the items files lack."""

        def write_catalogue(writer: Writer) -> None:
            self._normalizer.rename_items(writer)
            self.catalogue.apply(writer, self._spill.item_ids, self._counts)
            if sync:
                self._counts.delisted_items = self.catalogue.delist_others(
                    writer, allow_mass_removal=allow_mass_removal
                )
            for name, value in self._metadata.items():
                write_metadata(writer.connection, name, value)

        if dry_run:
            self._simulate(write_catalogue, on_progress)
        else:
            with self._database.lock("import"):
                try:
                    self._store(write_catalogue, on_progress)
                except BaseException:
                    with suppress(UnavailableError):  # the rows stay invisible until the next command
                        discard_staged_rows(self._database)
                    raise
            self._database.analyze()
            clean_up_storage(self._database)
        counts = self._counts
        counts.events_read = self._spill.row_count
        counts.events_repeated = (
            counts.events_read - counts.events_stored - counts.events_corrected - counts.events_erased
        )
        return counts

    def _create_deduplicator(self, item_keys: dict[str, int], type_codes: dict[str, int]) -> Deduplicator:
        if self._whole_ids:
            with self._database.connect() as connection:
                self._normalizer.plan(connection, self._id_suffixes, {*item_keys, *self.catalogue.changes})
        return Deduplicator(
            self._database,
            item_keys,
            type_codes,
            self._normalizer,
            self._timezone,
            self._null_id,
            self._counts,
        )

    def _simulate(self, write_catalogue: Callable[[Writer], None], on_progress: ProgressCallback) -> None:
        item_ids, type_names = list(self._spill.item_ids), list(self._spill.type_names)
        with self._database.connect() as connection:
            item_keys = make_placeholder_keys(item_ids) | find_item_keys(connection, item_ids)
            type_codes = make_placeholder_keys(type_names) | read_type_codes(connection)
        processed_count = 0
        for _, input_count in self._create_deduplicator(item_keys, type_codes).iter_new_rows(self._spill):
            processed_count += input_count
            on_progress(processed_count, self._spill.row_count)
        with suppress(_DryRunRollback), self._database.write() as writer:
            write_catalogue(writer)
            raise _DryRunRollback

    def _store(self, write_catalogue: Callable[[Writer], None], on_progress: ProgressCallback) -> None:
        staging = Staging(self._database)
        deduplicator = self._create_deduplicator(
            staging.add_items(list(self._spill.item_ids)), staging.add_types(list(self._spill.type_names))
        )
        user_keys = []
        processed_count = 0
        for rows, input_count in deduplicator.iter_new_rows(self._spill):
            new_user_ids = (
                rows.filter(pl.col("user_key") < 0).sort("position")["user_id"].unique(maintain_order=True)
            )
            new_key = map_to_keys("user_id", staging.add_users(new_user_ids.to_list()))
            # Sorted by user, each chunk changes few pages of the index.
            rows = rows.with_columns(user_key=pl.coalesce(new_key, "user_key")).sort("user_key", "position")
            user_keys.append(rows.select("user_id", "user_key").unique())
            processed_count += input_count - rows.height
            for chunk in rows.select(*ROW_SCHEMA).drop("position").iter_slices(CHUNK_ROWS):
                staging.add_events(chunk)
                processed_count += chunk.height
                on_progress(processed_count, self._spill.row_count)
        with staging.write() as writer:
            write_catalogue(writer)
            if self.rating_rule and self.rating_rule != self._stored_rating_rule:
                save_rating_rule(writer, self.rating_rule)
            duplicate_count, erased_count = staging.commit(
                writer, (dict(keys.rows()) for keys in user_keys), deduplicator.obsolete_sequences
            )
            self._normalizer.apply(writer)
        self._counts.events_stored = max(0, self._counts.events_stored - duplicate_count - erased_count)
        self._counts.events_erased += erased_count
        on_progress(self._spill.row_count, self._spill.row_count)
