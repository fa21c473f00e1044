"""Files, frames and rows, each as one SQL relation of text cells with a position to blame."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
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
    SELECT generate_subscripts(rows, 1) - 1 + {first} AS position, unnest(rows) AS cells
    FROM (SELECT from_json(text, '[["VARCHAR"]]') AS rows FROM content)
"""
_SEQUENCES, _PLAIN, _FLOATS = (list, tuple, np.ndarray), (str, int), (float, np.floating)
_NOT_CELLS = (dict, list, tuple, set, Path)
_ENDS_WITH_VALUE = re.compile(r"[^\s,;][ ,;]+(?:[01]|0?[.,]\d+|1[.,]0*|\d(?:\.\d+)?[eE]-\d+)$")
_FRACTIONAL = ("float", "double", "decimal")


@dataclass(frozen=True)
class Cells:
    """A query with the columns `position` and `cells`."""

    query: str
    place: str  # completed by a position
    file_width: int | None = None  # a file's first line decides whether it has values
    column_names: tuple[str, ...] = ()
    may_be_dressed: bool = False  # whether a file has quotes, padding or lines that end as `a 1` does


class InlineRows(list[list[str]]):
    """Consecutive rows in a config's list of sources."""

    def __init__(self, rows: Iterable[list[str]], place: str, first: int):
        super().__init__(rows)
        self.place, self.first = place, first


def read_cells(
    connection: duckdb.DuckDBPyConnection, table: Table, title: str, types: tuple[str, ...]
) -> Cells:
    """`title` names a table that is not a file; `types` are the SQL types of the atom's arguments."""
    if isinstance(table, str | os.PathLike):
        return _file_cells(connection, table, len(types))
    if _is_frame(table):
        return _frame_cells(connection, table, title, types)
    place, first = (table.place, table.first) if isinstance(table, InlineRows) else (f"{title}, row", 0)
    rows = []
    for position, row in enumerate(table, first):
        try:
            rows.append(_row_cells(row, types))
        except InputError as error:
            raise InputError(f"{place} {position}: {error}") from None
    _store(connection, json.dumps(rows))
    return Cells(_ROWS.format(first=first), place)


def rereadable(table: Table, title: str) -> Table:
    """A path, a frame or a list. Streams and iterators are read to their end."""
    if hasattr(table, "read_all"):
        return table.read_all()
    if isinstance(table, str | os.PathLike) or _is_frame(table):
        return table
    if callable(table):
        raise InputError(f"{title}: a function is not a table; pass it in functions=")
    if isinstance(table, dict | bytes) or not isinstance(table, Iterable):
        raise InputError(f"{title}: expected a path, a frame or a list of rows, not {type(table).__name__}")
    return np.asarray(table).tolist() if hasattr(table, "__array__") else list(table)


def _is_frame(table: Table) -> bool:
    return hasattr(table, "__arrow_c_stream__") or hasattr(table, "collect_schema")


def _row_cells(row: Any, types: tuple[str, ...]) -> list[str | None]:
    cells = []
    for column, cell in enumerate(row if isinstance(row, _SEQUENCES) else (row,)):
        if not isinstance(cell, _PLAIN):
            if isinstance(cell, _NOT_CELLS):
                raise InputError(f"expected a constant or a value, found a {type(cell).__name__}")
            if cell is None or (isinstance(cell, _FLOATS) and cell != cell):
                cells.append(None)
                continue
            if types[column : column + 1] == ("VARCHAR",) and isinstance(cell, _FLOATS) and cell.is_integer():
                raise InputError(_fractional_constants("it"))
        cells.append(str(cell))
    return cells


def _store(connection: duckdb.DuckDBPyConnection, text: str) -> None:
    # As a parameter of the query itself, the text would be split by DuckDB's slow constant folding.
    connection.execute("CREATE OR REPLACE TEMP TABLE content AS SELECT $text AS text", {"text": text})


def _file_cells(connection: duckdb.DuckDBPyConnection, path: str | os.PathLike[str], arity: int) -> Cells:
    text = read_text(path) + "\n"
    if "\0" in text:
        raise InputError(f"{path}: not UTF-8 text; save the file as UTF-8")
    first = re.search(r"[^ \t\n].*", text)
    width = first[0].rstrip(" \t").count("\t") + 1 if first else arity
    if first and width == 1:
        _refuse_other_separators(path, text)
    _store(connection, text)
    return Cells(
        _LINES,
        f"{path}, line",
        width,
        may_be_dressed=any(mark in text for mark in ('"', " \t", "\t ", " 0\n", " 1\n")),
    )


def _refuse_other_separators(path: str | os.PathLike[str], text: str) -> None:
    """One constant to a line is legal, so `a 0.9` would silently become an atom with the value 1."""
    fraction = None
    for number, line in enumerate(re.finditer(r"[^ \t\n].*", text)):
        ending = _ENDS_WITH_VALUE.search(line[0].rstrip(" \t"))
        if not ending and number:  # the first line may be a header
            return
        if ending and not fraction and ending[0][1:] not in (" 0", " 1"):  # as `Room 1` does
            fraction = line
    if fraction:
        number = text.count("\n", 0, fraction.start()) + 1
        raise InputError(
            f"{path}, line {number}: {fraction[0]!r} seems to end in a value, "
            "but only tabs separate columns. If it is one constant, follow it with a tab and its value"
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
