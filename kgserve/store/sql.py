"""The few SQL constructs whose fast form differs between SQLite and PostgreSQL."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray
from sqlalchemy import (
    ColumnElement,
    Connection,
    Dialect,
    Executable,
    Integer,
    Select,
    Table,
    Text,
    TypeDecorator,
    and_,
    bindparam,
    literal_column,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

CHUNK_ROWS = 50_000
ROWS_PER_INSERT = 100


def to_json(value: object) -> str:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).decode()


class _JsonArray(TypeDecorator[Iterable[Any]]):
    """Any number of values as one parameter, so that the statement can be cached."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Iterable[Any] | None, dialect: Dialect) -> str:
        return to_json(list(value or ()))


class _Among(FunctionElement[bool]):
    inherit_cache = True


@compiles(_Among, "sqlite")
def _compile_among_for_sqlite(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    column, values = (compiler.process(clause, **options) for clause in element.clauses)
    return f"{column} IN (SELECT value FROM json_each({values}))"


@compiles(_Among, "postgresql")
def _compile_among_for_postgresql(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    column, values = (compiler.process(clause, **options) for clause in element.clauses)
    sql_type = "bigint" if isinstance(next(iter(element.clauses)).type, Integer) else "text"
    return f"{column} = ANY(ARRAY(SELECT json_array_elements_text({values}::json)::{sql_type}))"


def match_any(column: ColumnElement[Any], values: Iterable[Any] | str) -> ColumnElement[bool]:
    """`column IN values`, for any number of them. A string names a parameter that is given at execution."""
    if isinstance(values, str):
        return _Among(column, bindparam(values, type_=_JsonArray))
    return _Among(column, bindparam(None, list(values), type_=_JsonArray))


class _AmongRows(FunctionElement[bool]):
    inherit_cache = True


@compiles(_AmongRows)
def _compile_among_rows(element: _AmongRows, compiler: SQLCompiler, **options: Any) -> str:
    *columns, rows = (compiler.process(clause, **options) for clause in element.clauses)
    if compiler.dialect.name == "sqlite":
        field, source = "json_extract(value, '$[{}]')", f"json_each({rows})"
    else:
        field, source = "(value ->> {})::bigint", f"jsonb_array_elements({rows}::jsonb)"
    fields = ", ".join(map(field.format, range(len(columns))))
    return f"({', '.join(columns)}) IN (SELECT {fields} FROM {source})"


def match_any_row(columns: Iterable[ColumnElement[int]], parameter: str) -> ColumnElement[bool]:
    """`(columns) IN rows`, for any number of plain tuples of integers."""
    return _AmongRows(*columns, bindparam(parameter, type_=_JsonArray))


class _JsonElements(FunctionElement[Any]):
    name = "keys"
    inherit_cache = True


@compiles(_JsonElements)
def _compile_json_elements(element: _JsonElements, compiler: SQLCompiler, **options: Any) -> str:
    array = compiler.process(element.clauses, **options)
    return (
        f"json_each({array})"
        if compiler.dialect.name == "sqlite"
        else f"jsonb_array_elements({array}::jsonb)"
    )


class _TextField(FunctionElement[str]):
    """The element of a JSON array at a literal index."""

    inherit_cache = True


class _IntegerField(_TextField):
    inherit_cache = True


@compiles(_TextField)
def _compile_field(element: _TextField, compiler: SQLCompiler, **options: Any) -> str:
    array, index = (compiler.process(clause, **options) for clause in element.clauses)
    if compiler.dialect.name == "sqlite":
        return f"json_extract({array}, '$[{index}]')"
    return f"({array} ->> {index}){'::bigint' if isinstance(element, _IntegerField) else ''}"


def join_rows(columns: Iterable[ColumnElement[Any]], parameter: str) -> ColumnElement[bool]:
    """Join `columns` with the distinct tuples of integers and strings that `parameter` is given.

    With `match_any_row`, SQLite would use only the first column of an index that mixes the two types.
    """
    rows = _JsonElements(bindparam(parameter, type_=_JsonArray)).table_valued("value")
    conditions = []
    for index, column in enumerate(columns):
        field_class = _IntegerField if isinstance(column.type, Integer) else _TextField
        conditions.append(column == field_class(rows.c.value, literal_column(str(index))))
    return and_(*conditions)


def get_driver_connection(connection: Connection) -> Any:
    """Return the sqlite3 or psycopg connection, for bulk work that bypasses SQLAlchemy's row objects."""
    return connection.connection.driver_connection


def insert_rows(
    connection: Connection, table: Table, columns: Sequence[str], rows: Iterable[Sequence[Any]]
) -> None:
    """Insert plain tuples, with a multi-row INSERT on SQLite and COPY on PostgreSQL."""
    target = f"{table.name} ({', '.join(map(connection.dialect.identifier_preparer.quote, columns))})"
    if connection.dialect.name == "sqlite":
        # Multi-row statements halve the cost per row. OR ROLLBACK avoids a statement journal.
        values, row_placeholder = chain.from_iterable(rows), f"({', '.join('?' * len(columns))})"
        while chunk := tuple(islice(values, ROWS_PER_INSERT * len(columns))):
            placeholders = ", ".join([row_placeholder] * (len(chunk) // len(columns)))
            get_driver_connection(connection).execute(
                f"INSERT OR ROLLBACK INTO {target} VALUES {placeholders}", chunk
            )
        return
    with get_driver_connection(connection).cursor().copy(f"COPY {target} FROM STDIN") as copy:
        for row in rows:
            copy.write_row(row)


def fetch_rows(connection: Connection, statement: Executable, **parameters: Any) -> list[Any]:
    """Return the driver's tuples, at half the cost of Row objects. Booleans and JSON are not decoded."""
    with connection.execute(statement, parameters) as result:
        return list(result.cursor.fetchall())


def fetch_chunks(connection: Connection, statement: Select[*tuple[Any, ...]]) -> Iterator[list[Any]]:
    """Like `fetch_rows`, but yield chunks of CHUNK_ROWS. It needs an open transaction."""
    sql = str(statement.compile(connection, compile_kwargs={"literal_binds": True}))
    cursor_name = () if connection.dialect.name == "sqlite" else ("chunks",)  # a server-side cursor
    with closing(get_driver_connection(connection).cursor(*cursor_name)) as cursor:
        cursor.execute(sql)
        while rows := cursor.fetchmany(CHUNK_ROWS):
            yield rows


def to_matrix(rows: Sequence[Sequence[int]], column_count: int) -> NDArray[np.int64]:
    return np.fromiter(chain.from_iterable(rows), np.int64, len(rows) * column_count).reshape(
        -1, column_count
    )
