"""The listed atoms, in DuckDB."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import duckdb
import numpy as np

from ._rules import quote
from ._schema import Predicate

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
    first_input: int | None = None  # set if the observations stay replaceable; they are the first rows
    truth_count: int = 0
    column_names: tuple[str, ...] = ()
    fanouts: dict[tuple[int, ...], int] = field(default_factory=dict)

    @property
    def columns(self) -> str:
        return ", ".join(f"a{i}" for i in range(len(self.predicate.types)))

    def column(self, alias: str) -> str:
        """SQL for an atom's column among the targets and then the inputs, or `OBSERVED` if it is constant."""
        if self.first_input is None:
            return f"{alias}.target"
        position = f"({self.first_input} + {alias}.rowid)::INTEGER"
        return f"CASE WHEN {alias}.target = {OBSERVED} THEN {position} ELSE {alias}.target END"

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
        self.input_count = 0

    @property
    def column_count(self) -> int:
        return self.target_count + self.input_count

    def keep_as_input(self, listing: Listing) -> list[np.ndarray]:
        """Give a predicate's observations columns of their own. Returns their arguments, then values."""
        listing.first_input = self.column_count
        observed = self.columns(f"SELECT {listing.columns}, value FROM {listing.table} WHERE target < 0")
        self.input_count += len(observed[-1])
        return observed

    def snapshot(self) -> "Snapshot":
        tables = {}
        for listing in self.listings.values():
            query = f"SELECT {listing.columns}, value, target FROM {listing.table}"
            columns = self.connection.execute(query).fetchnumpy().items()
            tables[listing.table] = {name: _compact(np.asarray(column)) for name, column in columns}
        listings = {key: replace(x, predicate=x.predicate.without_data) for key, x in self.listings.items()}
        return Snapshot(listings, tables, self.target_count, self.input_count)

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


class Snapshot(NamedTuple):
    """The listed atoms as arrays, which outlast the database and whatever happens to the user's tables."""

    listings: dict[str, Listing]
    tables: dict[str, dict[str, Any]]
    target_count: int
    input_count: int

    def open(self) -> Database:
        """A database that reads the arrays in place."""
        database = Database()
        database.listings, (database.target_count, database.input_count) = self.listings, self[2:]
        for name, columns in self.tables.items():
            whole = {title: np.ascontiguousarray(column) for title, column in columns.items()}
            database.connection.register(name, whole | {"rowid": np.arange(len(whole["value"]))})
        return database


def _compact(column: np.ndarray) -> np.ndarray:
    """Most values are all 1, most atoms are no target, and most ids fit in 32 bits."""
    if column.dtype == object or not len(column):
        return column
    if (low := column.min()) == (high := column.max()):
        return np.broadcast_to(low, column.shape)
    return column.astype(np.int32) if column.dtype == np.int64 and -(2**31) <= low <= high < 2**31 else column
