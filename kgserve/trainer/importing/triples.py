"""Read triples from a table or an RDF file."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import polars as pl
import pyoxigraph

from kgserve.store.errors import UserError
from kgserve.store.records import MAX_ENTITY_LENGTH, MAX_ID_LENGTH, Triple
from kgserve.trainer.importing import columns
from kgserve.trainer.importing.cells.ids import PLACEHOLDERS
from kgserve.trainer.importing.report import FileReport
from kgserve.trainer.importing.sources import streams
from kgserve.trainer.importing.sources.base import CHUNK_ROWS
from kgserve.trainer.importing.tables import Table

RDF_FORMATS = {".nt": pyoxigraph.RdfFormat.N_TRIPLES, ".ttl": pyoxigraph.RdfFormat.TURTLE}
MAX_RELATIONS_PER_TAIL = 5


def get_local_name(name: str) -> str:
    """Return `Snow_Crash` for `http://dbpedia.org/resource/Snow_Crash`. Other text is unchanged."""
    match = re.match(r"https?://(?:[^/]+/resource/|.*[/#](?=.))(.+)", name)
    return unquote(match[1]) if match else name


def read_triples(table: Table) -> Iterator[pl.DataFrame]:
    """Yield frames of head, relation and tail. In a table of attributes, `item_id` replaces `head`."""
    roles = table.detect_roles(columns.TRIPLE_ROLES)
    if not roles and not table.source.has_header and len(table.columns) == len(Triple._fields):
        _refuse_relation_in_last_column(table)
        roles = dict(zip(Triple._fields, table.columns, strict=True))
        table.report.add_note(
            "The file has no header, so its first row is a triple; --column names a header."
        )
    head_role = "item_id" if "item_id" in roles and "head" not in roles else "head"
    used_roles = head_role, "relation", "tail"
    table.require_roles(roles, *used_roles)
    table.report.columns = dict.fromkeys(table.columns, "not used") | {
        roles[role]: role for role in used_roles
    }
    for rows in table.iter_chunks():
        read_heads = rows.read_names if head_role == "head" else rows.read_ids
        heads, tails = read_heads(roles[head_role], required=True), rows.read_names(roles["tail"])
        relations = rows.read_names(roles["relation"], MAX_ID_LENGTH)
        if table.options.null != "":
            rows.skip_rows(heads.is_in(PLACEHOLDERS) | tails.is_in(PLACEHOLDERS), "no entity")
        yield rows.drop_excluded(pl.DataFrame(dict(zip(used_roles, (heads, relations, tails), strict=True))))
    if not table.report.rows:
        raise table.make_empty_error()


def _refuse_relation_in_last_column(table: Table) -> None:
    """Some graphs are written as head, tail, relation. The relations are the column with few values."""
    middle_count, last_count = (table.get_sample(column).n_unique() for column in table.columns[1:])
    if middle_count > MAX_RELATIONS_PER_TAIL * last_count:
        raise UserError(
            f"{table.name} has no header, and its second column has far more values than its third, so it "
            "may be head, tail, relation. Pass --column head=1 --column tail=2 --column relation=3, or "
            "the positions that are right."
        )


def read_rdf(path: Path, report: FileReport) -> Iterator[pl.DataFrame]:
    """Entities keep their IRIs. A relation is its local name, since a filter's name ends at a colon."""
    with streams.open_bytes(path) as file:
        if file.read(3) != b"\xef\xbb\xbf":
            file.seek(0)
        statements = pyoxigraph.parse(file, RDF_FORMATS[streams.get_extension(path)])
        try:
            while batch := [_get_names(statement) for statement in itertools.islice(statements, CHUNK_ROWS)]:
                triples = pl.DataFrame(batch, dict.fromkeys(Triple._fields, pl.String), orient="row")
                valid_triples = triples.filter(
                    pl.all_horizontal(pl.all().str.len_chars().is_between(1, MAX_ENTITY_LENGTH)),
                    ~pl.any_horizontal(pl.all().str.contains("\0", literal=True)),
                    pl.col("relation").str.len_chars() <= MAX_ID_LENGTH,
                )
                report.rows += triples.height
                report.count_skipped_rows("free text or empty", triples.height - valid_triples.height)
                yield valid_triples
        except SyntaxError as error:
            raise UserError(f"{path}, line {error.lineno}, column {error.offset}: {error.msg}.") from error


def _get_names(statement: pyoxigraph.Quad) -> tuple[str, str, str]:
    def get_name(term: object) -> str:
        return term.value if isinstance(term, pyoxigraph.NamedNode | pyoxigraph.Literal) else str(term)

    return get_name(statement.subject), get_local_name(statement.predicate.value), get_name(statement.object)
