"""The directories of KGAT, KGCL and SELFRec, in which the numbers are the ids and an item is a graph node."""

import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import polars as pl

from kgserve.store.errors import UserError
from kgserve.store.records import MAX_ID_LENGTH, Triple
from kgserve.trainer.importing.session import ImportSession
from kgserve.trainer.importing.sources import streams
from kgserve.trainer.importing.triples import get_local_name

GRAPH_FILE_NAMES = ("kg_final.txt", "kg.txt")  # KGAT's and KGCL's
WEIGHTED_LINE_PATTERN = re.compile(r"\s*([0-9]{1,18})\s+[0-9]{1,18}\s+([0-9]{1,18}(?:\.[0-9]+)?)\s*")
WEIGHTED_SCHEMA = pl.Schema({"user_id": pl.Int64, "item_id": pl.Int64, "weight": pl.Float64})
MAX_ITEM_COUNT = (
    20_000_000  # every number below the highest is an item, so one outlier must not create billions
)
# Names hold spaces and digits, so only the header tells which number of a line is its remap_id.
TWO_COLUMN_PATTERN = re.compile(r"(.*\S)\s+([0-9]{1,9})(\s.*)?")
THREE_COLUMN_PATTERN = re.compile(r"(.*?)\s+([0-9]{1,9})(?:\s+(.*))?")


def add_kgat(session: ImportSession, directory: Path) -> None:
    encoding = session.options.encoding
    titles = _read_list(directory / "item_list.txt", encoding)
    if (count := max(titles, default=-1) + 1) > MAX_ITEM_COUNT:
        raise UserError(f"{directory / 'item_list.txt'} has an item {count - 1}. Number the items from 0 up.")
    event_type = session.options.event_type or "view"
    if event_type == "rating":
        raise UserError("The KGAT layout has no ratings. Choose another --type.")
    report = session.add_file_report(directory / "train.txt")
    graph = next((directory / name for name in GRAPH_FILE_NAMES if (directory / name).exists()), None)
    for pairs in read_pairs(directory / "train.txt", encoding, count or None):
        events = pairs.with_columns(pl.col("user_id", "item_id").cast(pl.String), type=pl.lit(event_type))
        session.bulk_import.add_events(events)
        is_weighted = "weight" in pairs
        if graph or not is_weighted:  # SELFRec's ids need not be consecutive
            count = max(count, pairs.select(pl.col("item_id").max().fill_null(-1)).item() + 1)
        report.format_name = "SELFRec's user item weight" if is_weighted else None
        report.rows += pairs.height if is_weighted else pairs["user_id"].n_unique()
        report.types[event_type] += pairs.height
        session.on_read(report)
    if not report.types[event_type]:
        raise UserError(f"{report.file} has no events. Each line must be: user item item ...")

    entities = _make_distinct_names(_read_list(directory / "entity_list.txt", encoding), _get_readable_name)
    relations = _make_distinct_names(
        _read_list(directory / "relation_list.txt", encoding), _get_relation_name
    )
    for number in range(count):
        item = session.catalogue.items[str(number)] = {}
        if number in titles:
            item["title"] = _get_readable_name(titles[number])
        if graph:
            item["entity"] = entities.get(number, str(number))
    if graph:
        report = session.add_file_report(graph)
        for triples in _read_graph(graph, encoding):
            names = zip(Triple._fields, (entities, relations, entities), strict=True)
            session.bulk_import.add_triples(
                triples.select(_map_to_names(column, names_by_number) for column, names_by_number in names)
            )
            report.rows += triples.height
            session.on_read(report)


def is_pairs_file(path: Path) -> bool:
    if streams.get_extension(path) != ".txt":
        return False
    with streams.open_text(path, None) as file:
        return re.match(r"\s*[0-9][0-9 .]*(\n|$)", file.read(100_000)) is not None


def read_pairs(path: Path, encoding: str | None, item_count: int | None = None) -> Iterator[pl.DataFrame]:
    """Frames of user_id and item_id, as numbers, from lines of `user item item ...`.

    SELFRec's lines of `user item weight` also give the column weight.
    """
    if _has_weighted_lines(path, encoding):
        yield from _read_weighted_pairs(path, encoding)
        return
    for lines in _read_numbers(path, encoding):
        pairs = lines.select(
            "line", user_id=pl.col("numbers").list.first(), item_id=pl.col("numbers").list.slice(1)
        )
        pairs = pairs.explode("item_id").drop_nulls()
        if (invalid_pairs := pairs.filter(pl.col("item_id") >= (item_count or MAX_ITEM_COUNT))).height:
            line, _, item = invalid_pairs.row(0)
            reason = (
                f"item_list.txt ends at {item_count - 1}" if item_count else "items are numbered from 0 up"
            )
            raise UserError(f"{path}, line {line}: there is no item {item}; {reason}. Correct the line.")
        yield pairs.drop("line")


