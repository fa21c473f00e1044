"""Instances of atoms as columns of positions, on the host."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from .._errors import InputError
from ._domains import Extent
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
