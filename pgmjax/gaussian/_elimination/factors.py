"""Block elimination of a network's saddle-point system.

Each node has two unknowns: its value x, and its noise divided by its variance, m. With A = I - B,

    [ 0   A^T ] [x]   [0]
    [ A   -D  ] [m] = [b]

This matrix is as sparse as the network itself, where the precision A^T D^-1 A joins all parents of a node. It
holds no reciprocal, so a variance may be 0. Eliminating a leaf's 2 x 2 block adds a precision to a precision,
or a variance to a variance, so nothing cancels. The x block of the inverse is the posterior covariance.

Every array ends in lanes: one for each row of evidence, or one for all.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ..._xla import scatter_add, take
from . import narrow, wide
from .narrow import Entries, Gains
from .pivot import Pivot, pivots_at
from .plan import Plan

PerNode = Float[Array, "nodes lanes"]


class Factors(NamedTuple):
    pivots: Pivot
    own: tuple[PerNode, PerNode, PerNode]  # the upper triangle of each pivot's inverse
    gains: Gains
    panels: tuple[Array, ...]


def factor(plan: Plan, observed: PerNode, variances: PerNode, links: Float[Array, "edges lanes"]) -> Factors:
    """An `observed` value moves to the right-hand side, and leaves a 1 on the diagonal in its place."""
    size = len(observed)
    matrix = _with_diagonal(plan, plan.entry_count + 2 * (size + 1), observed, 1 - observed, -variances)
    matrix, panels = scatter_add(matrix, plan.edge_entries, links), []
    if plan.tapes:
        matrix = narrow.eliminate(plan.tapes.updates, matrix, plan.entry_count)
    for stage in plan.stages:
        matrix, result = _each_lane(partial(wide.eliminate, stage, first_magnitude=plan.entry_count), matrix)
        panels.append(result)
    pivots = pivots_at(matrix, plan.diagonal, lax.iota(np.int32, size), plan.entry_count)
    own = pivots.variance * pivots.scale, pivots.link * pivots.scale, -pivots.precision * pivots.scale
    gains = narrow.gains(plan.tapes.links, matrix, own) if plan.tapes else matrix[:0]
    return Factors(pivots, own, gains, tuple(panels))


def solve(plan: Plan, factors: Factors, for_x: PerNode, for_m: PerNode) -> tuple[PerNode, PerNode]:
    right, stages = _vector(for_x, for_m), list(zip(plan.stages, factors.panels, strict=True))
    if plan.tapes:
        right = narrow.play(plan.tapes.forward, factors.gains, right)
    for stage, panels in stages:
        right = _each_lane(partial(wide.forward, stage), panels, right)
    (x, m), (xx, xm, mm) = _halves(right), factors.own
    solution = _vector(xx * x + xm * m, xm * x + mm * m)
    for stage, panels in stages[::-1]:
        solution = _each_lane(partial(wide.backward, stage), panels, right, solution)
    if plan.tapes:
        solution = narrow.play(plan.tapes.forward, factors.gains, solution, backward=True)
    return _halves(solution)


def invert(plan: Plan, factors: Factors, wanted: Literal["variances", "slopes"]) -> Entries:
    """The entries of the inverse that `Tapes` lists under that name, where the factors have theirs."""
    inverse = _with_diagonal(plan, plan.entry_count, *factors.own)
    for stage, panels in zip(plan.stages[::-1], factors.panels[::-1], strict=True):
        inverse = _each_lane(partial(wide.invert, stage), panels, inverse)
    return narrow.play(getattr(plan.tapes, wanted), factors.gains, inverse) if plan.tapes else inverse


def variance_terms(plan: Plan, factors: Factors, inverse: Entries) -> PerNode:
    """The size of the terms that each posterior variance is the sum of."""
    terms = factors.own[0]
    if plan.tapes:
        terms += narrow.variance_terms(plan.tapes.links, factors.gains, inverse, len(terms))
    diagonal = _vector(take(inverse, plan.diagonal), take(inverse, plan.diagonal + 3))
    for stage, panels in zip(plan.stages, factors.panels, strict=True):
        terms += _each_lane(partial(wide.variance_terms, stage), panels, diagonal)[:-1]
    return terms


def _with_diagonal(plan: Plan, entries: int, xx: PerNode, xm: PerNode, mm: PerNode) -> Entries:
    matrix = jnp.zeros((entries, xx.shape[1]))
    for offset, values in (0, xx), (1, xm), (3, mm):
        matrix = scatter_add(matrix, plan.diagonal + offset, jnp.broadcast_to(values, xx.shape))
    return matrix


def _vector(x: PerNode, m: PerNode) -> Float[Array, "unknowns lanes"]:
    empty = jnp.zeros_like(x[:1])
    return jnp.concatenate([x, empty, m, empty])


def _halves(vector: Float[Array, "unknowns lanes"]) -> tuple[PerNode, PerNode]:
    return vector[: len(vector) // 2 - 1], vector[len(vector) // 2 : -1]


def _each_lane(function: Callable[..., Any], *arrays: Array) -> Any:
    """Maps over the last axis, apart from arrays that have one lane for all."""
    axes = tuple(-1 if array.shape[-1] > 1 else None for array in arrays)
    arrays = tuple(array if axis else array[..., 0] for array, axis in zip(arrays, axes, strict=True))
    return jax.vmap(function, axes, -1, axis_size=None if any(axes) else 1)(*arrays)
