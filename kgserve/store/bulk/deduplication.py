"""Applies the rules of kgserve.store.identity, and the tombstones, to the partitions of an import."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from kgserve.store import event_rows
from kgserve.store.bulk.counts import ImportCounts
from kgserve.store.bulk.spill import EventSpill
from kgserve.store.bulk.whole_ids import IdNormalizer
from kgserve.store.database import Database, read_state
from kgserve.store.event_rows import find_customer_lines, find_rows
from kgserve.store.identity import (
    ITEM,
    POSITION,
    TIME,
    USER,
    EventMatcher,
    EventRow,
    find_customer_owned_lines,
)
from kgserve.store.tombstones import LINE_SEPARATOR, find_tombstones
from kgserve.store.users import GUEST_PREFIX, find_users

# The fields of an identity.EventRow.
ROW_SCHEMA = pl.Schema(
    {
        **dict.fromkeys(("user_key", "item_key", "type", "time"), pl.Int64),
        "value": pl.Float64,
        **dict.fromkeys(("event_id", "order_id", "request_id"), pl.String),
        "weight": pl.Float64,
        "time_is_arrival": pl.Boolean,
        "position": pl.Int64,
    }
)
USERS_PER_QUERY = 2_000
# A local time that is read as UTC is late by up to this many microseconds (UTC+14).
MAX_UTC_OFFSET = 14 * 3_600_000_000


def map_to_keys(column: str, keys: Mapping[str, int]) -> pl.Expr:
    """The key of each value of `column`, or null."""
    old, new = pl.Series(list(keys), dtype=pl.String), pl.Series(list(keys.values()), dtype=pl.Int64)
    return pl.col(column).replace_strict(old, new, default=None, return_dtype=pl.Int64)


def make_placeholder_keys(ids: Sequence[str]) -> dict[str, int]:
    """Negative keys, which match nothing that is stored."""
    return {external_id: -index for index, external_id in enumerate(ids, 1)}


class Deduplicator:
    """Finds the rows that an import must store. It only reads the database, and fills in `counts`."""

    def __init__(
        self,
        database: Database,
        item_keys: Mapping[str, int],
        type_codes: Mapping[str, int],
        normalizer: IdNormalizer,
        timezone: str | None,
        null_id: str | None,
        counts: ImportCounts,
    ) -> None:
        self._database = database
        self._item_keys = item_keys
        self._type_codes = type_codes
        self._normalizer = normalizer
        self._timezone = timezone
        self._counts = counts
        self._null_user_key = self._find_user_keys([null_id]).get(null_id) if null_id else None
        # Staging.commit matches the import against the events that are posted after this sequence.
        self._last_sequence = read_state(database).sequence
        self._customer_lines: list[EventRow] = []  # those of the orders that the import also has as a guest's
        self.obsolete_sequences: list[int] = []  # of the stored events that the import replaces

    def iter_new_rows(self, spill: EventSpill) -> Iterator[tuple[pl.DataFrame, int]]:
        """Yield each partition's rows to store, with `user_id` and ROW_SCHEMA, and its input row count.

        A user who is not yet stored has a negative key.
        """
        guest_order_ids = pl.concat([pl.Series(dtype=pl.String), *spill.guest_order_ids]).implode()
        for is_guest in False, True:
            for partition in spill.iter_partitions(guests=is_guest):
                user_ids = partition["user_id"].unique().to_list()
                rows = self._encode_rows(partition, user_ids)
                if is_guest:
                    self._counts.guests += len(user_ids)
                    rows = self._drop_customer_owned(
                        self._drop_erased(rows, pl.col("user_id") + LINE_SEPARATOR + pl.col("item_id"))
                    )
                else:
                    self._counts.users += len(user_ids)
                    order_lines = rows.drop_nulls("order_id")
                    self._replace_guest_lines(order_lines)
                    self._customer_lines += _to_rows(
                        order_lines.filter(pl.col("order_id").is_in(guest_order_ids))
                    )
                    rows = self._drop_erased(rows, pl.col("user_id"))
                new_rows = self._match_rows(rows)
                if not is_guest:
                    self._counts.new_users += new_rows.filter(pl.col("user_key") < 0)["user_key"].n_unique()
                yield new_rows, partition.height

    def _encode_rows(self, partition: pl.DataFrame, user_ids: list[str]) -> pl.DataFrame:
        return partition.with_columns(
            user_key=map_to_keys("user_id", make_placeholder_keys(user_ids) | self._find_user_keys(user_ids)),
            item_key=map_to_keys("item_id", self._item_keys),
            type=map_to_keys("type", self._type_codes),
            time_is_arrival=pl.lit(None, pl.Boolean),
        )

    def _find_user_keys(self, user_ids: list[str]) -> dict[str, int]:
        with self._database.connect() as connection:
            return self._normalizer.get_user_keys(user_ids) | find_users(connection, user_ids)

    def _read_stored_rows(self, user_keys: list[int]) -> list[EventRow]:
        with self._database.connect() as connection:
            keys = self._normalizer.add_source_keys(user_keys)
            rows = find_rows(connection, event_rows.BY_USER, keys, self._last_sequence)
        return self._normalizer.normalize_rows(rows, self._item_keys)

    def _drop_erased(self, rows: pl.DataFrame, tombstone_id: pl.Expr) -> pl.DataFrame:
        """Keep a row under a tombstone only if it is certain to be later than the tombstone."""
        rows = rows.with_columns(tombstone_id=tombstone_id)
        ids = rows["tombstone_id"].unique().to_list()
        with self._database.connect() as connection:
            tombstones = find_tombstones(connection, ids) | self._normalizer.inherit_tombstones(
                connection, ids
            )
        if not tombstones:
            return rows
        last_time = map_to_keys("tombstone_id", {key: value.last_time for key, value in tombstones.items()})
        max_error = 0 if self._timezone else MAX_UTC_OFFSET
        earliest_time = pl.col("time") - pl.col("is_local_time").cast(pl.Int64) * max_error
        later_rows = rows.filter(last_time.is_null() | (earliest_time > last_time))
        self._counts.events_erased += rows.height - later_rows.height
        return later_rows

    def _replace_guest_lines(self, order_lines: pl.DataFrame) -> None:
        """Mark as obsolete the stored guests' lines that are among these customers' `order_lines`."""
        guest_keys = self._find_user_keys((GUEST_PREFIX + order_lines["order_id"].unique()).to_list())
        if guest_keys:
            order_lines = order_lines.filter((GUEST_PREFIX + pl.col("order_id")).is_in(list(guest_keys)))
            guest_rows = self._read_stored_rows(list(guest_keys.values()))
            self.obsolete_sequences += find_customer_owned_lines(
                self._type_codes, guest_rows, _to_rows(order_lines)
            )

    def _drop_customer_owned(self, guest_rows: pl.DataFrame) -> pl.DataFrame:
        positions: list[int] = []
        for chunk in guest_rows.iter_slices(100 * USERS_PER_QUERY):
            rows = _to_rows(chunk)
            with self._database.connect() as connection:
                stored_lines = find_customer_lines(connection, rows, self._last_sequence)
            # An earlier import without `null_id` stored these guests' lines under that id.
            null_lines = [line for line in stored_lines if line[USER] == self._null_user_key]
            replaced_sequences = find_customer_owned_lines(self._type_codes, null_lines, rows)
            self._count_replaced(replaced_sequences)
            customer_lines = [line for line in stored_lines if line[USER] != self._null_user_key]
            positions += find_customer_owned_lines(
                self._type_codes, rows, customer_lines + self._customer_lines
            )
        return guest_rows.filter(~pl.col("position").is_in(positions))

    def _match_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the new and the corrected rows, and count them."""
        rows = rows.sort("user_key", "position")
        user_keys = rows["user_key"].unique(maintain_order=True).to_list()
        # Only events of one (user, item) pair can match, so a pair's only event needs no matcher.
        rows = rows.with_columns(
            has_peers=pl.struct("user_key", "item_key").is_duplicated() & ~pl.col("is_distinct")
        )
        output_columns = ["user_id", *ROW_SCHEMA]
        frames = [rows.clear().select(output_columns)]
        for start in range(0, len(user_keys), USERS_PER_QUERY):
            keys = user_keys[start : start + USERS_PER_QUERY]
            first, end = rows["user_key"].search_sorted(pl.Series([keys[0], keys[-1] + 1]))
            chunk = rows[first:end]
            stored_rows = self._read_stored_rows([key for key in keys if key > 0])
            if stored_rows:
                pairs = list(zip(chunk["user_key"].to_list(), chunk["item_key"].to_list(), strict=True))
                distinct_pairs = set(pairs)
                stored_rows = [row for row in stored_rows if row[: ITEM + 1] in distinct_pairs]
                stored_rows = self._drop_shifted(stored_rows, chunk)
                stored_pairs = {(row[USER], row[ITEM]) for row in stored_rows}
                is_stored = pl.Series([pair in stored_pairs for pair in pairs])
                chunk = chunk.with_columns(has_peers=pl.col("has_peers") | is_stored)
            candidates = chunk.filter("has_peers")
            self._counts.events_stored += chunk.height - candidates.height

            matcher = EventMatcher(self._type_codes, stored_rows)
            for batch in candidates.sort("position").partition_by("file_index"):
                added_count, corrected_count = matcher.apply_batch(_to_rows(batch), match_content=True)
                self._counts.events_stored += added_count
                self._counts.events_corrected += corrected_count
            positions, corrected_rows, replaced_sequences = matcher.get_changes()
            self.obsolete_sequences += replaced_sequences
            frames.append(
                chunk.filter(~pl.col("has_peers") | pl.col("position").is_in(positions)).select(
                    output_columns
                )
            )
            if corrected_rows:
                # SQLite returns booleans as integers.
                corrected = pl.DataFrame(corrected_rows, schema=ROW_SCHEMA, orient="row", strict=False)
                frames.append(
                    chunk.select("user_id", "position").join(corrected, on="position").select(output_columns)
                )
        return pl.concat(frames, rechunk=True)

    def _drop_shifted(self, stored_rows: list[EventRow], rows: pl.DataFrame) -> list[EventRow]:
        """Mark as obsolete, and drop, the stored events that are `rows` as imported without a time zone."""
        if not (self._timezone and stored_rows):
            return stored_rows
        utc_time = pl.from_epoch("time", "us").dt.replace_time_zone("UTC")
        local_time = utc_time.dt.convert_time_zone(self._timezone).dt.replace_time_zone(None).dt.epoch("us")
        rows = rows.filter("is_local_time", pl.col("time") != local_time)
        exact_keys, shifted_keys = (
            set(rows.select("user_key", "item_key", "type", time).iter_rows())
            for time in (pl.col("time"), local_time)
        )
        # Events that are whole hours apart can match both ways, so each pair follows its majority.
        votes: Counter[EventRow] = Counter()
        for row in stored_rows:
            votes[row[: ITEM + 1]] += (row[: TIME + 1] in shifted_keys) - (row[: TIME + 1] in exact_keys)
        shifted = {
            row for row in stored_rows if votes[row[: ITEM + 1]] > 0 and row[: TIME + 1] in shifted_keys
        }
        self._count_replaced([row[POSITION] for row in shifted])
        return [row for row in stored_rows if row not in shifted]

    def _count_replaced(self, sequences: list[int]) -> None:
        """Mark stored events as obsolete. The rows that replace them count as corrected, not as stored."""
        self.obsolete_sequences += sequences
        self._counts.events_corrected += len(sequences)
        self._counts.events_stored -= len(sequences)


def _to_rows(frame: pl.DataFrame) -> list[EventRow]:
    return list(zip(*(frame[name].to_list() for name in ROW_SCHEMA), strict=True))
