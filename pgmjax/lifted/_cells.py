"""Instances of atoms as columns of positions, on the host."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from .._errors import InputError
from .._xla import is_traced
from ._domains import Extent, as_text
from ._structure import Quantity, Selection

Positions = Int[np.ndarray, "*shape"]

MOST_CELLS = 2**28
"""An answer for each would take many gigabytes."""


class Cells(NamedTuple):
    """The positions have one array for each axis. They broadcast, so a whole table needs only its edges."""

    quantity: Quantity
    positions: tuple[Positions, ...]
    shape: tuple[int, ...]
    is_whole: bool = False  # whether its logical variables take all their objects, in order

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_grid(self) -> bool:
        """Whether they are all the combinations of the positions."""
        return math.prod(axis.size for axis in self.positions) == self.size

    def flat(self, values: Any) -> np.ndarray:
        return np.broadcast_to(values, self.shape).ravel()

    def where(self, chosen: np.ndarray) -> "Cells":
        """`chosen` is a flat mask."""
        mask = chosen.reshape(self.shape)
        positions = tuple(np.broadcast_to(axis, self.shape)[mask] for axis in self.positions)
        return Cells(self.quantity, positions, (int(np.count_nonzero(chosen)),))

    def at(self, index: int) -> list[int]:
        return [int(np.broadcast_to(axis, self.shape).flat[index]) for axis in self.positions]


def joined(parts: Sequence[Cells]) -> Cells:
    if len(parts) == 1:
        return parts[0]
    columns = zip(*([part.flat(axis) for axis in part.positions] for part in parts), strict=True)
    return Cells(parts[0].quantity, tuple(map(np.concatenate, columns)), (sum(part.size for part in parts),))


def shape_of_all(selection: Selection, extent: Extent, text: str, most: int, remedy: str) -> tuple[int, ...]:
    shape = tuple(map(extent.size, selection.free.values()))
    if math.prod(shape) > most:
        raise InputError(f"{text} has {math.prod(shape):,} instances, over the limit of {most:,}. {remedy}")
    return shape


def all_of(selection: Selection, shape: tuple[int, ...]) -> Cells:
    return Cells(selection.quantity, _with_constants(selection, np.indices(shape, sparse=True)), shape, True)


def cells_of(selection: Selection, columns: Sequence[Positions]) -> Cells:
    """There is a column for each logical variable."""
    shape = np.broadcast_shapes(*(column.shape for column in columns))
    return Cells(selection.quantity, _with_constants(selection, columns), shape)


def _with_constants(selection: Selection, columns: Sequence[Positions]) -> tuple[Positions, ...]:
    free = iter(columns)
    return tuple(next(free) if isinstance(each, str) else np.array(each) for each in selection.arguments)


def listed_cells(selection: Selection, columns: Sequence[Any], extent: Extent, text: str) -> Cells:
    """From a user's columns, which hold positions, or names if they are text."""
    if len(columns) != len(free := selection.free):
        raise InputError(f"{text} needs a column of positions for each of {list(free)}; found {len(columns)}")
    pairs = zip(columns, free.values(), strict=True)
    positions = [_positions(column, domain, extent, text, by_name=False) for column, domain in pairs]
    try:
        return cells_of(selection, positions)
    except ValueError:
        raise InputError(
            f"{text}: the columns differ in shape: {[each.shape for each in positions]}"
        ) from None


def framed_cells(selection: Selection, frame: Any, extent: Extent, text: str) -> Cells:
    """From a frame with a column for each logical variable, of names if its objects have any."""
    columns = [
        _positions(
            column_of(frame, variable, text), domain, extent, text, bool(extent.domains.objects[domain])
        )
        for variable, domain in selection.free.items()
    ]
    return cells_of(selection, columns)


def is_frame(table: Any) -> bool:
    return hasattr(table, "columns")


def column_of(frame: Any, label: str, text: str) -> Any:
    labels = list(getattr(frame, "column_names", frame.columns))
    if labels.count(label) != 1:
        raise InputError(f"{text}: the table needs one column called {label!r}; it has {labels}")
    return frame[label]


def _positions(column: Any, domain: int, extent: Extent, text: str, by_name: bool) -> Positions:
    if is_traced(column):
        raise InputError(f"{text}: positions must be known outside `jit`; plan them once with `evidence`")
    column = np.asarray(column)
    if by_name or column.dtype.kind in "OUT":
        return _by_name(column, domain, extent, text)
    if column.dtype.kind not in "iu" and (column.dtype.kind != "f" or not np.all(column % 1 == 0)):
        raise InputError(f"{text}: positions must be whole numbers; found {column.dtype} values")
    if column.size:
        extent.check(domain, int(column.min()), int(column.max()), text)
    return column.astype(np.int64)


def _by_name(column: np.ndarray, domain: int, extent: Extent, text: str) -> Positions:
    import pandas as pd

    codes, distinct = pd.factorize(column.ravel())
    if (codes < 0).any():
        raise InputError(f"{text}: row {codes.argmin()} has no object for {extent.domains.labels[domain]}")
    objects, names = extent.domains.objects[domain], as_text(distinct)
    if objects is None and pd.api.types.infer_dtype(distinct) in ("integer", "empty"):
        return _positions(column.astype(np.int64), domain, extent, text, False)
    positions = pd.Index(objects.labels if objects else []).get_indexer(pd.Index(names))
    if (positions < 0).any():
        extent.position(domain, names[positions.argmin()], text)
    return positions[codes].reshape(column.shape)


class Distinct:
    """The distinct values among integers that are not negative, numbered in rising order."""

    def __init__(self, *parts: Positions):
        largest, count = max(part.max(initial=0) for part in parts), sum(part.size for part in parts)
        self._table = None
        if largest > 8 * count + 1024:
            ordered = np.sort(np.concatenate([part.ravel() for part in parts]))
            self.values = ordered[np.diff(ordered, prepend=-1) > 0]
            return
        is_present = np.zeros(largest + 1, bool)
        for part in parts:
            is_present[part] = True
        self.values, self._table = np.flatnonzero(is_present), np.full(largest + 2, -1)
        self._table[self.values] = np.arange(len(self.values))

    def __len__(self) -> int:
        return len(self.values)

    def find(self, values: Positions) -> Positions:
        """The number of each, or -1."""
        if self._table is not None:
            return self._table.take(values, mode="clip")
        numbers = np.searchsorted(self.values, values)
        return np.where(self.values.take(numbers, mode="clip") == values, numbers, -1)


class DistinctRows:
    """The same for rows of several columns. `numbers` has the number of each given row."""

    def __init__(self, columns: Sequence[Positions]):
        self._steps: list[tuple[Distinct, Distinct]] = []
        self.numbers, self.count = np.array(0), 1
        for column in columns:
            own = Distinct(column)
            keys = self.numbers * len(own) + own.find(column)
            both = Distinct(keys)
            self._steps.append((own, both))
            self.numbers, self.count = both.find(keys), len(both)

    def find(self, columns: Sequence[Positions]) -> Positions:
        numbers = np.array(0)
        for (own, both), column in zip(self._steps, columns, strict=True):
            found = own.find(column)
            is_known = (numbers >= 0) & (found >= 0)
            numbers = np.where(is_known, both.find(np.where(is_known, numbers * len(own) + found, 0)), -1)
        return numbers
