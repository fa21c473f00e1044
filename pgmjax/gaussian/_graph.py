"""A network's structure. It lives on the host, and works out each of its plans when that is first needed."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jax.core import eval_context
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, connected_components

from .._errors import InputError, some_of
from .._kept import Kept
from ._elimination.ordering import rounds
from ._elimination.plan import Plan, make_plan
from ._elimination.remaining import Nodes
from ._elimination.steps import Stored, in_steps
from ._names import Name, Names

Tree = TypeVar("Tree")

FEW_EXACT = 32
"""With no more nodes of variance 0, one plan serves whichever of them are observed."""


class Edges(NamedTuple):
    parents: Int[Stored, "*edges"]
    children: Int[Stored, "*edges"]


class Wiring(NamedTuple):
    """What inference needs of a graph, on the device."""

    edges: Edges
    plan: Plan
    held: Bool[Stored, " nodes"] | None  # nodes of variance 0 that may be observed
    rounding: Float[Stored, ""] | None = None  # the relative error to allow in their equations


class Graph:
    """A directed acyclic graph. Equal graphs hash alike, so their networks share compilations."""

    def __init__(self, names: Names, parents: Nodes, children: Nodes):
        if not len(names):
            raise InputError("a network needs at least one node")
        self.names, self.size = names, len(names)
        self.parents, self.children = parents.astype(np.int32), children.astype(np.int32)
        self.kept = Kept()  # plans and derived graphs
        self._check_simple()
        self._check_acyclic()

    def __hash__(self) -> int:
        return hash((self.size, len(self.parents)))

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Graph) and self._content == other._content)

    @cached_property
    def _content(self) -> tuple[bytes, bytes, Sequence[Name]]:
        return self.parents.tobytes(), self.children.tobytes(), self.names.labels

    @cached_property
    def named_edges(self) -> tuple[tuple[Name, Name], ...]:
        return tuple(zip(self.names.at(self.parents), self.names.at(self.children), strict=True))

    @cached_property
    def edges(self) -> Edges:
        return on_device(Edges(self.parents, self.children))

    @cached_property
    def generations(self) -> Int[Stored, "steps size"]:
        """Edges in steps, each after all those into its parent. Padding is one past the last edge."""
        depth, upwards = [0] * self.size, self._adjacency().T.tocsr()
        starts, parents = upwards.indptr.tolist(), upwards.indices.tolist()
        for node in self._topological_order().tolist():
            for parent in parents[starts[node] : starts[node + 1]]:
                if depth[parent] >= depth[node]:
                    depth[node] = depth[parent] + 1
        level = np.array(depth)[self.children] - 1
        return on_device(in_steps(np.bincount(level), [np.argsort(level)], [len(level)], self.size)[0])

    def wiring(self, exact: Nodes, observable: Callable[[], Nodes]) -> Wiring:
        """For evidence on some of the `observable` nodes, when those in `exact` have variance 0."""
        observed = np.intersect1d(exact, observable()) if len(exact) > FEW_EXACT else exact

        def make() -> Wiring:
            upwards = self.mask(exact)[self.children] & self.mask(exact)[self.parents]
            held = self.reached(observed, self.children[upwards], self.parents[upwards])
            waiting = held & self.mask(self.children)
            plan = self.kept(np.flatnonzero(waiting).tobytes(), lambda: self._plan(waiting))
            return Wiring(self.edges, plan, on_device(held) if len(observed) else None)

        return self.kept((exact.tobytes(), observed.tobytes()), make)

    def mask(self, nodes: Nodes) -> Bool[np.ndarray, " nodes"]:
        return np.bincount(nodes, minlength=self.size) > 0

    def reached(self, starts: Nodes, tails: Nodes, heads: Nodes) -> Bool[np.ndarray, " nodes"]:
        """The `starts`, and all that links from `tails` to `heads` lead to from them."""
        source = self.size
        ends = np.append(tails, np.full(len(starts), source)), np.append(heads, starts)
        links = csr_array((np.ones(len(ends[0])), ends), (source + 1, source + 1))
        return self.mask(breadth_first_order(links, source, return_predecessors=False)[1:])

    def _plan(self, held: Bool[np.ndarray, " nodes"]) -> Plan:
        # Of two observations that fix each other, the first carries the density. Let their names decide.
        rank = (
            np.argsort(np.argsort(list(map(str, self.names.labels)))) if held.any() else np.arange(self.size)
        )
        order = rounds(rank, self.parents, self.children, held)
        return on_device(make_plan(self.size, self.parents, self.children, order))

    def _adjacency(self) -> csr_array:
        return csr_array((np.ones(len(self.parents)), (self.parents, self.children)), (self.size, self.size))

    def _topological_order(self) -> Nodes:
        """SciPy numbers strong components as its depth-first search leaves them."""
        return np.argsort(-connected_components(self._adjacency(), connection="strong")[1])

    def _check_simple(self) -> None:
        if (adjacency := self._adjacency()).nnz < len(self.parents):
            parent, child = self.names.at(np.array(adjacency.tocoo().coords)[:, adjacency.data.argmax()])
            raise InputError(f"the edge from {parent!r} to {child!r} appears twice")

    def _check_acyclic(self) -> None:
        components = connected_components(self._adjacency(), connection="strong")[1]
        inside = np.flatnonzero(components[self.parents] == components[self.children])
        if len(inside):
            last, first = self.parents[inside[0]], self.children[inside[0]]
            before, path = breadth_first_order(self._adjacency(), first)[1], [last]
            while path[-1] != first:
                path.append(before[path[-1]])
            cycle = np.roll(path[::-1], -np.argmin(path[::-1]))
            names = [repr(name) for name in self.names.at(np.append(cycle, cycle[0]))]
            route = " -> ".join(names) if len(names) <= 20 else some_of(names, len(path), " -> ")
            raise InputError(f"the edges form a cycle: {route}")


def on_device(tree: Tree) -> Tree:
    """Real arrays even during a trace, so that they can be kept."""
    with eval_context():
        return jax.device_put(tree)
