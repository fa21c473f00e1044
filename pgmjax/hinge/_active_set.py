"""The smooth piece of the problem on which a solution lies, and the linear system of its derivative."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ._minres import Scalar, Vector, minres
from ._pieces import Variables
from ._plan import Couplings, Knots, Plan
from ._problem import Conditions, PerTerm
from ._sparse import Entrywise, multiply, multiply_chunks, shifted
from ._xla import add_at, spread, stored, take

SATURATED = 1 - 1e-5
"""A dual has reached its bound at this share of it, which allows for float32's sums of weights."""

Point = tuple[Variables, PerTerm]
"""The variables and the duals."""


class ActiveSet(NamedTuple):
    """A taut term's dual moves with its residual. Any other term's dual is 0, or stays at its bound."""

    free: Bool[Array, " variables"]
    curvature: Variables  # of a variable's own cost
    degree: Variables
    positive: Bool[Array, " terms"]  # the side that acts
    taut: Bool[Array, " terms"]
    pressing: Bool[Array, " terms"]  # neither taut nor slack
    stiffness: PerTerm  # of the taut, squared terms


class _Weighted(NamedTuple):
    hinges: Float[Array, "pieces 2 2"]  # as in `Knots.slot`
    sides: Float[Array, "2 terms"]  # of soft rules alone
    offset: PerTerm
    constant: Scalar


def _weighted(plan: Plan, conditions: Conditions) -> _Weighted:
    knots, couplings = plan.knots, plan.couplings
    weights = jnp.where(jnp.isinf(conditions.weights), 0, conditions.weights)
    hinges = add_at(4 * len(knots.start), knots.slot, spread(weights, knots.rule) * knots.scale)
    sides = add_at(2 * len(couplings.offset), couplings.slot, spread(weights, couplings.rule))
    offset = shifted(couplings.offset, couplings.inputs, conditions.inputs)
    return _Weighted(
        hinges.reshape(-1, 2, 2), sides.reshape(2, -1), offset, jnp.sum(weights * knots.constant)
    )


def _own_residuals(knots: Knots, y: Variables) -> Float[Array, "pieces 2"]:
    """Of the hinge that rises from each piece's start, and of the one that falls to its end."""
    at_pieces = take(y, knots.variable)
    return jnp.stack([at_pieces - knots.start, knots.end - at_pieces], axis=1)


def find_active_set(plan: Plan, conditions: Conditions, point: Point) -> ActiveSet:
    (y, u), couplings, incidence = point, plan.couplings, plan.incidence
    hinges, sides, offset, _ = _weighted(plan, conditions)
    own = _own_residuals(plan.knots, y)
    kink = jnp.where(own == 0, hinges[..., 0], 0)
    bend = jnp.where(jnp.stack([own[:, 0] > 0, own[:, 1] >= 0], axis=1), 2 * hinges[..., 1], 0)
    kink, curvature = (add_at(len(y), plan.knots.variable, x[:, 0] + x[:, 1]) for x in (kink, bend))

    positive = jnp.where(u == 0, multiply(couplings, y) + offset > 0, u > 0)
    weight = jnp.where(positive, *sides)
    bounds = sides if couplings.origin is None else jnp.where(couplings.origin >= 0, jnp.inf, sides)
    at_kink = (u < SATURATED * bounds[0]) & (-u < SATURATED * bounds[1])
    stretched = weight > 0 if couplings.reach is None else abs(u) < SATURATED * 2 * weight * couplings.reach
    taut = jnp.where(couplings.squared, stretched, at_kink)
    return ActiveSet(
        free=jnp.isnan(conditions.held) & (y > 0) & (y < 1) & (kink == 0),
        curvature=curvature,
        degree=add_at(
            len(y), incidence.variable, take(conditions.weights, incidence.rule) * incidence.strength
        ),
        positive=positive,
        taut=taut,
        pressing=~taut & ((u != 0) | (weight == 0)),
        stiffness=jnp.where(taut & couplings.squared, 2 * weight, 0),
    )


