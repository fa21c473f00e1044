"""A Gaussian Bayesian network whose nodes are atoms with logical variables."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple, Self

import equinox as eqx
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._errors import InputError
from .._xla import is_traced
from ..gaussian._definition import Linear, check_nodes
from ..gaussian._graph import Graph
from ..gaussian._names import Names
from ..gaussian._network import GaussianNetwork
from ._domains import Domain, Extent
from ._grounding import grounded
from ._json import Record
from ._model import Blueprint, LiftedModel
from ._structure import FIRST, PLUS, Factor, Variables, declared_axes, structure_of
from ._syntax import LogicalVariable, parse_atom, texts_of


class Node(NamedTuple):
    atom: str
    parents: tuple[str, ...]
    aggregate: str


class LiftedNetwork(LiftedModel):
    """A child aggregates over those of a parent's logical variables that it does not have itself.

    Attributes:
        variances: The variance of each atom's own noise, which may be 0.
    """

    def __init__(self, nodes: Mapping[str, Linear], domains: Mapping[str, Domain] | None = None):
        check_nodes(nodes)
        text = tuple(Node(atom, texts_of(node.parents), node.aggregate) for atom, node in nodes.items())
        coefficients = [coefficient for node in nodes.values() for coefficient in node.parents.values()]
        intercepts, variances = (
            [getattr(node, kind) for node in nodes.values()] for kind in ("intercept", "variance")
        )
        self._build(text, domains, (intercepts, coefficients, variances))

    @property
    def atoms(self) -> tuple[str, ...]:
        """As they were written, in the order of `intercepts` and `variances`."""
        return tuple(node.atom for node in self._nodes)

    @property
    def edges(self) -> tuple[tuple[str, str], ...]:
        """Pairs of a parent and its child, in the order of `coefficients`."""
        return tuple((parent, node.atom) for node in self._nodes for parent in node.parents)

    @property
    def intercepts(self) -> Float[Array, " atoms"]:
        return self._offsets

    @property
    def coefficients(self) -> Float[Array, " edges"]:
        return self._coefficients

    def with_parameters(
        self,
        *,
        intercepts: Float[ArrayLike, " atoms"] | None = None,
        coefficients: Float[ArrayLike, " edges"] | None = None,
        variances: Float[ArrayLike, " atoms"] | None = None,
    ) -> Self:
        """The same atoms with other numbers, which may be traced."""
        return self._rebuilt((intercepts, coefficients, variances))

    def ground(self) -> GaussianNetwork:
        """The network with a node for each instance, named as in "L(3, 7)"."""
        parameters = self._numbers.parameters
        known = parameters if is_traced(parameters) else self.precise_parameters
        network = grounded(self._structure, self._extent, known, self._dtype)
        return eqx.tree_at(lambda net: net.variances, network, replace_fn=self._guarded)

    @property
    def _nodes(self) -> tuple[Node, ...]:
        return self._text

    @staticmethod
    def _blueprint(text: tuple[Node, ...], extent: Extent) -> Blueprint:
        atoms = dict(_declared(node.atom, extent) for node in text)
        children = _check_graph(text)
        factors, weight = [], FIRST
        for number, (atom, parents, aggregate) in enumerate(text):
            variables = Variables(atoms, extent)
            terms, free = [variables.term(atom, PLUS)], len(variables.ranges)
            for parent in parents:
                term = variables.term(parent, weight)
                summed = tuple(variable for variable in term.variables if variable >= free)
                terms.append(term._replace(averaged=summed if aggregate == "mean" else ()))
                weight += 1
            factors.append(Factor(tuple(variables.ranges), free, tuple(terms), FIRST + number))
        structure = structure_of(tuple(atoms.items()), tuple(factors), True)
        return Blueprint(structure, Names([node.atom for node in text]), children)

    def _document(self) -> dict[str, Any]:
        intercepts, coefficients, variances = (iter(each.tolist()) for each in self.precise_parameters)
        nodes = [
            {
                "atom": atom,
                "intercept": next(intercepts),
                "parents": [{"atom": parent, "coefficient": next(coefficients)} for parent in parents],
                "variance": next(variances),
                "aggregate": aggregate,
            }
            for atom, parents, aggregate in self._nodes
        ]
        return {"nodes": nodes}

    @classmethod
    def _from_document(cls, document: Record, domains: Mapping[str, Domain]) -> Self:
        nodes = {}
        for node in document.records("nodes", "atom", "intercept", "parents", "variance", "aggregate"):
            edges = node.records("parents", "atom", "coefficient")
            parents = {edge.get("atom", str): edge.number("coefficient") for edge in edges}
            if (atom := node.get("atom", str)) in nodes:
                raise InputError(f"the atom {atom} is defined twice")
            if len(parents) < len(edges):
                raise InputError(f"the atom {atom} has a parent twice")
            aggregate = node.get("aggregate", str)
            nodes[atom] = Linear(
                node.number("intercept"), parents, variance=node.number("variance"), aggregate=aggregate
            )
        return cls(nodes, domains)


def _declared(text: str, extent: Extent) -> Any:
    atom = parse_atom(text)
    variables = [each.name for each in atom.arguments if isinstance(each, LogicalVariable)]
    if len(variables) < len(atom.arguments):
        raise InputError(
            f"{text}: a node stands for all its instances, so its arguments are logical variables"
        )
    domains = [extent.domains.domain_of(variable, text) for variable in variables]
    return declared_axes(atom.name, domains, text, extent.domains)


@lru_cache(maxsize=64)
def _check_graph(text: tuple[Node, ...]) -> tuple[int, ...]:
    """Returns the child of each edge."""
    names = [parse_atom(node.atom).name for node in text]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"the atom {twice[0]} is defined twice")
    known = Names(names)
    edges = [
        (known.named(parse_atom(parent).name, f"parent of {node.atom}:"), child)
        for child, node in enumerate(text)
        for parent in node.parents
    ]
    Graph(Names([node.atom for node in text]), *np.array(sorted(set(edges)), int).reshape(-1, 2).T)
    return tuple(child for _, child in edges)
