"""The listed atoms, checked and loaded into DuckDB."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import duckdb
import numpy as np

from .._errors import InputError
from ._rules import quote
from ._schema import DESCRIPTIONS, PATTERNS, REAL, TEXT, Predicate, convert
from ._sources import Cells, Table, read_cells

OBSERVED = -1
"""In the `target` column, where a target has its position in the MAP state."""

_SETTINGS = {
    "autoinstall_known_extensions": False,
    "python_enable_replacements": False,
    "pandas_analyze_sample": 0,  # object columns are text; sampling would guess another type
    "threads": 1,  # rows then come in the same order every time, which is cheaper than sorting them
    "temp_directory": "",  # the default spills into the working directory
}


@dataclass
class Listing:
    """A predicate's table: the arguments `a0, a1, ...`, then `value`, `target`, `source` and `position`."""

    predicate: Predicate
    table: str
    size: int = 0
    first_target: int = 0
    target_count: int = 0
    truth_count: int = 0
    column_names: tuple[str, ...] = ()
    fanouts: dict[tuple[int, ...], int] = field(default_factory=dict)

    @property
    def columns(self) -> str:
        return ", ".join(f"a{i}" for i in range(len(self.predicate.types)))

    @property
    def truth_table(self) -> str:
        return f"{self.table}_truth"


def atom_text(predicate: str, arguments: Sequence[object]) -> str:
    return f"{predicate}({', '.join(map(quote, arguments))})"


class Database:
    """Users' names and constants reach DuckDB only as parameters or table contents, never as SQL."""

    def __init__(self) -> None:
        self.connection = duckdb.connect(config=dict(_SETTINGS))
        self.connection.execute("SET enable_progress_bar = false")
        self.listings: dict[str, Listing] = {}
        self.target_count = 0
        self._sources: list[Cells] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    def rows(self, query: str, parameters: Mapping[str, object] | None = None) -> list[tuple[Any, ...]]:
        return self.connection.execute(query, parameters).fetchall()

    def columns(self, query: str, parameters: Mapping[str, object] | None = None) -> list[np.ndarray]:
        return list(map(np.asarray, self.connection.execute(query, parameters).fetchnumpy().values()))

    def count_up_to(self, limit: int, query: str, parameters: Mapping[str, object]) -> int:
        self.connection.execute("RESET threads; SET preserve_insertion_order = false")
        [(count,)] = self.rows(f"SELECT count(*) FROM ({query} LIMIT {limit})", parameters)
        self.connection.execute("SET threads = 1; RESET preserve_insertion_order")
        return count

    def memory(self) -> int:
        """The bytes we may use: DuckDB's default share of the machine, or of the container."""
        return self.rows("SELECT parse_formatted_bytes(current_setting('memory_limit'))")[0][0]

    def fanout(self, listing: Listing, bound: tuple[int, ...]) -> int:
        """The most atoms that agree on the arguments at `bound`."""
        if len(bound) == len(listing.predicate.types) or listing.size == 0:
            return min(listing.size, 1)
        if bound and bound not in listing.fanouts:
            groups = f"SELECT count(*) AS n FROM {listing.table} GROUP BY {', '.join(f'a{i}' for i in bound)}"
            listing.fanouts[bound] = self.rows(f"SELECT max(n) FROM ({groups})")[0][0]
        return listing.fanouts.get(bound, listing.size)

    def load(self, predicate: Predicate) -> None:
        listing = Listing(predicate, f"p{len(self.listings)}", first_target=self.target_count)
        self.listings[predicate.key] = listing
        self._create(listing, listing.table)
        for table in predicate.observations:
            listing.size += self._insert(listing, listing.table, table, "observations")
        for table in predicate.targets:
            count = self._insert(listing, listing.table, table, "targets")
            listing.size += count
            listing.target_count += count
            self.target_count += count
        self._refuse_repeats(listing, listing.table)
        if predicate.truth:
            self._create(listing, listing.truth_table)
            listing.truth_count = sum(
                self._insert(listing, listing.truth_table, t, "truth") for t in predicate.truth
            )
            self._refuse_repeats(listing, listing.truth_table)

    def refuse_dressed_constants(self) -> None:
        """Quotes and spaces are part of a constant, so a file with quoted cells would match nothing."""
        suspects = [source for source, cells in enumerate(self._sources) if cells.may_be_dressed]
        columns = [
            f"SELECT a{i} AS constant, source, position FROM {table}"
            for listing in self.listings.values()
            for table in [listing.table, listing.truth_table][: 1 + bool(listing.truth_count)]
            for i, kind in enumerate(listing.predicate.types)
            if kind == TEXT
        ]
        if not (suspects and columns):
            return
        for source, position, dressed, bare in self.rows(f"""
            WITH uses AS (SELECT constant, list(DISTINCT source) AS sources, min(position) AS position
                          FROM ({" UNION ALL ".join(columns)}) GROUP BY constant)
            SELECT dressed.sources[1], dressed.position, dressed.constant, bare.constant
            FROM uses dressed
            JOIN uses bare ON bare.constant = regexp_replace(trim(dressed.constant, ' "'), ' +[01]$', '')
            WHERE list_has_all({suspects}, dressed.sources) AND len(dressed.sources) = 1
              AND NOT list_has_any(bare.sources, dressed.sources)
            ORDER BY ALL LIMIT 1"""):
            raise InputError(
                f"{self._sources[source].place} {position}: {dressed!r} is {bare!r} elsewhere; "
                "in a data file, quotes and spaces are part of the constant"
            )

    def _create(self, listing: Listing, name: str) -> None:
        arguments = ", ".join(f"a{i} {kind}" for i, kind in enumerate(listing.predicate.types))
        extras = "value DOUBLE, target INTEGER, source INTEGER, position INTEGER"
        self.connection.execute(f"CREATE TABLE {name} ({arguments}, {extras})")

    def _insert(self, listing: Listing, name: str, table: Table, partition: str) -> int:
        types = listing.predicate.types
        arity, source = len(types), len(self._sources)
        title = f"{partition} of {listing.predicate.name}"
        is_target = partition == "targets"
        try:
            cells = read_cells(self.connection, table, title, types)
            widths = {arity, arity + 1} & {cells.file_width} if cells.file_width else {arity, arity + 1}
            arguments = [_converted(f"cells[{i + 1}]", kind, cells) for i, kind in enumerate(types)]
            value = f"""CASE WHEN len(cells) NOT IN ({", ".join(map(str, widths or [-1]))}) THEN NULL
                             WHEN len(cells) = {arity} THEN {0 if is_target else 1}
                             ELSE {_value(f"cells[{arity + 1}]")} END"""
            target = f"{self.target_count - 1} + row_number() OVER ()" if is_target else OBSERVED
            selection = f"SELECT {', '.join(arguments)}, {value}, {target}, {source}, position"
            [(count,)] = self.rows(f"INSERT INTO {name} {selection} FROM ({cells.query})")
        except (duckdb.InvalidInputException, duckdb.NotImplementedException) as error:
            raise InputError(f"{title}: {error}") from None
        self._sources.append(cells)
        if is_target:
            listing.column_names = listing.column_names or cells.column_names
        unreadable = " OR ".join(f"a{i} IS NULL" for i in range(arity))
        [(position,)] = self.rows(
            f"SELECT min(position) FROM {name} WHERE source = {source} "
            f"AND ({unreadable} OR value IS NULL OR value NOT BETWEEN 0 AND 1)"
        )
        if position is not None:
            [(row,)] = self.rows(f"SELECT cells FROM ({cells.query}) WHERE position = {position}")
            raise InputError(f"{cells.place} {position}: {_fault(row, listing.predicate, cells)}")
        return count

    def _refuse_repeats(self, listing: Listing, name: str) -> None:
        if not self.rows(f"SELECT 1 FROM {name} GROUP BY {listing.columns} HAVING count(*) > 1 LIMIT 1"):
            return
        [(listed, *arguments)] = self.rows(
            f"SELECT list([source, position, target] ORDER BY source, position) AS listed, {listing.columns} "
            f"FROM {name} GROUP BY ALL HAVING count(*) > 1 ORDER BY listed[2] LIMIT 1"
        )
        first, second = (f"{self._sources[source].place} {position}" for source, position, _ in listed[:2])
        mixed = listed[0][2] == OBSERVED != listed[1][2]
        fault = "is both observed and a target" if mixed else "is listed twice"
        raise InputError(
            f"{second}: {atom_text(listing.predicate.name, arguments)} {fault}; see also {first}"
        )


