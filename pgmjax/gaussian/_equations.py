"""A network's linear equations, evaluated where every node has a value. Arrays end in lanes."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from .._xla import add_at, scatter_add, take
from ._elimination.factors import PerNode
from ._graph import Edges

LOG_TAU = math.log(math.tau)


class Parameters(NamedTuple):
    """Only in a hybrid network does each lane have its own."""

    intercepts: Float[Array, "nodes *lanes"]
    coefficients: Float[Array, "edges *lanes"]
    variances: Float[Array, "nodes *lanes"]


def in_lanes(parameter: Float[Array, "k *lanes"]) -> Float[Array, "k #lanes"]:
    return parameter if parameter.ndim > 1 else parameter[:, None]


def from_parents(edges: Edges, coefficients: Float[Array, " edges"], values: PerNode) -> PerNode:
    """`B @ values`."""
    if not len(coefficients):
        return jnp.zeros_like(values)
    return add_at(len(values), edges.children, in_lanes(coefficients) * take(values, edges.parents))


def from_children(edges: Edges, coefficients: Float[Array, " edges"], values: PerNode) -> PerNode:
    """`B.T @ values`."""
    return from_parents(Edges(edges.children, edges.parents), coefficients, values)


def noise(parameters: Parameters, edges: Edges, values: PerNode) -> PerNode:
    return values - in_lanes(parameters.intercepts) - from_parents(edges, parameters.coefficients, values)


def term_sizes(parameters: Parameters, edges: Edges, sizes: PerNode) -> PerNode:
    """The sum of the magnitudes that make up `noise`, which its rounding error scales with."""
    own = sizes + abs(parameters.intercepts)[:, None]
    return own + from_parents(edges, abs(parameters.coefficients), sizes)


def is_invalid(parameters: Parameters, edges: Edges) -> Bool[Array, " nodes"]:
    intercepts, coefficients, variances = lax.stop_gradient(parameters)
    is_finite = jnp.isfinite(
        intercepts + variances + add_at(len(variances), edges.children, 0 * coefficients)
    )
    return ~is_finite | (variances < 0)


def propagate(
    coefficients: Float[Array, "edges *lanes"],
    edges: Edges,
    generations: Int[Array, "steps size"],
    own: PerNode,
) -> PerNode:
    """Each node's `own` part plus what its parents pass down: `(I - B)^-1 @ own`."""

    def step(values: PerNode, current: tuple[Array, ...]) -> tuple[PerNode, None]:
        coefficient, parent, child = current
        return scatter_add(values, child, coefficient * take(values, parent)), None

    return lax.scan(step, own, in_generations(coefficients, edges, generations))[0]


def in_generations(
    coefficients: Float[Array, "edges *lanes"], edges: Edges, generations: Int[Array, "steps size"]
) -> tuple[Array, ...]:
    """The coefficients, parents and children of each step. Padding has the coefficient 0."""
    slopes = jnp.pad(in_lanes(coefficients), ((0, 1), (0, 0)))
    return tuple(column[generations] for column in (slopes, *(jnp.pad(end, (0, 1)) for end in edges)))
