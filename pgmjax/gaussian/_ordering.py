"""An order of elimination: rounds of fronts that do not touch, least degree first. Runs on the host.

A front is some pivots with the neighbours that they have left, their separator. Eliminating the pivots joins
those neighbours to one another.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from scipy.sparse import csr_array, eye_array

from .._errors import InputError
from ._steps import places_in_runs

Nodes = Int[np.ndarray, " nodes"]

MOST_BLOCKS = 250_000_000
"""Fronts are indexed by their pairs of nodes, at 4 bytes each."""
MOST_LINKS = 30_000_000
"""Fill beyond this many links, or four times the edges, only grows. So it is refused early."""
MOST_VISITS = 200_000_000
"""Bounds the rounds times the nodes, which only a long chain of exact nodes makes large."""
WORTH_A_ROUND = 0.05
"""Wider fronts are admitted when a smaller share of the nodes would have the current width."""
NARROW = 8
"""Up to this width, a front has one pivot and is too small for matrix products."""
MOST_PIVOTS = 64


class TooWideError(InputError):
    """A graph whose elimination would not fit in memory."""


class Round(NamedTuple):
    width: int  # no separator is longer
    pivots: csr_array  # a row for each front, a column for each node
    fronts: csr_array  # pivots and separator


class _Remaining:
    """The graph that is left. Nodes with the same neighbours form one group, and become pivots together."""

    def __init__(self, size: int, parents: Nodes, children: Nodes):
        edges = csr_array((np.ones(len(parents), bool), (parents, children)), (size, size))
        self.members = eye_array(size, dtype=bool, format="csr")
        self.links = edges + edges.T + self.members

    @property
    def sizes(self) -> Nodes:
        return np.diff(self.members.indptr)

    @property
    def leaders(self) -> Nodes:
        return self.members.indices[self.members.indptr[:-1]]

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

    def eliminate(self, groups: Nodes, most_pivots: int) -> tuple[csr_array, csr_array]:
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


def rounds(rank: Nodes, parents: Nodes, children: Nodes, held: Bool[np.ndarray, " size"]) -> Iterator[Round]:
    """A `held` node comes after all its parents. Ties depend on the nodes' `rank`, and not on their numbers."""
    size, node_at = len(rank), np.argsort(rank)
    parents, children, held = rank[parents], rank[children], held[node_at]
    random, remaining = np.random.default_rng(0), _Remaining(size, parents, children)
    signatures = random.integers(2**63, size=size, dtype=np.uint64)
    most_links = max(MOST_LINKS, 4 * (size + len(parents)))
    is_left, width, blocks, visits = np.ones(size, bool), 1, 0, 0
    while is_left.any():
        waits, has_children = np.zeros((2, size), bool)
        live = is_left[parents] & is_left[children]
        parents, children = parents[live], children[live]
        waits[children[held[children]]], has_children[parents] = True, True
        if _most_pivots(width) > 1:
            remaining.merge(_likeness(remaining, signatures, waits))
        ready = np.flatnonzero(~waits[remaining.leaders])
        reach, sizes = (remaining.links @ remaining.sizes.astype(np.int64))[ready], remaining.sizes[ready]
        while (fits := reach - np.minimum(sizes, _most_pivots(width)) <= width).mean() < WORTH_A_ROUND:
            width = _wider(width)
        # Children go first where that costs nothing: a vague prior then meets its evidence, not a subtraction.
        is_parent = has_children[remaining.leaders[ready]]
        if width == 1 and (fits & ~is_parent).mean() >= WORTH_A_ROUND:
            fits &= ~is_parent
        cost = (reach - sizes + (is_parent + random.random(len(ready))) / 2)[fits]
        groups = remaining.independent(ready[fits][np.argsort(cost)])
        blocks, visits = blocks + len(groups) * width * (width + 1) // 2, visits + size + 50_000
        _check_limits(blocks > MOST_BLOCKS or remaining.links.nnz > most_links, visits, width, held.any())
        pivots, fronts = remaining.eliminate(groups, _most_pivots(width))
        is_left[pivots.indices] = False
        yield Round(
            width, *(csr_array((x.data, node_at[x.indices], x.indptr), x.shape) for x in (pivots, fronts))
        )


def _likeness(remaining: _Remaining, signatures: np.ndarray, waits: Bool[np.ndarray, " size"]) -> np.ndarray:
    """Equal for groups that can go together: those with equal neighbours, or all once the graph is dense."""
    own = signatures[remaining.leaders]
    is_dense = 2 * (remaining.links @ remaining.sizes.astype(np.int64)).min() > remaining.members.nnz
    return np.where(waits[remaining.leaders], ~own, 0 if is_dense else remaining.links @ own)


def _most_pivots(width: int) -> int:
    return 1 if width <= NARROW else min(width // 2, MOST_PIVOTS)


def _wider(width: int) -> int:
    """Each width is compiled on its own, so there are few: 1, 2, 4, 8, 16, 32, 48, 72 and so on."""
    return 2 * width if width < 32 else width * 3 // 2


def _check_limits(is_too_large: bool, visits: int, width: int, has_held: bool) -> None:
    remedy = (
        ". An observed node of variance 0 can only be eliminated after its parents: "
        "name the observed columns, or give such nodes some variance"
    )
    if is_too_large:
        raise TooWideError(
            f"the network is too densely connected for exact inference: eliminating it joins some {width:,} "
            f"nodes at a time, and would need many gigabytes{remedy * bool(has_held)}"
        )
    if has_held and visits > MOST_VISITS:
        raise TooWideError(f"the network has too long a chain of nodes of variance 0{remedy}")