def _converted(cell: str, kind: str, cells: Cells) -> str:
    """SQL for a cell's value, NULL where it has none."""
    if kind == TEXT:
        return f"nullif({cell}, '')" if cells.file_width else cell
    return _number(cell, kind)


def _number(cell: str, kind: str) -> str:
    return f"CASE WHEN regexp_full_match({cell}, '{PATTERNS[kind]}') THEN try_cast({cell} AS {kind}) END"


def _value(cell: str) -> str:
    return f"coalesce({_number(cell, REAL)}, CASE lower({cell}) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END)"


def _fault(row: list[str | None], predicate: Predicate, cells: Cells) -> str:
    """Why a row was refused."""
    arity = len(predicate.types)
    shown = repr("\t".join(map(str, row))) if cells.file_width else repr(row)
    if len(row) not in (arity, arity + 1):
        hint = "; only tabs separate columns" if cells.file_width and len(row) == 1 else ""
        expected = f"{arity} argument(s) of {predicate.name} and an optional value"
        return f"expected {expected}, found {len(row)} column(s) in {shown}{hint}"
    if cells.file_width and len(row) != cells.file_width:
        return f"{shown} has {len(row)} column(s), but the first line has {cells.file_width}"
    for column, (cell, kind) in enumerate(zip(row, (*predicate.types, REAL), strict=False), 1):
        if cell is None or (cells.file_width and cell == ""):
            return f"column {column} is empty in {shown}"
        if convert(cell, kind) is None:
            hint = (
                "; a data file has no header"
                if cells.file_width and cell.isidentifier() and cell.lower() not in ("nan", "inf", "na")
                else ""
            )
            return f"expected {DESCRIPTIONS[kind]} in column {column}, found {cell!r}{hint}"
    return f"the value {row[-1]} is outside [0, 1]"
