"""A hybrid network's graph, and where each node's numbers lie in its flat tables.

A *case* of a node is a joint state of its discrete parents. Cases are numbered with the first parent fastest.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice, product
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from .._errors import InputError
from .._schedule import Stored, runs
from ..gaussian._graph import Edges, Graph, on_device
from ..gaussian._names import Name, Names
from ._states import States

MOST_ENTRIES = 2**24
"""In one node's table."""


class Lookup(NamedTuple):
    """The structure on the device. Discrete and continuous nodes are each numbered among their own kind."""

    discrete: Int[Stored, " discrete"]  # their places among all nodes
    continuous: Int[Stored, " continuous"]
    place: Int[Stored, " nodes"]  # in the discrete nodes followed by the continuous ones
    sizes: Int[Stored, " discrete"]
    first_state: Int[Stored, " discrete"]
    state_node: Int[Stored, " states"]
    state_number: Float[Stored, " states"]
    switches: Edges  # from each discrete parent, to the child's `place`
    strides: Int[Stored, " switches"]
    first_probability: Int[Stored, " discrete"]
    probability_case: Int[Stored, " probabilities"]
    first_case: Int[Stored, " continuous"]
    first_coefficient: Int[Stored, " edges"]
    edges: Edges  # between continuous nodes
    owners: tuple[Int[Stored, " _"], ...]  # the node of each entry, table by table


class Structure:
    """Equal structures hash alike, so their networks share compilations."""

    def __init__(self, whole: Graph, states: dict[int, States]):
        """The edges into each node are together, in the order of the nodes."""
        self.whole, self.names, self.states = whole, whole.names, [states[node] for node in sorted(states)]
        is_discrete = whole.mask(np.array(list(states), int))
        self.discrete, self.continuous = np.flatnonzero(is_discrete), np.flatnonzero(~is_discrete)
        self.place = np.argsort(np.append(self.discrete, self.continuous))
        self._check_kinds(is_discrete)
        self.sizes = np.array(list(map(len, self.states)))
        parents, children, count = self.place[whole.parents], self.place[whole.children], len(states)
        is_switch = parents < count
        self.switches = Edges(parents[is_switch], children[is_switch])
        self.graph = Graph(
            Names(self.names.at(self.continuous)), parents[~is_switch] - count, children[~is_switch] - count
        )
        self.selectors: list[list[int]] = [[] for _ in range(whole.size)]  # the discrete parents, by `place`
        for parent, child in zip(*(ends.tolist() for ends in self.switches), strict=True):
            self.selectors[child].append(parent)
        self.discrete_cases, self.continuous_cases = np.split(self._case_counts(), [count])

    def __hash__(self) -> int:
        return hash(self.whole)

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Structure) and self.whole == other.whole and self.states == other.states
        )

    def cases(self, node: int) -> Iterator[tuple[Name, ...]]:
        """In order, as the states of the node's discrete parents."""
        labels = [self.states[parent].labels for parent in self.selectors[self.place[node]]]
        return (case[::-1] for case in product(*labels[::-1]))

    def selector_names(self, node: int) -> list[Name]:
        return [self.states[parent].node for parent in self.selectors[self.place[node]]]

    def describe_case(self, node: int, case: Sequence[Name]) -> str:
        given = ", ".join(
            f"{name} = {state!r}" for name, state in zip(self.selector_names(node), case, strict=True)
        )
        return f"{self.names.describe([node])}{' given ' * bool(given)}{given}"

    def describe_entry(self, entry: int) -> str:
        """The node and case of an intercept or a variance."""
        node = int(self.host.owners[0][entry])
        case = entry - self.host.first_case[self.place[node] - len(self.states)]
        return self.describe_case(node, next(islice(self.cases(node), case, None)))

    @cached_property
    def host(self) -> Lookup:
        sizes, cases, count = self.sizes, self.continuous_cases, len(self.sizes)
        strides = [
            math.prod(sizes[own[:place]].tolist())
            for own in (self.selectors[place] for place in self.place)
            for place in range(len(own))
        ]
        of_edges, of_discrete = cases[self.graph.children], self.discrete_cases * sizes
        case_sizes = np.repeat(sizes, self.discrete_cases)
        case_node = np.repeat(self.continuous, cases)
        edge_node = np.repeat(self.continuous[self.graph.children], of_edges)
        return Lookup(
            self.discrete,
            self.continuous,
            self.place,
            sizes,
            first_state=_firsts(sizes),
            state_node=np.repeat(np.arange(count), sizes),
            state_number=np.concatenate([states.numbers for states in self.states]),
            switches=self.switches,
            strides=np.array(strides, int),
            first_probability=_firsts(of_discrete),
            probability_case=np.repeat(np.arange(len(case_sizes)), case_sizes),
            first_case=_firsts(cases),
            first_coefficient=_firsts(of_edges),
            edges=Edges(self.graph.parents, self.graph.children),
            owners=(case_node, edge_node, case_node, np.repeat(self.discrete, of_discrete)),
        )

    @property
    def lookup(self) -> Lookup:
        def make() -> Lookup:
            return on_device(jax.tree.map(lambda x: x if x.dtype == float else x.astype(np.int32), self.host))

        return self.whole.kept(("lookup", jax.enable_x64.value), make)

    @cached_property
    def discrete_generations(self) -> Int[Stored, "steps size"]:
        """The switches between discrete nodes, each after all those into its parent."""
        inner = np.flatnonzero(self.switches.children < len(self.sizes))
        graph = Graph(Names(range(len(self.sizes))), *(ends[inner] for ends in self.switches))
        return on_device(
            np.append(inner, len(self.switches.parents)).astype(np.int32)[np.asarray(graph.generations)]
        )

    @cached_property
    def coefficient_cases(self) -> Int[np.ndarray, " coefficients"]:
        """The intercept that each coefficient goes with."""
        return runs(self.host.first_case[self.graph.children], self.continuous_cases[self.graph.children])

    def _check_kinds(self, is_discrete: np.ndarray) -> None:
        if not is_discrete.any() or is_discrete.all():
            raise InputError(
                "a HybridNetwork needs a discrete node and a continuous one; "
                "a GaussianNetwork holds continuous nodes alone"
            )
        if len(wrong := np.flatnonzero(is_discrete[self.whole.children] & ~is_discrete[self.whole.parents])):
            parent, child = self.whole.named_edges[wrong[0]]
            raise InputError(f"the discrete node {child!r} cannot have the continuous parent {parent!r}")

    def _case_counts(self) -> Int[np.ndarray, " nodes"]:
        counts = [math.prod(self.sizes[own].tolist()) for own in self.selectors]
        for node, place in enumerate(self.place.tolist()):
            if counts[place] * (int(self.sizes[place]) if place < len(self.sizes) else 1) > MOST_ENTRIES:
                raise InputError(
                    f"the discrete parents of {self.names.describe([node])} have {counts[place]:,} joint "
                    f"states, and a node's table holds {MOST_ENTRIES:,} entries at most"
                )
        return np.array(counts)


def _firsts(counts: Int[np.ndarray, " k"]) -> Int[np.ndarray, " k"]:
    return counts.cumsum() - counts
