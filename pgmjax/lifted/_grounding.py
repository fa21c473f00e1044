"""A lifted network with a node for each instance."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy.sparse import csr_array

from .._errors import InputError
from .._xla import is_traced
from ..gaussian._graph import Graph
from ..gaussian._names import Names
from ..gaussian._network import GaussianNetwork
from ._domains import Extent
from ._structure import FIRST, Factor, Range, Structure, Term
from ._syntax import written

MOST_NODES, MOST_EDGES = 5_000_000, 50_000_000
"""With their names, more would take many gigabytes."""


def grounded(
    structure: Structure, extent: Extent, parameters: Sequence[Any], dtype: np.dtype
) -> GaussianNetwork:
    def size(objects: Range) -> int:
        return extent.size(objects.domain) if objects.only is None else 1

    def spanned(factor: Factor, term: Term) -> list[int]:
        """The size of each of the factor's variables, or 1 if neither the child nor this parent has it."""
        return [
            size(each) if at < factor.free or at in term.variables else 1
            for at, each in enumerate(factor.ranges)
        ]

    shapes = {atom: list(map(size, axes)) for atom, axes in structure.atoms.items()}
    counts = list(map(math.prod, shapes.values()))
    links = [
        (factor, term, spanned(factor, term)) for factor in structure.factors for term in factor.terms[1:]
    ]
    _check_limits(sum(counts), sum(math.prod(shape) for *_, shape in links))
    firsts = dict(zip(shapes, np.cumsum([0, *counts]).tolist(), strict=False))

    def nodes(factor: Factor, term: Term, shape: list[int]) -> np.ndarray:
        axes = [
            axis + (each.only or 0)
            for axis, each in zip(np.indices(shape, sparse=True), factor.ranges, strict=True)
        ]
        own = (
            np.ravel_multi_index([axes[at] for at in term.variables], shapes[term.quantity])
            if term.variables
            else 0
        )
        return np.broadcast_to(firsts[term.quantity] + own, shape).ravel()

    none = [np.zeros(0, int)]
    parents = np.concatenate(none + [nodes(*link) for link in links])
    children = np.concatenate(none + [nodes(factor, factor.terms[0], shape) for factor, _, shape in links])
    shares = np.array([1 / math.prod(shape[at] for at in term.averaged) for _, term, shape in links])
    kinds = np.repeat(
        np.array([term.weight - FIRST for _, term, _ in links], int),
        [math.prod(shape) for *_, shape in links],
    )
    intercepts, coefficients, variances = parameters
    parents, children, coefficients = _merged(parents, children, (coefficients * shares)[kinds], sum(counts))
    owners, graph = (
        np.repeat(np.arange(len(counts)), counts),
        Graph(_names(structure, extent), parents, children),
    )
    return GaussianNetwork._of(graph, (intercepts[owners], coefficients, variances[owners]), dtype=dtype)


def _merged(parents: np.ndarray, children: np.ndarray, coefficients: Any, size: int) -> tuple[Any, ...]:
    """One instance may be a parent twice: on its own, and within a sum."""
    if csr_array((np.ones(len(parents), bool), (children, parents)), (size, size)).nnz == len(parents):
        return parents, children, coefficients
    keys, edges = np.unique(children * size + parents, return_inverse=True)
    total = (
        jnp.bincount(edges, coefficients, length=len(keys))
        if is_traced(coefficients)
        else np.bincount(edges, coefficients)
    )
    return keys % size, keys // size, total


def _names(structure: Structure, extent: Extent) -> Names:
    def objects(each: Range) -> list[str]:
        return [extent.domains.written(each.domain, position) for position in range(extent.size(each.domain))]

    return Names(
        [
            written(atom.name, row)
            for atom, axes in structure.atoms.items()
            for row in product(*map(objects, axes))
        ]
    )


def _check_limits(nodes: int, edges: int) -> None:
    if nodes > MOST_NODES or edges > MOST_EDGES:
        raise InputError(
            f"the ground network would have {nodes:,} nodes and {edges:,} edges, too many for memory. "
            f"The limits are {MOST_NODES:,} and {MOST_EDGES:,}; query the lifted model instead"
        )
