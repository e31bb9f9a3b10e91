"""The report of an import: each source's columns and skipped rows, and the stored totals."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from kgserve.store.bulk.catalogue_changes import HiddenItems
from kgserve.store.bulk.counts import ImportCounts


@dataclass
class FileReport:
    """The report of one source. The field names are keys of the JSON report."""

    file: str
    rows: int = 0
    columns: dict[str, str] = field(default_factory=dict)  # name -> its role or treatment
    types: Counter[str] = field(default_factory=Counter)
    left_out: Counter[str] = field(default_factory=Counter)  # reason -> row count
    notes: list[str] = field(default_factory=list)
    warnings: dict[Hashable, str] = field(default_factory=dict)
    format_name: str | None = None  # of the export format that was recognised

    def add_note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def add_warning(self, kind: Hashable, text: str) -> None:
        """Keep the first warning of each kind."""
        self.warnings.setdefault(kind, text)

    def count_skipped_rows(self, reason: str, row_count: int) -> None:
        if row_count:
            self.left_out[reason] += row_count

    def format_lines(self) -> Iterator[str]:
        yield f"{self.file}: {self.rows:,} rows" + (
            f", read as {self.format_name}" if self.format_name else ""
        )
        width = max(map(len, self.columns), default=0)
        yield from (f"  {name:<{width}}  {usage}" for name, usage in self.columns.items())
        if self.types:
            yield "  Events: " + ", ".join(f"{count:,} {name}" for name, count in self.types.most_common())
        yield from (f"  Rows left out, {reason}: {count:,}" for reason, count in self.left_out.items())
        yield from (f"  {text}" for text in self.notes)
        yield from (f"  Warning: {text}" for text in self.warnings.values())
        yield ""


@dataclass
class Report:
    files: Sequence[FileReport]
    counts: ImportCounts
    dry_run: bool
    hidden_items: HiddenItems = field(default_factory=HiddenItems)
    unread_files: Sequence[str] = ()  # the data files of a directory that its layout does not have

    def as_json(self) -> dict[str, Any]:
        files = [vars(file) | {"warnings": list(file.warnings.values())} for file in self.files]
        return {
            "dry_run": self.dry_run,
            **asdict(self.counts),
            **asdict(self.hidden_items),
            "files": files,
            "unread_files": list(self.unread_files),
        }

    def __str__(self) -> str:
        lines = [line for file in self.files for line in file.format_lines()]
        ending = "Dry run: nothing was stored." if self.dry_run else "Imported. Next: trainer train"
        # A file must not be able to send escape codes to the terminal.
        return "\n".join(
            line if line.isprintable() else repr(line)[1:-1]
            for line in [
                *lines,
                *self._format_totals(),
                *self._format_hidden_items(),
                *self._format_unread_files(),
                ending,
            ]
        )

    def _format_unread_files(self) -> Iterator[str]:
        if self.unread_files:
            yield f"Not read {', '.join(self.unread_files)}"
            yield "         Unless it is test data, import one with --items, --interactions or --triples."

    def _format_hidden_items(self) -> Iterator[str]:
        hidden = self.hidden_items
        if hidden.non_products:
            labels = (
                f"{item_id} ({title})" if title else item_id for item_id, title in hidden.non_products.items()
            )
            yield f"Hidden   {len(hidden.non_products):,} charges that are not products: {', '.join(labels)}"
        if hidden.uncatalogued_count:
            suffix = ", ..." if hidden.uncatalogued_count > len(hidden.uncatalogued_ids) else ""
            yield (
                f"Hidden   {hidden.uncatalogued_count:,} ids that events name and the catalogue lacks: "
                f"{', '.join(hidden.uncatalogued_ids)}{suffix}"
            )
        if hidden.non_products or hidden.uncatalogued_count:
            yield "         To recommend one of them, add it to an items file."

    def _format_totals(self) -> Iterator[str]:
        counts = self.counts

        def format_line(label: str, total: str, *parts: tuple[int, str]) -> str:
            return f"{label:<9}" + ", ".join(
                [total, *(f"{count:,} {text}" for count, text in parts if count)]
            )

        if counts.events_read:
            yield format_line(
                "Events",
                f"{counts.events_read:,} read, {counts.events_stored:,} stored",
                (counts.events_corrected, "corrected"),
                (counts.events_repeated, "repeated"),
                (counts.events_erased, "of erased users"),
            )
            yield format_line(
                "Users", f"{counts.users:,}", (counts.new_users, "of them new"), (counts.guests, "guests")
            )
        if counts.items:
            yield format_line(
                "Items",
                f"{counts.items:,}",
                (counts.new_items, "of them new"),
                (counts.changed_items, "changed"),
                (counts.delisted_items, "hidden by --sync"),
            )
            yield format_line(
                "Graph",
                f"{counts.linked_items / counts.items:.1%} of the items ({counts.linked_items:,})",
                (counts.absent_entities, "linked to an entity that no triple has"),
                (counts.shared_entities, "entities shared by several items"),
            )
        if counts.triples_read:
            yield format_line(
                "Triples",
                f"{counts.triples_read:,} read, {counts.triples_stored:,} stored",
                (counts.triples_read - counts.triples_stored, "repeated"),
            )
            if not counts.linked_items:
                yield (
                    "Triples reach an item only through its entity. If no item has one yet, import an "
                    "items file with an entity column, or with --column entity=NAME of its id column."
                )
