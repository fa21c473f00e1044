"""The elimination of wide fronts, laid out on the host as batches of dense matrices of a few shapes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from scipy.sparse import vstack

from .ordering import Round
from .remaining import Sets
from .slots import Indices, Slots
from .steps import Stored, packed, places_in_runs

FREE_BLOCKS = 1_000_000
"""Padding by this many blocks takes less time, over a few calls, than compiling one more stage."""
MOST_PADDING = 1.5
SWEEPS_PER_BLOCK = 8
"""Updating a block in the pivots' panel is this many times cheaper than moving one."""
STEP_BLOCKS = 1000
"""A step costs as much as this many blocks."""


class Stage(NamedTuple):
    """Fronts padded to one shape, for one loop."""

    pivots: Int[Stored, "steps fronts depth"]
    separators: Int[Stored, "steps fronts width"]
    pairs: Int[Stored, "steps fronts pairs"]  # the slots of the separator's upper triangle
    first_slot: Int[Stored, " steps"]


class Layout:
    """A stage, from the positions that it gives its pivots until all nodes have theirs."""

    def __init__(self, rounds: Sequence[Round], start: int, position: Indices):
        pivots: Sets = vstack([each.pivots for each in rounds], format="csr")
        self._rest: Sets = vstack([each.fronts for each in rounds], format="csr") > pivots
        _, depth, self._width = _shape(rounds)
        counts = np.array([each.pivots.shape[0] for each in rounds])
        steps, size, self._places = packed(counts, STEP_BLOCKS / _blocks(depth, self._width))
        depths, self.stop = np.diff(pivots.indptr), start + steps * size * depth
        position[pivots.indices] = start + np.repeat(self._places * depth, depths) + places_in_runs(depths)
        self._own = np.arange(start, self.stop).reshape(steps, size, depth)

    def keys(self, position: Indices, positions: int) -> Indices:
        """The last of the `positions` is empty."""
        (steps, size, _), widths = self._own.shape, np.diff(self._rest.indptr)
        table = np.full((steps * size, self._width), positions - 1)
        table[np.repeat(self._places, widths), places_in_runs(widths)] = position[self._rest.indices]
        self._later = np.sort(table).reshape(steps, size, self._width)
        return (self._own[..., None] * positions + np.dstack([self._own, self._later])[:, :, None]).ravel()

    def stage(self, slots: Slots) -> Stage:
        first, second = np.triu_indices(self._width)
        pairs = np.stack([slots.of(later[:, first], later[:, second]) for later in self._later])
        start = self._own[:, 0, 0]
        return Stage(slots.node_at[self._own], slots.node_at[self._later], pairs, slots.of(start, start))


def grouped(rounds: Sequence[Round]) -> list[list[Round]]:
    """The rounds of each stage."""

    def cost(count: int, depth: int, width: int) -> float:
        return count * (_blocks(depth, width) + depth**2 * (depth + width) / SWEEPS_PER_BLOCK)

    stages: list[list[Round]] = []
    shape, needed = (0, 0, 0), 0.0
    for each in rounds:
        own = _shape([each])
        shape, needed = (shape[0] + own[0], max(shape[1], own[1]), max(shape[2], own[2])), needed + cost(*own)
        if not stages or cost(*shape) > MOST_PADDING * needed + FREE_BLOCKS:
            stages.append([])
            shape, needed = own, cost(*own)
        stages[-1].append(each)
    return stages


def _blocks(depth: int, width: int) -> int:
    return depth * (depth + width) + width * (width + 1) // 2


def _shape(rounds: Sequence[Round]) -> tuple[int, int, int]:
    """The number of fronts, their most pivots, and their longest separator."""
    pivots = np.concatenate([np.diff(each.pivots.indptr) for each in rounds])
    nodes = np.concatenate([np.diff(each.fronts.indptr) for each in rounds])
    return len(pivots), int(pivots.max()), max(int((nodes - pivots).max()), 1)
