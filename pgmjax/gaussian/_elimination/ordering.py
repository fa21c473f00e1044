"""An order of elimination: rounds of fronts that do not touch, least degree first. Runs on the host.

A front is some pivots with the neighbours that they have left, their separator. Eliminating the pivots joins
those neighbours to one another.

A parent that goes before two of its children makes their noise correlated. Its variance is later recovered
with an error in the square of the ratio of the variances, where any other order has an error in the ratio.
So children go first, unless that makes the fronts much wider or the rounds too many.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool
from scipy.sparse import csr_array

from ..._errors import InputError
from .remaining import Nodes, Remaining, Sets
from .steps import places_in_runs

Mask = Bool[np.ndarray, " nodes"]

MOST_BLOCKS = 250_000_000
"""Fronts are indexed by their pairs of nodes, at 4 bytes each."""
MOST_SLOTS = 20_000_000
"""The factors hold each pivot with each node of its front, and a query needs some 400 bytes for that."""
MOST_LINKS = 10_000_000
"""Fill beyond this many links, or four times the edges, only grows. So it is refused early."""
MOST_VISITS = 200_000_000
"""Bounds the rounds times the nodes, which only a long chain of exact nodes makes large."""
FREE_BLOCKS, BLOCKS_PER_EDGE = 30_000, 12
"""What putting children first may cost."""
FEW_NODES = 1000
"""This many may go one at a time."""
FEW_ROOTS = 16
"""In the other order this many roots, where vague priors mostly are, can still go last."""
WORTH_A_ROUND = 0.05
"""Wider fronts are admitted when a smaller share of the nodes would have the current width."""
NARROW = 8
"""Up to this width, a front has one pivot and is too small for matrix products."""
MOST_PIVOTS = 32


class TooWideError(InputError):
    """A graph whose elimination would not fit in memory."""


class Round(NamedTuple):
    width: int  # no separator is longer, here or in an earlier round
    pivots: Sets  # a row for each front, a column for each node
    fronts: Sets  # pivots and separator


def rounds(rank: Nodes, parents: Nodes, children: Nodes, held: Mask) -> list[Round]:
    """A `held` node comes after all its parents. Ties depend on `rank`, not on the nodes' numbers."""
    node_at = np.argsort(rank)
    graph = rank[parents], rank[children], held[node_at]

    def renumbered(nodes: Sets) -> Sets:
        return csr_array((nodes.data, node_at[nodes.indices], nodes.indptr), nodes.shape)

    found = _children_first(*graph) or _least_fill(*graph)
    return [Round(width, renumbered(pivots), renumbered(fronts)) for width, pivots, fronts in found]


class _Order:
    """What both orders keep track of."""

    def __init__(self, parents: Nodes, children: Nodes, held: Mask):
        self.graph, self.random = Remaining(len(held), parents, children), np.random.default_rng(0)
        self.is_left, self.blocks, self.slots = np.ones(len(held), bool), 0, 0
        self._precedences = parents[held[children]], children[held[children]]

    def waiting(self) -> Mask:
        earlier, later = self._precedences
        return np.bincount(later[self.is_left[earlier]], minlength=len(self.is_left)) > 0

    def width_for(self, ready: Nodes, width: int, single: bool) -> int:
        """The least width from `width` on that makes a good round. `single` fronts have one pivot."""
        while self._fits(ready, width, single).mean() < WORTH_A_ROUND:
            width = _wider(width)
        return width

    def _fits(self, ready: Nodes, width: int, single: bool) -> Mask:
        pivots = np.minimum(self.graph.sizes, 1 if single else _most_pivots(width))
        return (self.graph.reach - pivots)[ready] <= width

    def choose(self, ready: Nodes, width: int, is_parent: Mask, single: bool) -> Nodes:
        """The groups of a round."""
        fits, reach, sizes = (
            self._fits(ready, width, single),
            self.graph.reach[ready],
            self.graph.sizes[ready],
        )
        is_parent = is_parent[self.graph.leaders[ready]]
        # Even one child is better first: a vague prior then meets its evidence without a subtraction.
        if (fits & ~is_parent).sum() >= WORTH_A_ROUND * len(ready):
            fits &= ~is_parent | (width > 1 and not single)
        cost = (reach - sizes + (is_parent + self.random.random(len(ready))) / 2)[fits]
        groups = self.graph.independent(ready[fits][np.argsort(cost)])
        self.blocks += int((self.graph.reach[groups] ** 2).sum()) // 2
        return groups

    def eliminate(self, groups: Nodes, most_pivots: int) -> tuple[Sets, Sets]:
        pivots, fronts = self.graph.eliminate(groups, most_pivots)
        self.is_left[pivots.indices] = False
        self.slots += int(np.diff(pivots.indptr).astype(np.int64) @ np.diff(fronts.indptr))
        return pivots, fronts