def _has_weighted_lines(path: Path, encoding: str | None) -> bool:
    """Return whether every line has three numbers, and a user repeats or the third number is constant."""
    user_ids, weights, line_count = set(), set(), 0
    with streams.open_text(path, encoding) as file:
        for line in filter(str.strip, streams.iter_lines(file, path)):
            if not (match := WEIGHTED_LINE_PATTERN.fullmatch(line)):
                return False
            user_ids.add(match[1])
            weights.add(match[2])
            line_count += 1
    return len(user_ids) < line_count or (line_count > 2 and len(weights) == 1)


def _read_weighted_pairs(path: Path, encoding: str | None) -> Iterator[pl.DataFrame]:
    with streams.open_text(path, encoding) as file:
        while block := streams.read_block(file, path):
            numbers = pl.Series(block.split(), dtype=pl.String).reshape((-1, 3)).arr
            pairs = pl.DataFrame({name: numbers.get(index) for index, name in enumerate(WEIGHTED_SCHEMA)})
            yield pairs.cast(WEIGHTED_SCHEMA).with_columns(pl.col("weight").replace(1, None))


def _read_graph(path: Path, encoding: str | None) -> Iterator[pl.DataFrame]:
    numbers = pl.col("numbers")
    for lines in _read_numbers(path, encoding):
        if (invalid_lines := lines.filter(numbers.list.len() != 3)).height:
            raise UserError(
                f"{path}, line {invalid_lines['line'][0]} must be three numbers: head relation tail."
            )
        yield lines.select(numbers.list.get(n).alias(name) for n, name in enumerate(Triple._fields))


def _read_numbers(path: Path, encoding: str | None) -> Iterator[pl.DataFrame]:
    """Frames of `line` and its `numbers`, without blank lines."""
    line_count = 0
    with streams.open_text(path, encoding) as file:
        while block := io.StringIO(streams.read_block(file, path)).readlines():
            words = (
                pl.Series("words", block)
                .str.extract_all(r"\S+")
                .to_frame()
                .with_row_index("line", line_count + 1)
            )
            line_count += len(block)
            lines = words.with_columns(numbers=pl.col("words").cast(pl.List(pl.UInt32), strict=False))
            invalid_lines = lines.filter(
                pl.col("numbers").list.drop_nulls().list.len() < pl.col("words").list.len()
            )
            if invalid_lines.height:
                line, text, numbers = invalid_lines.row(0)
                index = numbers.index(None)
                raise UserError(
                    f"{path}, line {line}, column {index + 1}: {text[index][:60]!r} is not a whole number "
                    "from 0 up. Correct the line."
                )
            yield lines.filter(pl.col("words").list.len() > 0).select(
                "line", pl.col("numbers").cast(pl.List(int))
            )


def _read_list(path: Path, encoding: str | None) -> dict[int, str]:
    """Read names by id from lines of `org_id remap_id`. A URI in a third column replaces `org_id`."""
    if not path.exists():
        return {}
    names, pattern = {}, TWO_COLUMN_PATTERN
    with streams.open_text(path, encoding) as file:
        for line, raw in enumerate(streams.iter_lines(file, path), 1):
            text = raw.replace("\0", "").strip()
            if match := pattern.fullmatch(text):
                name, number, third = match.groups("")
                names[int(number)] = third.strip() if "://" in third else name
            elif text and line > 1:
                raise UserError(f"{path}, line {line} must be a name and its number. Correct the line.")
            elif len(text.split()) > 2:
                pattern = THREE_COLUMN_PATTERN
    return names


def _get_readable_name(name: str) -> str:
    return get_local_name(name).replace("_", " ") if "://" in name else name


def _get_relation_name(name: str) -> str:
    return get_local_name(name).replace(":", "_")


def _make_distinct_names(names: dict[int, str], shorten: Callable[[str], str]) -> dict[int, str]:
    """Return short names that are distinct from each other and from the numeric ids of unnamed entities."""
    short = {number: shorten(name)[: MAX_ID_LENGTH - 16] for number, name in names.items()}
    name_counts = Counter(short.values())
    return {
        number: name
        if name_counts[name] == 1 and not re.search(r"^[0-9]*$| \(#[0-9]+\)$", name)
        else f"{name} (#{number})"
        for number, name in short.items()
    }


def _map_to_names(column: str, names: dict[int, str]) -> pl.Expr:
    number = pl.col(column)
    digits = number.cast(pl.String)
    return number.replace_strict(names, default=digits, return_dtype=pl.String) if names else digits
