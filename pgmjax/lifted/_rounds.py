"""An order of elimination for the sites of scattered evidence, on the host.

Each round takes sites that do not touch. What remains when rounds no longer pay is the core, a dense matrix.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from scipy.sparse import csr_array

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
    pairs: Int[Stored, "3 pairs"] | None  # two links of a pivot, and the slot that they update
    blank: Bool[Stored, "pivots 0"]  # holds nothing: its shape keeps a size static


class Order:
    """Blocks are stored in slots: each pivot's own, then their links to later sites, and then the core's.

    Attributes:
        position: Of each site in the order.
    """

    def __init__(self, graph: csr_array, depths: Indices, levels: Indices, width: int):
        """A site goes after its neighbours of greater depth, and one of depth 0 last. Low `levels` go first."""
        left, found, is_last = np.arange(len(depths)), [], False
        while not is_last and len(left) * width > SMALL_CORE:
            chosen, is_last, is_dense = _next_round(graph, depths[left], levels[left], width)
            if not chosen.any():
                break
            links = graph[chosen][:, ~chosen]
            found.append((left[chosen], links, left := left[~chosen], is_dense))
            if not is_last:
                graph = _without_diagonal(graph[~chosen][:, ~chosen] + links.T @ links)
        if len(left) * width > LARGEST_CORE:
            raise _too_dense(len(left))
        self.position = np.argsort(np.concatenate([*(pivots for pivots, *_ in found), left]))
        self._sites, self._pivots = len(depths), len(depths) - len(left)
        keys = [
            np.sort(
                self.position[pivots[links.tocoo().row]] * self._sites + self.position[later[links.indices]]
            )
            for pivots, links, later, _ in found
        ]
        self._keys = np.concatenate([np.zeros(0, int), *keys])
        self.rounds, first = [], 0
        for own, (pivots, *_, is_dense) in zip(keys, found, strict=True):
            self.rounds.append(
                self._round(own // self._sites - first, own % self._sites, len(pivots), is_dense)
            )
            first += len(pivots)

    @property
    def slot_count(self) -> int:
        return self._pivots + len(self._keys) + (self._sites - self._pivots) ** 2

    def slots(self, first: Indices, second: Indices) -> Indices:
        """Of the blocks at these positions, where `first` is not the later."""
        core = self._sites - self._pivots
        slots = self.slot_count - core**2 + (first - self._pivots) * core + second - self._pivots
        if (is_pivot := first < self._pivots).any():
            slots = np.where(is_pivot, first, slots)
            links = np.flatnonzero(is_pivot & (first < second))
            slots[links] = self._pivots + np.searchsorted(
                self._keys, first[links] * self._sites + second[links]
            )
        return slots

    def _round(self, pivots: Indices, later: Indices, count: int, is_dense: bool) -> Round:
        pairs = None
        if not is_dense:
            degrees = np.bincount(pivots, minlength=count)
            partners = degrees[pivots] - places_in_runs(degrees)
            first = np.repeat(np.arange(len(pivots)), partners)
            second = first + places_in_runs(partners)
            pairs = np.array([first, second, self.slots(later[first], later[second])], np.int32)
        return Round(pivots.astype(np.int32), later.astype(np.int32), pairs, np.zeros((count, 0), bool))


def _next_round(graph: Any, depths: Indices, levels: Indices, width: int) -> tuple[Mask, bool, bool]:
    """Its sites, whether it is the last, and whether it is one dense product."""
    degrees = np.diff(graph.indptr).astype(np.int64)
    is_ready = (depths > 0) & (depths >= -_least_nearby(graph, -depths))
    turns = np.argsort(np.lexsort((np.random.default_rng(0).random(len(depths)), degrees, levels)))
    chosen = _independent(graph, is_ready, turns)
    core, pairs = (~chosen).sum(), (degrees[chosen] ** 2).sum() / 2
    is_filled = pairs >= DENSE * core**2 / 2 and depths.max() == 1
    if core * width > SMALL_CORE and not is_filled:
        cheap = _independent(graph, is_ready & (degrees <= max(8, 2 * np.median(degrees[chosen]))), turns)
        if cheap.mean() >= WORTH_A_ROUND and (degrees[cheap] ** 2).sum() / 2 * width**2 <= MOST_PAIRS:
            return cheap, False, False
    is_dense = pairs * width**2 > MOST_PAIRS or PRODUCTS_PER_PAIR * pairs > chosen.sum() * float(core) ** 2
    if core * width > LARGEST_CORE or (is_dense and chosen.sum() * core * width**2 > MOST_COUPLINGS):
        raise _too_dense(core)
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


def _too_dense(sites: int) -> InputError:
    return InputError(
        f"the scattered cells are too densely linked for exact inference: some {sites:,} objects depend on "
        "one another, which would need many gigabytes"
    )