def _children_first(parents: Nodes, children: Nodes, held: Mask) -> list[Round] | None:
    """No node goes while it has two children, counting those it inherits. None if that costs too much."""
    order, size, found, widest = _Order(parents, children, held), len(held), [], 1
    most_blocks = FREE_BLOCKS + BLOCKS_PER_EDGE * (size + len(parents))
    parents, children = parents[~held[children]], children[~held[children]]
    while left := order.is_left.sum():
        counts = np.bincount(parents, minlength=size)
        ready = np.flatnonzero(((counts <= 1) & ~order.waiting())[order.graph.leaders])
        if not len(ready) or (left > FEW_NODES and len(ready) < WORTH_A_ROUND * left):
            return None
        width = order.width_for(ready, 1, True)
        groups = order.choose(ready, width, counts > 0, True)
        if order.blocks > most_blocks or len(found) > 2 * FEW_NODES:
            return None
        found.append(Round(widest := max(widest, width), *order.eliminate(groups, 1)))
        parents, children = _inherited(parents, children, found[-1], order.is_left)
    return found


def _inherited(parents: Nodes, children: Nodes, last: Round, is_left: Mask) -> tuple[Nodes, Nodes]:
    """The edges that are left, and one from each neighbour of a pivot to the pivot's child."""
    child_of = np.full(len(is_left), -1)
    child_of[parents] = children
    parents = np.append(parents, last.fronts.indices)
    children = np.append(children, np.repeat(child_of[last.pivots.indices], np.diff(last.fronts.indptr)))
    kept = (children >= 0) & is_left[parents] & is_left[children] & (parents != children)
    edges = csr_array((np.ones(kept.sum(), bool), (parents[kept], children[kept])), (len(is_left),) * 2)
    return edges.tocoo().row, edges.indices


def _least_fill(parents: Nodes, children: Nodes, held: Mask) -> Iterator[Round]:
    order, size, width, visits = _Order(parents, children, held), len(held), 1, 0
    signatures = order.random.integers(2**63, size=size, dtype=np.uint64)
    most_links = max(MOST_LINKS, 4 * (size + len(parents)))
    is_last = np.bincount(children, minlength=size) == 0
    is_last[parents[held[children]]] = False
    is_last &= is_last.sum() <= FEW_ROOTS
    while order.is_left.any():
        waits = order.waiting() | (is_last & (order.is_left & ~is_last).any())
        if _most_pivots(width) > 1:
            order.graph.merge(_likeness(order.graph, signatures, waits))
            order.graph.merge(_siblings(order.graph, signatures, waits, _most_pivots(width)))
        ready = np.flatnonzero(~waits[order.graph.leaders])
        if (wider := order.width_for(ready, width, False)) > width:
            width = wider
            continue  # to merge for that width first
        is_parent = np.bincount(parents[order.is_left[children]], minlength=size) > 0
        groups = order.choose(ready, width, is_parent, False)
        visits += size + 50_000
        is_large = (
            order.blocks > MOST_BLOCKS or order.slots > MOST_SLOTS or order.graph.links.nnz > most_links
        )
        _check_limits(is_large, visits, width, bool(held.any()))
        yield Round(width, *order.eliminate(groups, _most_pivots(width)))


def _likeness(remaining: Remaining, signatures: np.ndarray, waits: Mask) -> np.ndarray:
    """Equal for groups that can go together: those with equal neighbours, or all once the graph is dense."""
    own = signatures[remaining.leaders]
    is_dense = 2 * remaining.reach.min() > remaining.sizes.sum()
    return np.where(waits[remaining.leaders], ~own, 0 if is_dense else remaining.links @ own)


def _siblings(remaining: Remaining, signatures: np.ndarray, waits: Mask, most: int) -> np.ndarray:
    """Equal for up to `most` lone nodes with the same neighbours but not each other, as in a regression."""
    own = signatures[remaining.leaders]
    labels = np.where(waits[remaining.leaders] | (remaining.sizes > 1), ~own, remaining.links @ own - own)
    labels[np.argsort(labels)] += (places_in_runs(np.unique(labels, return_counts=True)[1]) // most).astype(
        np.uint64
    )
    return labels


def _most_pivots(width: int) -> int:
    return 1 if width <= NARROW else min(width // 2, MOST_PIVOTS)


def _wider(width: int) -> int:
    """Each width is compiled on its own, so there are few: 1, 2, 4, 8, 16, 32, 48, 72 and so on."""
    return 2 * width if width < 32 else width * 3 // 2


def _check_limits(is_too_large: bool, visits: int, width: int, has_held: bool) -> None:
    remedy = (
        ". A node of variance 0 that may be observed, and each such node above it, must be eliminated "
        "after its parents. Fold their noisy parents into them as variance"
    )
    if is_too_large:
        raise TooWideError(
            f"the network is too densely connected for exact inference: eliminating it joins some {width:,} "
            f"nodes at a time, and would need many gigabytes{remedy * has_held}. "
            "A GaussianNetwork's `belief_propagation` and `gibbs` need no elimination"
        )
    if has_held and visits > MOST_VISITS:
        raise TooWideError(f"the network has too long a chain of nodes of variance 0{remedy}")
