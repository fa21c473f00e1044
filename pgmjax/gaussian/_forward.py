"""Draws of each node from its parents, with any observed nodes held at their values."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .._random import Seeds, deviations_of, normals
from .._xla import take
from ._bounds import Bounds
from ._elimination.factors import PerNode
from ._equations import LOG_TAU, Parameters, in_lanes, noise, propagate
from ._graph import Edges

Generations = Int[Array, "steps size"]


class Held(NamedTuple):
    nodes: Bool[Array, "nodes 1"]
    values: Float[Array, "nodes #lanes"]  # NaN for the others

    @staticmethod
    def of(bounds: Bounds) -> "Held":
        return Held(bounds.is_point[:, None], jnp.where(bounds.is_point, bounds.low, jnp.nan)[:, None])

    @staticmethod
    def at(nodes: Int[Array, " held"], values: Float[Array, "held lanes"], size: int) -> "Held":
        gaps = jnp.full((size, values.shape[1] if len(nodes) else 1), jnp.nan, values.dtype)
        return Held(
            jnp.zeros((size, 1), bool).at[nodes].set(True), gaps.at[nodes].set(values) if len(nodes) else gaps
        )


def shocks(parameters: Parameters, seeds: Seeds) -> PerNode:
    deviations = deviations_of(parameters.variances)
    return in_lanes(deviations) * normals(seeds, len(deviations), deviations.dtype)


def draw(
    parameters: Parameters, edges: Edges, generations: Generations, seeds: Seeds, held: Held | None = None
) -> PerNode:
    own, coefficients = in_lanes(parameters.intercepts) + shocks(parameters, seeds), parameters.coefficients
    if held is not None:
        own = jnp.where(held.nodes, held.values, own)
        coefficients = in_lanes(coefficients) * take(~held.nodes, edges.children)
    return propagate(coefficients, edges, generations, own)


def log_density(
    parameters: Parameters, edges: Edges, values: PerNode, counted: Bool[Array, "nodes lanes"]
) -> Float[Array, " lanes"]:
    """Of the `counted` nodes, each given its parents."""
    variances = jnp.where(counted, in_lanes(parameters.variances), 1)
    terms = jnp.log(variances) + LOG_TAU + noise(parameters, edges, values) ** 2 / variances
    return -jnp.where(counted, terms, 0).sum(0) / 2


def weighted_draw(
    parameters: Parameters, edges: Edges, generations: Generations, seeds: Seeds, bounds: Bounds
) -> tuple[PerNode, Float[Array, " lanes"]]:
    """Also each draw's log likelihood: the density of the values, or 0 outside an interval."""
    values = draw(parameters, edges, generations, seeds, Held.of(bounds))
    log_weights = log_density(parameters, edges, values, bounds.is_point[:, None])
    return values, jnp.where(bounds.hold(values), log_weights, -jnp.inf)
