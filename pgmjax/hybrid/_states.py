"""A discrete node's states, and the numbers that stand for them in arrays."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from jaxtyping import Array, Float

from .._errors import InputError
from ..gaussian._names import Name, Names


class States:
    """A state that reads as a number or a Boolean is that number, so that no column can mean two things.

    The others are *words*. They count up from 0, or from above the largest of those numbers.
    """

    def __init__(self, node: Name, labels: Sequence[Name]):
        labels = [label.item() if isinstance(label, np.generic) else label for label in labels]
        if not labels or not all(isinstance(x, str | int | float) and not _is_gap(x) for x in labels):
            raise InputError(
                f"the states of {node!r} must be text, numbers or Booleans, and not empty or NaN; "
                f"found {labels}"
            )
        self.node, self.names = node, Names(tuple(labels))
        self.numbers = np.array(list(map(_as_number, labels)))
        is_word = np.isnan(self.numbers)
        self.has_words, self._literal = bool(is_word.any()), self.numbers[~is_word]
        self.numbers[is_word] = math.floor(self._literal.max(initial=-1)) + 1 + np.arange(is_word.sum())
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
        """States as their numbers, which a JAX array holds already."""
        if isinstance(column, Array):
            return column
        if hasattr(column, "factorize"):  # pandas does this without a Python loop
            places, distinct = column.factorize()
            return np.array([*map(self.number, distinct), np.nan])[places]
        cells = np.ma.asarray(column, None if hasattr(column, "dtype") else object)
        if cells.dtype.kind not in "biuf":
            return np.reshape(list(map(cache(self.number), cells.ravel().tolist())), cells.shape)
        distinct, places = np.unique(np.ma.filled(cells.astype(float), np.nan), return_inverse=True)
        return np.array(list(map(self.number, distinct.tolist())))[places]

    def number(self, cell: Any) -> float:
        """NaN for a gap. A number never stands for a word here, as 1 might mean the first or the second."""
        if _is_gap(cell):
            return math.nan
        if cell not in self.names and not math.isnan(number := _as_number(cell)):
            rounded = self._literal.astype(np.float32).astype(float)
            if len(found := self._literal[(self._literal == number) | (rounded == number)]):
                return found[0]
            hint = (
                ". Numbers stand for words only in an array; `table` turns one into a frame" * self.has_words
            )
            states = self.names.describe(np.arange(len(self)))
            raise InputError(f"{cell!r} is none of the states of {self.node!r}, which are {states}{hint}")
        return self.numbers[self.position(cell)]


def _is_gap(cell: Any) -> bool:
    return cell is None or type(cell).__name__ == "NAType" or cell == "" or cell != cell


def _as_number(label: Any) -> float:
    if (word := str(label).lower()) in ("false", "true"):
        return float(word == "true")
    try:
        number = float(label)
    except (TypeError, ValueError):
        return math.nan
    return number if abs(number) < 1e38 else math.nan
