"""From the ways of writing a network down to its graph and its parameters."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from .._errors import InputError
from .._precision import narrowed, narrowed_above_zero
from .._xla import is_traced, to_device
from ._arrays import named_columns, numbers
from ._elimination.remaining import Nodes
from ._graph import Graph
from ._names import Name, Names, listed


@dataclass(frozen=True)
class Linear:
    """A node that is `intercept`, plus each parent times its coefficient, plus noise of this `variance`.

    In a `LiftedNetwork`, `aggregate` says how a parent's several instances count.
    """

    intercept: ArrayLike = 0.0
    parents: Mapping[Name, ArrayLike] = field(default_factory=dict)
    _: KW_ONLY
    variance: ArrayLike
    aggregate: Literal["sum", "mean"] = "sum"


def check_nodes(nodes: Any) -> None:
    if not isinstance(nodes, Mapping):
        raise InputError(f"expected a mapping from names to `Linear` nodes; found {type(nodes).__name__}")
    for name, node in nodes.items():
        if not isinstance(node, Linear) or not isinstance(node.parents, Mapping):
            raise InputError(f"{name!r} needs a `Linear(intercept, {{parent: coefficient}}, variance=...)`")
        if node.aggregate not in ("sum", "mean"):
            raise InputError(f'the aggregate of {name!r} is "sum" or "mean"; found {node.aggregate!r}')


def from_nodes(nodes: Mapping[Name, Linear]) -> tuple[Graph, tuple[list[Any], ...]]:
    """The graph, and the intercepts, coefficients and variances as they are given."""
    check_nodes(nodes)
    names, parents, children, coefficients = Names(tuple(nodes)), [], [], []
    for child, (name, node) in enumerate(nodes.items()):
        for parent, coefficient in node.parents.items():
            parents.append(names.named(parent, f"parent of {name!r}"))
            children.append(child)
            coefficients.append(coefficient)
    intercepts, variances = (
        [node.intercept for node in nodes.values()],
        [node.variance for node in nodes.values()],
    )
    return Graph(names, np.array(parents), np.array(children)), (intercepts, coefficients, variances)


def from_edges(edges: Iterable[tuple[Name, Name]], nodes: Sequence[Name] | None) -> Graph:
    pairs = [listed(edge) for edge in edges]
    if misfit := next((pair for pair in pairs if len(pair) != 2), None):
        raise InputError(f"an edge is a pair (parent, child); found {misfit}")
    ends = [end for pair in pairs for end in pair]
    names = Names(tuple(dict.fromkeys(ends) if nodes is None else listed(nodes)))
    parents, children = np.array([names.named(end, "node") for end in ends]).reshape(-1, 2).T
    return Graph(names, parents, children)


def graph_of(parents: ArrayLike, children: ArrayLike, names: Sequence[Name] | int) -> Graph:
    labels = Names(range(names) if isinstance(names, int) else tuple(listed(names)))
    parents, children = _nodes(parents, "parents", len(labels)), _nodes(children, "children", len(labels))
    if len(parents) != len(children):
        raise InputError(f"each edge needs a parent and a child; found {len(parents)} and {len(children)}")
    return Graph(labels, parents, children)


def _nodes(values: ArrayLike, what: str, size: int) -> Nodes:
    if is_traced(values):
        raise InputError(f"`{what}` must be known outside `jit`; inside it, use `with_parameters`")
    nodes = np.asarray(values)
    if nodes.ndim != 1 or (nodes.size and nodes.dtype.kind not in "iu"):
        raise InputError(f"`{what}` needs a vector of integers; found {nodes.dtype} of shape {nodes.shape}")
    if len(outside := nodes[(nodes < 0) | (nodes >= size)]):
        raise InputError(f"`{what}` holds the unknown node {outside[0]}; they run from 0 to {size - 1:,}")
    return nodes


def checked_values(names: Names, children: Nodes, kind: str, values: Any) -> Array | np.ndarray:
    """The "intercept", "coefficient" or "variance" of each node or edge. One number stands for all."""
    owners = children if kind == "coefficient" else np.arange(len(names))
    values = numbers(values if kind == "coefficient" else _in_order(names, values, kind), f"the {kind}s")
    if values.shape not in ((), owners.shape):
        hint = ". For a batch of networks, use `jax.vmap`" * (values.shape[-1:] == owners.shape)
        raise InputError(f"expected {len(owners):,} {kind}(s); found shape {values.shape}{hint}")
    if is_traced(values):
        return jnp.broadcast_to(values, owners.shape)
    values = np.broadcast_to(np.array(values), owners.shape)
    if len(bad := np.flatnonzero(~np.isfinite(values) | ((values < 0) & (kind == "variance")))):
        rule = "finite and not negative" if kind == "variance" else "finite"
        nodes = names.describe(np.unique(owners[bad]))
        raise InputError(f"the {kind} must be {rule}; found {values[bad[0]]:g} for {nodes}")
    return values


def _in_order(names: Names, values: Any, kind: str) -> Any:
    """Values in the order of the nodes, also if they are a mapping or a pandas Series by name."""
    named = None if isinstance(names.labels, range) else named_columns(values)
    if named is None or not any(label in names for label in named):
        return values
    places = names.distinct_positions(list(named), "node")
    if len(absent := np.setdiff1d(np.arange(len(names)), places)):
        raise InputError(f"there is no {kind} for {names.describe(absent)}")
    return [named[label] for label in names.labels]


def stored(values: Array | np.ndarray, kind: str, dtype: np.dtype) -> Array:
    if isinstance(values, np.ndarray):
        values = narrowed_above_zero(values, dtype, kind) if kind == "variance" else narrowed(values, dtype)
    return to_device(values, dtype)
