"""From nodes as users write them to a structure and its tables, and back."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from .._errors import InputError
from .._xla import is_traced
from ..gaussian import _definition as gaussian
from ..gaussian._arrays import numbers
from ..gaussian._definition import Linear
from ..gaussian._graph import Graph
from ..gaussian._names import Name, Names, Selection, listed
from ._states import States
from ._structure import Structure
from ._tables import Tables

SUM_TOLERANCE = 2e-3
"""Probabilities may miss a sum of 1 by this much, as three thirds to three places do."""


@dataclass(frozen=True)
class Discrete:
    """A node that takes each of its states with a probability."""

    probabilities: Mapping[Name, ArrayLike]


@dataclass(frozen=True)
class Cases:
    """A node that is another `Linear` or `Discrete` for each state of its discrete `parents`.

    With several parents, each key is a tuple of their states.
    """

    parents: Selection
    nodes: Mapping[Any, Linear | Discrete]


Node = Linear | Discrete | Cases


def from_nodes(nodes: Mapping[Name, Node]) -> tuple[Structure, Tables]:
    if not isinstance(nodes, Mapping):
        raise InputError(f"expected a mapping from names to nodes; found {type(nodes).__name__}")
    names, cases = Names(tuple(nodes)), [_as_cases(name, node) for name, node in nodes.items()]
    states, edges = {}, []
    for child, (name, (selectors, options)) in enumerate(zip(nodes, cases, strict=True)):
        first, linked = next(iter(options.values())), {}
        if isinstance(first, Discrete):
            states[child] = States(name, list(first.probabilities))
        else:
            linked = {parent: None for option in options.values() for parent in option.parents}
        edges += [(names.named(parent, f"parent of {name!r}"), child) for parent in (*selectors, *linked)]
    structure = Structure(Graph(names, *np.reshape(edges, (-1, 2)).T), states)

    tables = Tables([], [], [], [])
    for node, (selectors, options) in enumerate(cases):
        _extend(tables, structure, node, _in_order(structure, node, selectors, options))
    return structure, tables


def _as_cases(name: Name, node: Any) -> tuple[list[Name], dict[tuple[Name, ...], Any]]:
    selectors, options = [], {(): node}
    if isinstance(node, Cases) and isinstance(node.nodes, Mapping):
        selectors = listed(node.parents)
        options = {key if isinstance(key, tuple) else (key,): option for key, option in node.nodes.items()}
    if options and all(
        isinstance(x, Discrete) and isinstance(x.probabilities, Mapping) for x in options.values()
    ):
        return selectors, options
    if options and all(isinstance(x, Linear) and isinstance(x.parents, Mapping) for x in options.values()):
        return selectors, options
    raise InputError(
        f"{name!r} needs a `Linear`, a `Discrete({{state: probability}})`, or "
        "`Cases(parents, {states: node})` of one of those kinds"
    )


def _in_order(structure: Structure, node: int, selectors: list[Name], options: dict[Any, Any]) -> list[Any]:
    name, discrete = structure.names.labels[node], structure.selector_names(node)
    if misplaced := [
        parent for parent in (*selectors, *discrete) if (parent in selectors) != (parent in discrete)
    ]:
        raise InputError(
            f"{misplaced[0]!r} is the wrong kind of parent of {name!r}: discrete parents go in `Cases`, "
            "and continuous ones in `Linear`"
        )
    for case in options:
        if len(case) != len(selectors):
            raise InputError(f"each case of {name!r} needs a state for each of {selectors}; found {case}")
        for parent, state in zip(structure.selectors[structure.place[node]], case, strict=True):
            structure.states[parent].position(state)
    if (absent := next((case for case in structure.cases(node) if case not in options), None)) is not None:
        raise InputError(f"there is no node for {structure.describe_case(node, absent)}")
    return [options[case] for case in structure.cases(node)]


def _extend(tables: Any, structure: Structure, node: int, options: list[Any]) -> None:
    if (place := structure.place[node]) < len(structure.states):
        labels = structure.states[place].labels
        if other := next((x for x in options if x.probabilities.keys() != set(labels)), None):
            raise InputError(
                f"every case of {structure.names.describe([node])} needs the states {list(labels)}; "
                f"found {list(other.probabilities)}"
            )
        tables.probabilities.extend(option.probabilities[label] for option in options for label in labels)
        return
    tables.intercepts.extend(option.intercept for option in options)
    tables.variances.extend(option.variance for option in options)
    for parent in _linear_parents(structure, node).values():
        tables.coefficients.extend(option.parents.get(parent, 0.0) for option in options)


def _linear_parents(structure: Structure, node: int) -> dict[int, Name]:
    """By the number of their edge."""
    graph, own = structure.graph, structure.place[node] - len(structure.states)
    edges = range(*np.searchsorted(graph.children, np.array([own, own + 1], np.int32)))
    return {edge: graph.names.labels[graph.parents[edge]] for edge in edges}


def from_edges(
    edges: Iterable[tuple[Name, Name]], states: Mapping[Name, Iterable[Name]], names: Sequence[Name] | None
) -> tuple[Structure, Tables]:
    if not isinstance(states, Mapping):
        raise InputError(f"`states` maps each discrete node to its states; found {type(states).__name__}")
    graph = gaussian.from_edges(edges, names)
    order = np.argsort(graph.children, kind="stable")
    structure = Structure(
        Graph(graph.names, graph.parents[order], graph.children[order]),
        {graph.names.named(name, "node"): States(name, listed(own)) for name, own in states.items()},
    )
    cases = structure.host.probability_case
    return structure, Tables(0.0, 0.0, 1.0, 1 / np.bincount(cases)[cases])


def to_nodes(structure: Structure, tables: Tables) -> dict[Name, Node]:
    host, nodes, count = structure.host, {}, len(structure.states)
    intercepts, coefficients, variances, probabilities = (table.tolist() for table in tables)

    def option(node: int, case: int) -> Linear | Discrete:
        if (place := structure.place[node]) < count:
            labels = structure.states[place].labels
            first = host.first_probability[place] + case * len(labels)
            return Discrete(dict(zip(labels, probabilities[first : first + len(labels)], strict=True)))
        at, parents = host.first_case[place - count] + case, _linear_parents(structure, node)
        slopes = {name: coefficients[host.first_coefficient[edge] + case] for edge, name in parents.items()}
        return Linear(intercepts[at], slopes, variance=variances[at])

    for node, name in enumerate(structure.names.labels):
        options = {
            case[0] if len(case) == 1 else case: option(node, at)
            for at, case in enumerate(structure.cases(node))
        }
        selectors = structure.selector_names(node)
        nodes[name] = Cases(selectors, options) if selectors else options[()]
    return nodes


def checked_table(structure: Structure, kind: str, values: Any) -> Array | np.ndarray:
    """One number stands for all."""
    owners, values = structure.host.owners[Tables._fields.index(kind)], numbers(values, f"the {kind}")
    if values.shape not in ((), owners.shape):
        raise InputError(f"expected {len(owners):,} {kind}; found shape {values.shape}")
    if is_traced(values):
        return jnp.broadcast_to(values, owners.shape)
    values, rule = np.broadcast_to(np.array(values), owners.shape), "finite"
    is_valid = np.isfinite(values)
    if kind == "variances":
        is_valid, rule = is_valid & (values > 0), "finite and positive"
    if kind == "probabilities":
        cases, rule = structure.host.probability_case, "at least 0, and sum to 1"
        is_valid &= (values >= 0) & (abs(np.bincount(cases, values) - 1) <= SUM_TOLERANCE)[cases]
    if len(bad := np.flatnonzero(~is_valid)):
        raise InputError(f"the {kind} of {structure.names.describe(np.unique(owners[bad]))} must be {rule}")
    return values
