"""The step that finds the items of order lines in the catalogue."""

from collections import Counter
from dataclasses import dataclass

import polars as pl

from kgserve.trainer.importing.exports.export_frame import ExportFrame


@dataclass(frozen=True)
class ResolveItemTitles:
    """Fill an empty `item_id` with the id of the only item whose title is `title`, or `title - options`."""

    item_id: str
    title: str

    def apply(self, frame: ExportFrame) -> None:
        if not frame.find_column(self.title):
            return
        item_ids = frame.evaluate(pl.col(self.item_id))
        frame.set_column(self.item_id, item_ids)
        if item_ids.has_nulls():
            titles = frame.context.store.read_item_titles()
            title_counts = Counter(titles.values())
            ids_by_title = {title: item_id for item_id, title in titles.items() if title_counts[title] == 1}
            title = pl.col(self.title).str.replace_all(r"\s+", " ").str.normalize("NFC")
            matches = (
                candidate.replace_strict(ids_by_title, default=None, return_dtype=pl.String)
                for candidate in (title, title.str.replace(r"^(.*) - .*$", "$1"))
            )
            frame.set_column(self.item_id, frame.evaluate(pl.coalesce(self.item_id, *matches)))
