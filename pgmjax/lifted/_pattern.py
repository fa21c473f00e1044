"""Which cells are observed. It lives on the host, and keeps the plans that are made for it."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._errors import InputError
from .._kept import Kept
from ._cells import Cells, Positions, joined
from ._distinct import DistinctRows
from ._domains import Extent
from ._structure import Quantity, Structure


class Source(NamedTuple):
    """One entry of the evidence. Its values follow those of the entries before it."""

    text: str
    cells: Cells
    seen: np.ndarray | None  # a flat mask, unless all of them are


class Pattern:
    """Two values for one cell are refused.

    Attributes:
        observed: The cells of each quantity that has any.
        places: Where each of those has its value, among all that were given.
        varies: Whether the rows of a batch have gaps in different cells.
    """

    def __init__(self, sources: Sequence[Source], varies: bool, structure: Structure, extent: Extent):
        self.sources, self.varies, self.plans = sources, varies, Kept()
        parts: dict[Quantity, list[tuple[Cells, Positions]]] = {}
        self.given = 0
        for _, cells, seen in sources:
            places = np.arange(cells.size) if seen is None else np.flatnonzero(seen)
            if len(places):
                own = cells if seen is None else cells.where(seen)
                parts.setdefault(cells.quantity, []).append((own, self.given + places))
            self.given += cells.size
        self.observed = [joined([cells for cells, _ in each]) for each in parts.values()]
        self.places = [np.concatenate([places for _, places in each]) for each in parts.values()]
        self._structure, self._domains = structure, extent.domains
        for cells in self.observed:
            self._check_distinct(cells)

    @property
    def count(self) -> int:
        return sum(map(len, self.places))

    def reordering(self, places: Sequence[Positions]) -> Positions | None:
        """These places in one array, or None if that would pick all the given values in order."""
        order = np.concatenate([np.zeros(0, np.int32), *places], dtype=np.int32)
        return None if len(order) == self.given and (order[1:] > order[:-1]).all() else order

    def describe(self, place: int) -> str:
        """The cell of a given value."""
        sizes = np.array([source.cells.size for source in self.sources])
        source = int(np.searchsorted(sizes.cumsum(), place, side="right"))
        return self._written(self.sources[source].cells, place - sizes[:source].sum())

    def check_fits(self, structure: Structure, extent: Extent) -> None:
        """For a model other than the one that it was planned with."""
        if extent.domains is not self._domains and not extent.domains.has_objects_of(self._domains):
            raise InputError(
                "the evidence was planned for other domains; pass its tables to `evidence` again"
            )
        for quantity, domains, highest in self._needs:
            atom = Quantity(quantity.name)
            if structure.atoms.get(atom) != self._structure.atoms[atom]:
                raise InputError(
                    f"the evidence was planned for another model: this one has no such {atom.name}"
                )
            for domain, position in zip(domains, highest, strict=True):
                extent.check(domain, 0, position, f"the evidence on {atom.name}")

    @cached_property
    def _needs(self) -> list[tuple[Quantity, tuple[int, ...], list[int]]]:
        return [
            (quantity, self._structure.domains_of(quantity), [int(axis.max()) for axis in positions])
            for quantity, positions, *_ in self.observed
        ]

    def _check_distinct(self, cells: Cells) -> None:
        if cells.is_whole or (
            cells.is_grid and all((np.diff(axis.ravel()) > 0).all() for axis in cells.positions)
        ):
            return
        rows = DistinctRows(cells.positions)
        if rows.count < cells.size:
            numbers = cells.flat(rows.numbers)
            twice = self._written(cells, int((numbers == np.bincount(numbers).argmax()).argmax()))
            raise InputError(
                f"the evidence has two values for {twice}. Repeats need a logical variable of their own"
            )

    def _written(self, cells: Cells, index: int) -> str:
        return self._structure.written(cells.quantity, cells.at(index), self._domains)
