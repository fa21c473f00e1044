"""Numbers the distinct objects, or tuples of objects, among many. On the host."""

from collections.abc import Sequence

import numpy as np

from ._cells import Positions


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
