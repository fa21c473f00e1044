"""An order of elimination for the sites of scattered evidence, on the host.

Each round takes sites that do not touch. What remains when rounds no longer pay is the core, a dense matrix.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from scipy.sparse import csr_array, vstack

from .._errors import InputError
from ..gaussian._elimination.steps import Stored, places_in_runs

Indices = Int[np.ndarray, "*shape"]
Mask = Bool[np.ndarray, " sites"]

SMALL_CORE, LARGEST_CORE = 400, 12_000
"""In unknowns. Below the first, a round costs more to compile than it saves."""
MOST_PAIRS, MOST_COUPLINGS = 60_000_000, 400_000_000
"""Bounds on a round's numbers in memory, by pairs of links or as a dense matrix."""
PRODUCTS_PER_PAIR = 200
"""A dense product is this much quicker for each term than a gather and a scatter."""
WORTH_A_ROUND, DENSE = 0.05, 0.05


class Round(NamedTuple):
    """Its links, and its pivots, follow those of the round before."""

    pivots: Int[Stored, " links"]  # counted from its first
    later: Int[Stored, " links"]
    pairs: Int[Stored, "3 pairs"] | None  # two links of a pivot, and the first entry that they update
    blank: Bool[Stored, "pivots 0"]  # holds nothing: its shape keeps a size static


class Schedule(NamedTuple):
    """A precision holds each pivot's own block, their links' blocks, and then the core as one matrix."""

    rounds: tuple[Round, ...]
    core: Int[Stored, " core"]  # its effects, which leave out the padding
    starts: Int[Stored, " core_sites"]  # where each site's begin among those

    @property
    def pivot_count(self) -> int:
        return sum(len(each.blank) for each in self.rounds)

    @property
    def core_start(self) -> int:
        """In blocks."""
        return self.pivot_count + sum(len(each.later) for each in self.rounds)

    def entry_count(self, width: int) -> int:
        """With room for the last blocks' padding, whose last entry is never read."""
        return self.core_start * width**2 + (len(self.core) + width) ** 2


class Order:
    """A site goes after its neighbours of greater depth, and the one of depth 0 last. Low levels go first.

    Attributes:
        position: Of each site in the order.
    """

    def __init__(self, graph: Any, depths: Indices, levels: Indices, widths: Indices):
        left, found, is_last, self._width = np.arange(len(depths)), [], False, int(widths.max())
        while not is_last and widths[left].sum() > SMALL_CORE and len(left) > 1:
            chosen, is_last, is_dense = _next_round(
                graph, depths[left], levels[left], widths[left], self._width
            )
            links = graph[chosen][:, ~chosen]
            found.append((left[chosen], links, left := left[~chosen], is_dense))
            if not is_last:
                graph = _without_diagonal(graph[~chosen][:, ~chosen] + links.T @ links)
        if (len(depths) + sum(links.nnz for _, links, *_ in found)) * self._width**2 > MOST_COUPLINGS:
            raise InputError(
                f"the scattered evidence is too large for exact inference: {len(depths):,} objects or cells "
                f"with up to {self._width} atoms each would need many gigabytes"
            )
        self.position = np.argsort(np.concatenate([*(pivots for pivots, *_ in found), left]))
        self._sites, self._pivots = len(depths), len(depths) - len(left)
        self._starts, self._size = np.cumsum(widths[left]) - widths[left], int(widths[left].sum())
        rows = [
            csr_array(
                (links.data, self.position[later][links.indices], links.indptr), (len(pivots), self._sites)
            )
            for pivots, links, later, _ in found
        ]
        self._links: Any = vstack([csr_array((0, self._sites), dtype=bool), *rows], format="csr")
        self._links.sort_indices()
        self._links.data = np.arange(self._links.nnz)
        ends = np.cumsum([0, *(len(pivots) for pivots, *_ in found)])
        rounds = map(self._round, ends, ends[1:], (is_dense for *_, is_dense in found))
        core = np.flatnonzero(np.arange(self._width) < widths[left, None]) + self._pivots * self._width
        self.schedule = Schedule(tuple(rounds), core.astype(np.int32), self._starts.astype(np.int32))

    def entries(
        self, first: Indices, second: Indices, row: Indices | int = 0, column: Indices | int = 0
    ) -> Indices:
        """In the blocks of the sites at these positions, where `first` is not the later."""
        width, is_pivot, entries = self._width, first < self._pivots, np.zeros(0, int)
        if not is_pivot.all():
            down, across = (self._starts.take(each - self._pivots, mode="clip") for each in (first, second))
            entries = (
                (self._pivots + self._links.nnz) * width**2 + (down + row) * self._size + across + column
            )
        if not is_pivot.any():
            return entries
        blocks, links = first.astype(np.int64), np.flatnonzero(is_pivot & (first < second))
        if len(links):
            blocks[links] = self._pivots + self._links[first[links], second[links]]
        own = (blocks * width + row) * width + column
        return own if is_pivot.all() else np.where(is_pivot, own, entries)

    def _round(self, start: int, stop: int, is_dense: bool) -> Round:
        bounds, pairs = self._links.indptr[start : stop + 1], None
        degrees, later = np.diff(bounds), self._links.indices[bounds[0] : bounds[-1]].astype(np.int32)
        pivots = np.repeat(np.arange(stop - start, dtype=np.int32), degrees)
        if not is_dense:
            partners = degrees[pivots] - places_in_runs(degrees)
            first = np.repeat(np.arange(len(pivots)), partners)
            second = first + places_in_runs(partners)
            pairs = np.array([first, second, self.entries(later[first], later[second])], np.int32)
        return Round(pivots, later, pairs, np.zeros((stop - start, 0), bool))


