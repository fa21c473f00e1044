"""A discrete node's states, and the numbers that stand for them in arrays."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from jaxtyping import Array, Float

from .._errors import InputError
from .._xla import is_traced
from ..gaussian._names import Name, Names


class States:
    """A state that reads as a number is that number, so that no column of numbers can mean two things.

    The others count up from 0, or from above the largest of those.
    """

    def __init__(self, node: Name, labels: Sequence[Name]):
        if not len(labels):
            raise InputError(f"{node!r} needs at least one state")
        self.node, self.names = node, Names(tuple(labels))
        self.numbers = np.array(list(map(_as_number, labels)))
        is_word = np.isnan(self.numbers)
        first = math.floor(self.numbers[~is_word].max(initial=-1)) + 1
        self.numbers[is_word] = first + np.arange(is_word.sum())
        if len(np.unique(self.numbers.astype(np.float32))) < len(labels):
            raise InputError(
                f"two states of {node!r} read as the same 32-bit number; give them words as names"
            )

    def __len__(self) -> int:
        return len(self.names)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, States) and (self.node, self.labels) == (other.node, other.labels)

    def __hash__(self) -> int:
        return hash(self.node)

    @property
    def labels(self) -> tuple[Name, ...]:
        return self.names.as_tuple

    def position(self, label: Name) -> int:
        return self.names.named(label, f"state of {self.node!r}:")

    def encode(self, column: Any) -> Float[Array | np.ndarray, "*batch"]:
        """States or their numbers, as numbers. None, NaN and empty text become NaN."""
        if is_traced(column):
            return column
        if hasattr(column, "factorize"):  # pandas does this without a Python loop
            places, distinct = column.factorize()
            return np.array([*map(self._number, distinct), np.nan])[places]
        cells = np.asarray(column, None if hasattr(column, "dtype") else object)
        if cells.dtype.kind in "biuf":
            return cells
        return np.reshape(list(map(cache(self._number), cells.ravel().tolist())), cells.shape)

    def _number(self, cell: Any) -> float:
        if cell not in self.names:
            if cell is None or type(cell).__name__ == "NAType" or cell == "" or cell != cell:
                return math.nan
            if not isinstance(cell, str) and not math.isnan(number := _as_number(cell)):
                return number
        return self.numbers[self.position(cell)]


def _as_number(label: Any) -> float:
    try:
        return float(label) if abs(float(label)) < 1e38 else math.nan
    except (TypeError, ValueError):
        return math.nan