def lagrangian(plan: Plan, active: ActiveSet, conditions: Conditions, point: Point) -> Scalar:
    """Stationary in the free variables and taut duals, where it equals the energy."""
    (y, u), couplings = point, plan.couplings
    hinges, sides, offset, constant = _weighted(plan, conditions)
    y = with_evidence(y, conditions.held)
    own = jax.nn.relu(_own_residuals(plan.knots, y))

    residual, weight = multiply(couplings, y) + offset, jnp.where(active.positive, *sides)
    springy = active.stiffness > 0
    taut = u * residual - jnp.where(springy, u * (u / (4 * jnp.where(springy, weight, 1))), 0)
    distance = jnp.where(active.positive, residual, -residual)
    stretch = distance if couplings.reach is None else jnp.minimum(distance, couplings.reach)
    pressing = weight * jnp.where(couplings.squared, stretch * (2 * distance - stretch), distance)
    terms = jnp.where(active.taut, taut, jnp.where(active.pressing, pressing, 0))
    return constant + jnp.sum(own * (hinges[..., 0] + own * hinges[..., 1])) + jnp.sum(terms)


def with_evidence(y: Variables, held: Variables) -> Variables:
    return jnp.where(jnp.isnan(held), y, held)


@jax.jit
def solve_hessian(
    couplings: Couplings, active: ActiveSet, right: Point, tolerance: Scalar, max_steps: Int[Array, ""]
) -> tuple[Point, Bool[Array, ""]]:
    """The Lagrangian's Hessian, inverted on the free variables and taut duals; and whether that converged.

    The duals of squared terms are eliminated. That leaves a saddle point over the variables and the terms at
    their kinks, each scaled by its diagonal. A flat direction gets no derivative.
    """
    forces, gaps = (part.astype(jnp.float64) for part in right)
    count, stiffness = len(forces), active.stiffness
    curvature, degree = active.curvature.astype(forces.dtype), active.degree.astype(forces.dtype)
    kinks = jnp.full(0, -1, jnp.int32) if couplings.kinks is None else couplings.kinks
    rows = jnp.maximum(kinks, 0)

    def force(duals: PerTerm, entrywise: Entrywise = None) -> Variables:
        return multiply_chunks(couplings.transposed, stored(duals), count, entrywise)

    def duals_of(stretch: PerTerm, at_kinks: Float[Array, " kinks"]) -> PerTerm:
        return (stiffness.astype(stretch.dtype) * stretch).at[rows].add(at_kinks, mode="promise_in_bounds")

    diagonal = curvature + force(stiffness.astype(forces.dtype), jnp.square)
    diagonal = jnp.where(diagonal > 0, diagonal, jnp.where(degree > 0, degree, 1))
    compliance = stored(jnp.where(active.free, 1 / diagonal, 0))
    give = jnp.where(
        (kinks >= 0) & take(active.taut, rows), take(multiply(couplings, compliance, jnp.square), rows), 0
    )
    scale = jnp.sqrt(jnp.concatenate([compliance, jnp.where(give > 0, 1 / give, 0)]))

    def saddle(x: Vector) -> Vector:
        y, at_kinks = jnp.split(stored(scale * x), [count])
        stretch = multiply(couplings, y)
        return scale * jnp.concatenate(
            [curvature * y + force(duals_of(stretch, at_kinks)), take(stretch, rows)]
        )

    b = jnp.concatenate([forces + force(stiffness.astype(gaps.dtype) * gaps), take(gaps, rows)])
    as_force = jnp.concatenate([jnp.sqrt(diagonal), scale[count:]])
    x, converged = minres(saddle, jnp.where(scale > 0, scale * b, 0), as_force, tolerance, max_steps)
    y, at_kinks = jnp.split(stored(scale * x), [count])
    u = duals_of(multiply(couplings, y) - gaps, at_kinks)
    return (y.astype(right[0].dtype), u.astype(right[1].dtype)), converged
