"""Fills the database from users' tables, and refuses those that cannot mean what they say."""

import duckdb

from .._errors import InputError
from ._database import OBSERVED, Database, Listing, atom_text
from ._schema import DESCRIPTIONS, PATTERNS, REAL, TEXT, Predicate, convert
from ._sources import Cells, Table, read_cells


class Loader:
    def __init__(self, database: Database):
        self.database = database
        self.sources: list[Cells] = []  # by the number in the `source` column

    def load(self, predicate: Predicate) -> None:
        database = self.database
        listing = Listing(predicate, f"p{len(database.listings)}", first_target=database.target_count)
        database.listings[predicate.key] = listing
        self._create(listing, listing.table)
        for table in predicate.observations:
            listing.size += self._insert(listing, listing.table, table, "observations")
        for table in predicate.targets:
            count = self._insert(listing, listing.table, table, "targets")
            listing.size += count
            database.target_count += count
        self._refuse_repeats(listing, listing.table)
        if predicate.truth:
            self._create(listing, listing.truth_table)
            for table in predicate.truth:
                listing.truth_count += self._insert(listing, listing.truth_table, table, "truth")
            self._refuse_repeats(listing, listing.truth_table)

    def refuse_dressed_constants(self) -> None:
        """Quotes and spaces are part of a constant, so a file with quoted cells would match nothing."""
        suspects = [source for source, cells in enumerate(self.sources) if cells.may_be_dressed]
        columns = [
            f"SELECT a{i} AS constant, source, position FROM {table}"
            for listing in self.database.listings.values()
            for table in [listing.table, listing.truth_table][: 1 + bool(listing.truth_count)]
            for i, kind in enumerate(listing.predicate.types)
            if kind == TEXT
        ]
        if not (suspects and columns):
            return
        found = self.database.rows(f"""
            WITH uses AS (SELECT constant, list(DISTINCT source) AS sources, min([source, position]) AS place
                          FROM ({" UNION ALL ".join(columns)}) GROUP BY constant)
            SELECT dressed.place, dressed.constant, bare.constant
            FROM uses dressed
            JOIN uses bare ON bare.constant = regexp_replace(trim(dressed.constant, ' "'), ' +[01]$', '')
            WHERE list_has_all({suspects}, dressed.sources)
              AND NOT list_has_any(bare.sources, dressed.sources)
            ORDER BY ALL LIMIT 1""")
        if found:
            [(place, dressed, bare)] = found
            raise InputError(
                f"{self._place(*place)}: {dressed!r} is {bare!r} elsewhere; "
                "in a data file, quotes and spaces are part of the constant"
            )

    def _place(self, source: int, position: int) -> str:
        return f"{self.sources[source].place} {position}"

    def _create(self, listing: Listing, name: str) -> None:
        arguments = ", ".join(f"a{i} {kind}" for i, kind in enumerate(listing.predicate.types))
        extras = "value DOUBLE, target INTEGER, source INTEGER, position INTEGER"
        self.database.rows(f"CREATE TABLE {name} ({arguments}, {extras})")

    def _insert(self, listing: Listing, name: str, table: Table, partition: str) -> int:
        """Add a table's rows, with NULL for what is unreadable, then refuse the first such row."""
        database, predicate, source = self.database, listing.predicate, len(self.sources)
        title, is_target = f"{partition} of {predicate.name}", partition == "targets"
        target = f"{database.target_count - 1} + row_number() OVER ()" if is_target else OBSERVED
        try:
            cells = read_cells(database.connection, table, title, predicate.types)
            atom = _atom_columns(predicate.types, cells, default=0 if is_target else 1)
            [(count,)] = database.rows(
                f"INSERT INTO {name} SELECT {atom}, {target}, {source}, position FROM ({cells.query})"
            )
        except (duckdb.InvalidInputException, duckdb.NotImplementedException) as error:
            raise InputError(f"{title}: {error}") from None
        self.sources.append(cells)
        if is_target:
            listing.column_names = listing.column_names or cells.column_names

        unreadable = " OR ".join(f"a{i} IS NULL" for i in range(len(predicate.types)))
        [(position,)] = database.rows(
            f"SELECT min(position) FROM {name} WHERE source = {source} "
            f"AND ({unreadable} OR value IS NULL OR value NOT BETWEEN 0 AND 1)"
        )
        if position is not None:
            [(row,)] = database.rows(f"SELECT cells FROM ({cells.query}) WHERE position = {position}")
            raise InputError(f"{self._place(source, position)}: {_fault(row, predicate, cells)}")
        return count

    def _refuse_repeats(self, listing: Listing, name: str) -> None:
        repeated = f"FROM {name} GROUP BY {listing.columns} HAVING count(*) > 1"
        if not self.database.rows(f"SELECT 1 {repeated} LIMIT 1"):
            return
        [((first, second, *_), *arguments)] = self.database.rows(
            f"SELECT list([source, position, target] ORDER BY source, position) AS listed, {listing.columns} "
            f"{repeated} ORDER BY listed[2] LIMIT 1"
        )
        fault = "is both observed and a target" if first[2] == OBSERVED != second[2] else "is listed twice"
        atom = atom_text(listing.predicate.name, arguments)
        raise InputError(f"{self._place(*second[:2])}: {atom} {fault}; see also {self._place(*first[:2])}")


def _atom_columns(types: tuple[str, ...], cells: Cells, default: int) -> str:
    """SQL for a row's arguments and value."""
    arity = len(types)
    text = "nullif({}, '')" if cells.file_width else "{}"
    arguments = [
        text.format(f"cells[{i}]") if kind == TEXT else _number(i, kind) for i, kind in enumerate(types, 1)
    ]
    uneven = f"len(cells) != {cells.file_width}" if cells.file_width else "false"
    value = f"""CASE WHEN {uneven} OR len(cells) > {arity + 1} THEN NULL
                     WHEN len(cells) = {arity} THEN {default}
                     ELSE coalesce({_number(arity + 1, REAL)},
                                   CASE lower(cells[-1]) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END) END"""
    return ", ".join([*arguments, value])


def _number(column: int, kind: str) -> str:
    cell = f"cells[{column}]"
    return f"CASE WHEN regexp_full_match({cell}, '{PATTERNS[kind]}') THEN try_cast({cell} AS {kind}) END"


def _fault(row: list[str | None], predicate: Predicate, cells: Cells) -> str:
    """Why a row was refused."""
    arity, in_file = len(predicate.types), cells.file_width is not None
    shown = repr("\t".join(map(str, row))) if in_file else repr(row)
    if len(row) not in (arity, arity + 1):
        hint = "; only tabs separate columns" if in_file and len(row) == 1 else ""
        expected = f"{arity} argument(s) of {predicate.name} and an optional value"
        return f"expected {expected}, found {len(row)} column(s) in {shown}{hint}"
    if in_file and len(row) != cells.file_width:
        return f"{shown} has {len(row)} column(s), but the first line has {cells.file_width}"
    for column, (cell, kind) in enumerate(zip(row, (*predicate.types, REAL), strict=False), 1):
        if cell is None or (in_file and cell == ""):
            return f"column {column} is empty in {shown}"
        if convert(cell, kind) is None:
            is_heading = in_file and cell.isidentifier() and cell.lower() not in ("nan", "inf", "na")
            hint = "; a data file has no header" if is_heading else ""
            return f"expected {DESCRIPTIONS[kind]} in column {column}, found {cell!r}{hint}"
    return f"the value {row[-1]} is outside [0, 1]"