def _next_round(
    graph: Any, depths: Indices, levels: Indices, widths: Indices, width: int
) -> tuple[Mask, bool, bool]:
    """Its sites, whether it is the last, and whether it is one dense product."""
    degrees = np.diff(graph.indptr).astype(np.int64)
    is_ready = (depths > 0) & (depths >= -_least_nearby(graph, -depths))
    turns = np.argsort(np.lexsort((np.random.default_rng(0).random(len(depths)), degrees, levels)))
    chosen = _independent(graph, is_ready, turns)
    core, pairs = int(widths[~chosen].sum()), (degrees[chosen] ** 2).sum() / 2
    is_filled = pairs >= DENSE * (~chosen).sum() ** 2 / 2 and depths.max() == 1
    if core > SMALL_CORE and not is_filled:
        cheap = _independent(graph, is_ready & (degrees <= max(8, 2 * np.median(degrees[chosen]))), turns)
        is_worthwhile = cheap.mean() >= (WORTH_A_ROUND if core > 4 * SMALL_CORE else 0.5)
        if is_worthwhile and (degrees[cheap] ** 2).sum() / 2 * width**2 <= MOST_PAIRS:
            return cheap, False, False
    couplings, terms = int(chosen.sum()) * width * core, pairs * width**2
    is_dense = terms > MOST_PAIRS or PRODUCTS_PER_PAIR * terms > couplings * core
    if core > LARGEST_CORE or (is_dense and couplings > MOST_COUPLINGS):
        raise InputError(
            f"the scattered cells are too densely linked for exact inference: some {(~chosen).sum():,} "
            "objects depend on one another, which would need many gigabytes"
        )
    return chosen, True, is_dense


def _independent(graph: Any, is_open: Mask, turns: Indices) -> Mask:
    """A few passes of Luby's algorithm."""
    chosen = np.zeros_like(is_open)
    for _ in range(4):
        if not is_open.any():
            break
        chosen |= is_open & (turns < _least_nearby(graph, np.where(is_open, turns, len(turns))))
        is_open = is_open & ~chosen & ~(graph @ chosen)
    return chosen


def _least_nearby(graph: Any, values: Indices) -> Indices:
    """Every site has a neighbour, since all touch the one of depth 0."""
    return np.minimum.reduceat(values[graph.indices], graph.indptr[:-1])


def linked(touches: csr_array) -> csr_array:
    """The sites that share a cell, from the sites of each cell."""
    return _without_diagonal(touches.T.tocsr() @ touches)


def _without_diagonal(graph: Any) -> csr_array:
    graph = graph.tocsr()
    graph.data = graph.indices != np.repeat(np.arange(graph.shape[0]), np.diff(graph.indptr))
    graph.eliminate_zeros()
    return graph
