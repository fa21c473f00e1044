"""Files, frames and rows, each as one SQL relation of text cells with a position to blame."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import duckdb
import numpy as np

from .._errors import InputError
from .._files import read_text

Table = Any
"""A path, a pandas, Polars or Arrow frame, or rows: the arguments of each atom, then an optional value."""

_LINES = r"""
    SELECT position, string_split(line, E'\t') AS cells
    FROM (SELECT position,
                 CASE WHEN line < '!' OR suffix(line, ' ') OR suffix(line, E'\t')
                      THEN trim(line, E' \t') ELSE line END AS line
          FROM (SELECT unnest(lines) AS line, generate_subscripts(lines, 1) AS position
                FROM (SELECT string_split(text, E'\n') AS lines FROM content)))
    WHERE line != ''
"""
_ROWS = """
    SELECT generate_subscripts(rows, 1) - 1 AS position, unnest(rows) AS cells
    FROM (SELECT from_json(text, '[["VARCHAR"]]') AS rows FROM content)
"""
_FRACTIONAL = ("float", "double", "decimal")


@dataclass(frozen=True)
class Cells:
    """A query with the columns `position` and `cells`."""

    query: str
    place: str  # completed by a position
    file_width: int | None = None  # a file's first line decides whether it has values
    column_names: tuple[str, ...] = ()
    may_be_dressed: bool = False  # whether a file has quotes, or spaces beside tabs


def read_cells(
    connection: duckdb.DuckDBPyConnection, table: Table, title: str, types: tuple[str, ...]
) -> Cells:
    """`title` names a table that is not a file; `types` are the SQL types of the atom's arguments."""
    if isinstance(table, str | os.PathLike):
        return _file_cells(connection, table, len(types))
    if hasattr(table, "__arrow_c_stream__") or hasattr(table, "collect_schema"):
        return _frame_cells(connection, table, title, types)
    if isinstance(table, np.ndarray):
        if table.dtype.kind == "f" and table.size and "VARCHAR" in types:
            raise InputError(f"{title}: {_fractional_constants('this array')}")
        table = table.tolist()
    if isinstance(table, dict | bytes) or not isinstance(table, Iterable):
        raise InputError(f"{title}: expected a path, a frame or a list of rows, not {type(table).__name__}")
    rows = [row if isinstance(row, list | tuple | np.ndarray) else (row,) for row in table]
    _store(connection, json.dumps([list(map(_cell, row)) for row in rows]))
    return Cells(_ROWS, f"{title}, row")


def _store(connection: duckdb.DuckDBPyConnection, text: str) -> None:
    # As a parameter of the query itself, the text would be split by DuckDB's slow constant folding.
    connection.execute("CREATE OR REPLACE TEMP TABLE content AS SELECT $text AS text", {"text": text})


def _cell(cell: object) -> str | None:
    return None if cell is None or (isinstance(cell, float) and cell != cell) else str(cell)


def _file_cells(connection: duckdb.DuckDBPyConnection, path: str | os.PathLike[str], arity: int) -> Cells:
    text = read_text(path)
    if "\0" in text:
        raise InputError(f"{path}: not UTF-8 text; save the file as UTF-8")
    first = re.search(r"[^ \t\n].*", text)
    width = first[0].rstrip(" \t").count("\t") + 1 if first else arity
    if first and width == 1:
        _refuse_other_separators(path, text, first)
    _store(connection, text)
    return Cells(
        _LINES, f"{path}, line", width, may_be_dressed=any(mark in text for mark in ('"', " \t", "\t "))
    )


_ENDS_WITH_VALUE = r"[^\n]*[^\s,;][ ,;]+(?:[01]|0?[.,]\d+|[01][.,]0*|\d(?:\.\d+)?[eE]-\d+)[ \t]*"


def _refuse_other_separators(path: str | os.PathLike[str], text: str, first: re.Match[str]) -> None:
    """One constant to a line is legal, so `a 0.9` would silently become an atom with the value 1."""
    pattern = re.compile(_ENDS_WITH_VALUE)
    lines = (line[0] for line in re.finditer(r"[^ \t\n].*", text))
    heading = next(lines)
    body = [] if pattern.fullmatch(heading) else [next(lines, "")]
    if all(pattern.fullmatch(line) for line in body) and all(pattern.fullmatch(line) for line in lines):
        example = (body or [heading])[0]
        line = text.count("\n", 0, text.index(example, first.start())) + 1
        raise InputError(
            f"{path}, line {line}: {example!r} seems to end in a value, but only tabs separate columns. "
            "If it is one constant, follow it with a tab and its value"
        )


def _frame_cells(
    connection: duckdb.DuckDBPyConnection, frame: Table, title: str, types: tuple[str, ...]
) -> Cells:
    if getattr(frame, "ndim", 2) == 1 or hasattr(frame, "to_frame"):
        frame = frame.to_frame()
    if getattr(frame, "shape", None) == (0, 0):
        return read_cells(connection, [], title, types)
    connection.register("frame", frame)
    relation = connection.table("frame")
    cells = []
    for index, (name, kind) in enumerate(zip(relation.columns, relation.types, strict=True)):
        is_argument = index < len(types)
        if (
            is_argument
            and types[index] == "VARCHAR"
            and kind.id in _FRACTIONAL
            and _has_fractions(relation, index)
        ):
            raise InputError(f"{title}: {_fractional_constants(f'the column {name!r}')}")
        cells.append(f"#{index + 1}::VARCHAR")
    query = f"SELECT row_number() OVER () - 1 AS position, [{', '.join(cells)}] AS cells FROM frame"
    return Cells(query, f"{title}, row", column_names=tuple(relation.columns[: len(types)]))


def _has_fractions(relation: duckdb.DuckDBPyRelation, index: int) -> bool:
    # pandas types an empty column as float, and a gap in a column of ids is better reported as a gap.
    return relation.aggregate(f"count(*) > 0 AND count(*) = count(#{index + 1})").fetchall()[0][0]


def _fractional_constants(holder: str) -> str:
    return (
        f"{holder} holds floating-point numbers where constants are text, and '1.0' is not '1'. "
        "Convert them to integers or strings, or declare the argument's type"
    )


def table_width(table: Table) -> int:
    """The number of columns, which is the arity of a predicate that nothing else describes."""
    if isinstance(table, str | os.PathLike):
        return read_text(table).strip().partition("\n")[0].strip().count("\t") + 1
    shape = getattr(table, "shape", None) or np.shape(table[:1])
    return max(shape[1:] or [1]) or 1
