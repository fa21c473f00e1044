"""The graph that is left while nodes are eliminated, on the host."""

from typing import Any

import numpy as np
from jaxtyping import Int
from scipy.sparse import csr_array, eye_array

from .steps import places_in_runs

Nodes = Int[np.ndarray, " nodes"]
Sets = Any
"""A Boolean `csr_array`: a row for each set. SciPy's annotations lose that type at every operation."""


class Remaining:
    """The graph that is left. Nodes with the same neighbours form one group, and become pivots together."""

    def __init__(self, size: int, parents: Nodes, children: Nodes):
        edges = csr_array((np.ones(len(parents), bool), (parents, children)), (size, size))
        self.members: Sets = eye_array(size, dtype=bool, format="csr")
        self.links: Sets = edges + edges.T + self.members

    @property
    def sizes(self) -> Nodes:
        return np.diff(self.members.indptr)

    @property
    def leaders(self) -> Nodes:
        return self.members.indices[self.members.indptr[:-1]]

    @property
    def reach(self) -> Int[np.ndarray, " groups"]:
        """The nodes in each group and in its neighbours."""
        return self.links @ self.sizes.astype(np.int64)

    def merge(self, labels: np.ndarray) -> None:
        groups = np.unique(labels, return_inverse=True)[1]
        if groups.max() + 1 < len(groups):
            union = csr_array((np.ones(len(groups), bool), (groups, np.arange(len(groups)))))
            self.members, self.links = union @ self.members, union @ self.links @ union.T.tocsr()

    def independent(self, candidates: Nodes) -> Nodes:
        """Groups that do not touch, favouring the earlier candidates."""
        first, second = self.links[candidates][:, candidates].tocoo().coords
        first, second = first[first < second], second[first < second]
        chosen, is_open = np.zeros(len(candidates), bool), np.ones(len(candidates), bool)
        for _ in range(3):
            wins = is_open.copy()
            wins[second] = False
            chosen |= wins
            is_open &= ~wins
            is_open[second[wins[first]]] = False
            undecided = is_open[first] & is_open[second]
            first, second = first[undecided], second[undecided]
        return np.sort(candidates[chosen])

    def eliminate(self, groups: Nodes, most_pivots: int) -> tuple[Sets, Sets]:
        """Takes up to `most_pivots` nodes from each group. Returns them, and their fronts."""
        neighbours, pivots = self.links[groups], self.members[groups]
        fronts = neighbours @ self.members
        pivots.data = places_in_runs(np.diff(pivots.indptr)) < most_pivots
        pivots.eliminate_zeros()
        if (sizes := self.sizes)[groups].max() > most_pivots:
            is_pivot = np.zeros(pivots.shape[1], bool)
            is_pivot[pivots.indices] = True
            self.members.data = ~is_pivot[self.members.indices]
            self.members.eliminate_zeros()
        sizes[groups] -= np.diff(pivots.indptr)
        kept = np.flatnonzero(sizes)
        neighbours = neighbours[:, kept]
        self.members = self.members[kept]
        self.links = self.links[kept][:, kept] + neighbours.T.tocsr() @ neighbours
        return pivots, fronts
