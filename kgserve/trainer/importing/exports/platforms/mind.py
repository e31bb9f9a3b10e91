"""The Microsoft News Dataset (MIND): behaviors.tsv and news.tsv."""

import polars as pl

from kgserve.trainer.importing.exports.declaration import ExportFormat, match_columns
from kgserve.trainer.importing.exports.export_frame import ExportFrame
from kgserve.trainer.importing.exports.steps import Derive, SkipRows, Update
from kgserve.trainer.importing.mapping import TableKind, Treatment


class ExplodeClicks:
    """Make a row of each id in `history` and `impressions`, in the column `impressions`.

    `label` is 1 for a click and 0 for an impression that was not clicked. A history has no times, and every
    row of a user repeats it, so its clicks get an event id.
    """

    def apply(self, frame: ExportFrame) -> None:
        history = pl.col("history").fill_null("").str.extract_all(r"\S+").list.eval(pl.element() + "-history")
        tokens = pl.concat_list(history, pl.col("impressions").fill_null("").str.extract_all(r"\S+"))
        frame.set_column("impressions", frame.evaluate(tokens))
        frame.rows = frame.rows.explode(frame.find_column("impressions") or "impressions")
        token = pl.col("impressions")
        is_history = pl.col("label") == "history"
        Derive(
            {
                "label": token.str.extract(r"-(0|1|history)$"),
                "impressions": token.str.replace(r"-(0|1|history)$", ""),
                "time": pl.when(~is_history).then("time"),
                "history": pl.when(is_history).then(pl.concat_str("user_id", token, separator=" read ")),
            }
        ).apply(frame)


def _extract_entities(column: str) -> pl.Expr:
    labels = pl.col(column).fill_null("").str.extract_all(r'"Label": *"(?:[^"\\]|\\.)*"')
    return labels.list.eval(("{" + pl.element() + "}").str.json_path_match("$.Label"))


BEHAVIORS = ExportFormat(
    name="mind",
    title="MIND behaviors",
    kind=TableKind.INTERACTIONS,
    signatures=[match_columns("user_id", "history", "impressions")],
    positional_columns=["impression_id", "user_id", "time", "history", "impressions"],
    first_line_pattern=r"[0-9]+\tU[0-9]+\t[^\t]+\t[^\t]*\tN[0-9]+[^\t]*",
    steps=[
        ExplodeClicks(),
        SkipRows("shown and not clicked", pl.col("label") == "0"),
        SkipRows("no label", pl.col("label").is_null()),
        SkipRows(
            "history repeated", pl.col("history").is_not_null() & ~pl.col("history").is_first_distinct()
        ),
    ],
    roles={"user_id": "user_id", "item_id": "impressions", "timestamp": "time", "event_id": "history"},
    default_event_type="click",
    date_order="mdy",
)

NEWS = ExportFormat(
    name="mind",
    title="MIND news",
    kind=TableKind.ITEMS,
    signatures=[match_columns("news_id", "title_entities")],
    positional_columns=[
        *("news_id", "category", "subcategory", "title", "abstract", "url"),
        *("title_entities", "abstract_entities"),
    ],
    first_line_pattern=r"N[0-9]+(\t[^\t]*){5}(\t\[[^\t]*\]|\t){2}",
    steps=[
        Update({name: _extract_entities(name) for name in ("title_entities", "abstract_entities")}),
    ],
    roles={"item_id": "news_id", "title": "title", "description": "abstract", "url": "url"},
    treatments=dict.fromkeys(
        ["category", "subcategory", "title_entities", "abstract_entities"], Treatment.ATTRIBUTE
    ),
)
