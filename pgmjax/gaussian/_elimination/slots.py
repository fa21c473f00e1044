"""Where the 2 x 2 blocks of the eliminated matrix are stored.

Each node owns a row of slots, one for each node of its front, and rows follow the order of elimination. A
slot has four entries: x with x, x with m, m with x, m with m. One empty slot comes last, for padding to point
at. Then come two magnitudes for each node.

A vector has all the x and then all the m, by node. One empty node comes last in each half, too.
"""

import numpy as np
from jaxtyping import Int

Indices = Int[np.ndarray, "*shape"]


class Slots:
    def __init__(self, keys: Int[np.ndarray, " slots"], position: Int[np.ndarray, " nodes"], positions: int):
        """A slot's key is the position of its row, times `positions`, plus that of its column."""
        self.keys, self.position, self.stride = keys, position, np.int64(positions)
        self.half = len(position) + 1
        self.node_at = np.full(positions, len(position), np.int32)
        self.node_at[position] = np.arange(len(position))
        self.empty_entry, self.first_magnitude = 4 * len(keys), 4 * len(keys) + 4
        self.diagonal = self.of(position, position)

    def of(self, earlier: Indices, later: Indices) -> Indices:
        """The slot of two positions. For padding it is any slot, to which only 0 is added."""
        return np.searchsorted(self.keys[:-1], earlier * self.stride + later).astype(np.int32)
