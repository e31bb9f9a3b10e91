"""MovieLens directories: ratings, movies and tags, as CSV or as the older `::` files without headers."""

from pathlib import Path

import polars as pl

from kgserve.trainer.importing.mapping import TableKind
from kgserve.trainer.importing.session import ImportSession
from kgserve.trainer.importing.sources.delimited import TextLayout, open_with_layout
from kgserve.trainer.importing.tables import Table

HEADERS = {
    "ratings": ["userId", "movieId", "rating", "timestamp"],
    "movies": ["movieId", "title", "genres"],
    "tags": ["userId", "movieId", "tag", "timestamp"],
}
NO_GENRE = "(no genres listed)"
MAX_TAG_LENGTH = 100


def add_movielens(session: ImportSession, directory: Path) -> None:
    if movies := _open_table(session, directory, "movies", TableKind.ITEMS):
        session.add_items(movies)
        for movie in session.catalogue.items.values():
            if movie["attributes"].get("genres") == [NO_GENRE]:
                movie["attributes"] = {**movie["attributes"], "genres": None}
    if ratings := _open_table(session, directory, "ratings", TableKind.INTERACTIONS):
        session.add_events(ratings)
    tags = _open_table(session, directory, "tags", TableKind.INTERACTIONS)
    # Other data sets also have a ratings.csv and a tags.csv, with other columns.
    if tags and len(roles := tags.detect_roles({"item_id": ["movieid"], "tag": ["tag"]})) == 2:
        _add_tags(session, tags, roles["item_id"], roles["tag"])


def _open_table(session: ImportSession, directory: Path, name: str, kind: TableKind) -> Table | None:
    if (path := directory / f"{name}.csv").exists():
        return session.open_table(path, kind)
    if (path := directory / f"{name}.dat").exists():
        # The 1M set, the one with users.dat, is Latin-1. The 10M set is UTF-8.
        encoding = session.options.encoding or ("latin-1" if (directory / "users.dat").exists() else None)
        layout = TextLayout(HEADERS[name], "::", skipped_line_count=0, has_quoting=False)
        return session.open_table(open_with_layout(path, encoding, layout), kind)
    return None


def _add_tags(session: ImportSession, table: Table, item_column: str, tag_column: str) -> None:
    """Add the tags as attributes. A tag of a single movie would link it to nothing."""
    session.register_table(table)
    rows = table.read_all()
    item_ids = rows.read_ids(item_column, required=True)
    tags = rows.get_normalized_text(tag_column).str.to_lowercase()
    links = rows.drop_excluded(pl.DataFrame({"item_id": item_ids, "relation": "tag", "tail": tags}))
    tag = pl.col("tail")
    shared_links = links.filter(
        pl.col("item_id").n_unique().over(tag) > 1, tag.str.len_chars() <= MAX_TAG_LENGTH
    )
    session.catalogue.add_attributes(shared_links)
    table.report.columns = {item_column: "item_id", tag_column: "attribute tag"}
    table.report.count_skipped_rows("a tag of one movie only", links.height - shared_links.height)
