"""An import's events, partitioned by user and spilled to disk so that any number fit in bounded memory."""

import io
import math
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

import polars as pl

from kgserve.store.errors import UserError
from kgserve.store.users import GUEST_PREFIX

EVENT_COLUMNS = pl.Schema(
    {
        "user_id": pl.String,
        "item_id": pl.String,
        "type": pl.String,
        "value": pl.Float64,
        "time": pl.Float64,
        "event_id": pl.String,
        "order_id": pl.String,
        "request_id": pl.String,
        "weight": pl.Float64,
    }
)
PARTITION_ROWS = 1_000_000
BUCKET_COUNT = 128  # of customers; guests have as many again, numbered after them


class EventSpill:
    """Rows have EVENT_COLUMNS with `time` in microseconds, the constant columns given to `add_rows`, and
    `position`, their index in the import.

    The file has no name, so the operating system frees it even if the process is killed.
    """

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._blocks: list[tuple[int, int, int]] = []  # (bucket, offset, byte count)
        self._bucket_row_counts = [0] * (2 * BUCKET_COUNT)
        self._first_frame: pl.DataFrame | None = None  # stays in memory, so a small import needs no file
        self.row_count = 0
        self.item_ids: dict[str, None] = {}  # in order of first appearance
        self.type_names: dict[str, None] = {}
        self.guest_order_ids: list[pl.Series] = []

    def close(self) -> None:
        if self._file is not None:
            with suppress(OSError):  # closing flushes, which fails again on a full disk
                self._file.close()

    def add_rows(self, frame: pl.DataFrame, account_ids: dict[str, str], **constants: Any) -> None:
        """Add a frame. `account_ids` maps merged visitors to their accounts, whose partition they share."""
        is_guest = pl.col("user_id").is_null()
        user_hash = pl.coalesce(pl.col("user_id").replace(account_ids), "order_id").hash()
        frame = frame.with_columns(
            user_id=pl.coalesce("user_id", GUEST_PREFIX + pl.col("order_id")),
            time=(pl.col("time") * 1e6).round().cast(pl.Int64),
            position=pl.int_range(self.row_count, self.row_count + frame.height),
            bucket=(user_hash % BUCKET_COUNT).cast(pl.Int32) + is_guest.cast(pl.Int32) * BUCKET_COUNT,
            **constants,
        )
        self.row_count += frame.height
        self.item_ids |= dict.fromkeys(frame["item_id"].unique(maintain_order=True))
        self.type_names |= dict.fromkeys(frame["type"].unique(maintain_order=True))
        self.guest_order_ids.append(frame.filter(pl.col("bucket") >= BUCKET_COUNT)["order_id"].unique())
        for bucket, row_count in frame["bucket"].value_counts().rows():
            self._bucket_row_counts[bucket] += row_count
        if self._first_frame is None:
            self._first_frame = frame
        else:
            self._write_blocks(frame)

    def iter_partitions(self, *, guests: bool) -> Iterator[pl.DataFrame]:
        """Yield the customers' or the guests' rows in partitions of whole users, each sorted by position."""
        first_bucket = BUCKET_COUNT * guests
        row_count = sum(self._bucket_row_counts[first_bucket : first_bucket + BUCKET_COUNT])
        partition_count = min(math.ceil(row_count / PARTITION_ROWS), BUCKET_COUNT)
        for index in range(partition_count):
            start, end = (
                first_bucket + bound * BUCKET_COUNT // partition_count for bound in (index, index + 1)
            )
            assert self._first_frame is not None
            frames = [self._first_frame.filter(pl.col("bucket").is_between(start, end - 1))]
            frames += [self._read_block(*extent) for bucket, *extent in self._blocks if start <= bucket < end]
            if (partition := pl.concat(frames, rechunk=True)).height:
                yield partition.drop("bucket").sort("position")

    def _write_blocks(self, frame: pl.DataFrame) -> None:
        try:
            self._file = self._file or tempfile.TemporaryFile(prefix="kgserve-import-")  # noqa: SIM115
            for block in frame.partition_by("bucket"):
                buffer = io.BytesIO()
                block.write_ipc(buffer, compression="lz4")
                self._blocks.append((block["bucket"][0], self._file.tell(), buffer.tell()))
                self._file.write(buffer.getbuffer())
            self._file.flush()
        except OSError as error:
            # tempfile.tempdir is unset only if no directory was usable, and then the error lists them.
            raise UserError(
                f"Cannot write to the temporary directory {tempfile.tempdir or ''}: {error.strerror}. "
                "Nothing was imported. Free some space there, or set TMPDIR to another directory."
            ) from error

    def _read_block(self, offset: int, byte_count: int) -> pl.DataFrame:
        assert self._file is not None
        self._file.seek(offset)
        return pl.read_ipc(self._file.read(byte_count))
