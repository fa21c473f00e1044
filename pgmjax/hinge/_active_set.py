"""The smooth piece of the problem on which a solution lies, and its Lagrangian."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._xla import add_at, spread, take
from ._certificate import Scalar
from ._pieces import Variables
from ._plan import Knots, Plan
from ._problem import Conditions, PerTerm, within_reach
from ._sparse import multiply, multiply_chunks, shifted

SATURATED = 1 - 1e-5
"""A dual has reached its bound at this share of it, which allows for float32's sums of weights."""
NUDGE = 1e-5
"""An input of 0 or 1 has a derivative only on the inside, so what acts is judged from this far inside."""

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


class Weighted(NamedTuple):
    hinges: Float[Array, "pieces 2 2"]  # as in `Knots.slot`
    sides: Float[Array, "2 terms"]  # of soft rules alone
    offset: PerTerm
    constant: Scalar


def weighted(plan: Plan, conditions: Conditions) -> Weighted:
    """The problem's coefficients, as linear functions of the conditions."""
    knots, couplings, weights = plan.knots, plan.couplings, conditions.soft_weights
    hinges = add_at(4 * len(knots.start), knots.slot, spread(weights, knots.rule) * knots.scale)
    sides = add_at(2 * len(couplings.offset), couplings.slot, spread(weights, couplings.rule))
    offset = shifted(couplings.offset, couplings.inputs, conditions.inputs)
    return Weighted(hinges.reshape(-1, 2, 2), sides.reshape(2, -1), offset, jnp.sum(weights * knots.constant))


def _own_residuals(knots: Knots, y: Variables) -> Float[Array, "pieces 2"]:
    """Of the hinge that rises from each piece's start, and of the one that falls to its end."""
    at_pieces = take(y, knots.variable)
    return jnp.stack([at_pieces - knots.start, knots.end - at_pieces], axis=1)


def certified_duals(plan: Plan, conditions: Conditions, point: Point) -> PerTerm:
    """A squared term's dual may lag behind the variables, as the certificate uses its gradient instead.

    The solver's own stays where the two agree to rounding, which a stiff term would magnify.
    """
    (y, u), couplings = point, plan.couplings
    _, sides, offset, _ = weighted(plan, conditions)
    residual = multiply(couplings, y) + offset
    gradient = 2 * jnp.where(residual > 0, *sides) * within_reach(couplings, residual)
    rounding = 4 * jnp.finfo(y.dtype).eps * couplings.row_size * jnp.maximum(*sides)
    return jnp.where(couplings.squared & (abs(gradient - u) > rounding), gradient, u)


def find_active_set(plan: Plan, conditions: Conditions, point: Point) -> ActiveSet:
    (y, u), couplings, incidence = point, plan.couplings, plan.incidence
    inward = conditions._replace(inputs=jnp.clip(conditions.inputs, NUDGE, 1 - NUDGE))
    hinges, sides, offset, _ = weighted(plan, inward)
    residual = multiply(couplings, y) + offset
    positive = jnp.where(u == 0, residual > 0, u > 0)
    weight = jnp.where(positive, *sides)
    bounds = sides if couplings.origin is None else jnp.where(couplings.origin >= 0, jnp.inf, sides)
    at_kink = (u < SATURATED * bounds[0]) & (-u < SATURATED * bounds[1])
    stretched = weight > 0 if couplings.reach is None else abs(u) < SATURATED * 2 * weight * couplings.reach
    taut = jnp.where(couplings.squared, stretched, at_kink)
    stiffness = jnp.where(taut & couplings.squared, 2 * weight, 0)

    (slope, kink, curvature), inside = _own_shape(plan.knots, hinges, y), (y > 0) & (y < 1)
    if couplings.inputs is not None:  # a variable that only touches its bound follows an input away from it
        duals = jnp.where(stiffness > 0, stiffness * residual, u)
        force = slope + multiply_chunks(couplings.transposed, duals, len(y))
        inside |= jnp.where(y > 0, force >= 0, force <= 0)
    pulls = take(conditions.weights, incidence.rule) * incidence.strength
    return ActiveSet(
        free=jnp.isnan(conditions.held) & inside & (kink == 0),
        curvature=curvature,
        degree=add_at(len(y), incidence.variable, pulls),
        positive=positive,
        taut=taut,
        pressing=~taut & ((u != 0) | (weight == 0)),
        stiffness=stiffness,
    )


def _own_shape(knots: Knots, hinges: Float[Array, "pieces 2 2"], y: Variables) -> list[Variables]:
    """Each variable's own cost at `y`: its slope, the jump in that slope, and its curvature."""
    own, linear, squared = _own_residuals(knots, y), hinges[..., 0], hinges[..., 1]
    slope, kink = jnp.where(own > 0, linear + 2 * own * squared, 0), jnp.where(own == 0, linear, 0)
    # A knot belongs to the piece below it, if there is one.
    bend = jnp.where(jnp.stack([(own[:, 0] > 0) | (knots.start == 0), own[:, 1] >= 0], 1), 2 * squared, 0)
    by_piece = slope[:, 0] - slope[:, 1], kink[:, 0] + kink[:, 1], bend[:, 0] + bend[:, 1]
    return [add_at(len(y), knots.variable, part) for part in by_piece]


def lagrangian(plan: Plan, active: ActiveSet, conditions: Conditions, point: Point) -> Scalar:
    """Stationary in the free variables and taut duals, where it equals the energy."""
    (y, u), couplings = point, plan.couplings
    hinges, sides, offset, constant = weighted(plan, conditions)
    y = with_evidence(y, conditions.held)
    own = jax.nn.relu(_own_residuals(plan.knots, y))

    residual, weight = multiply(couplings, y) + offset, jnp.where(active.positive, *sides)
    springy = active.stiffness > 0
    taut = u * residual - jnp.where(springy, u * (u / (4 * jnp.where(springy, weight, 1))), 0)
    distance = jnp.where(active.positive, residual, -residual)
    stretch = within_reach(couplings, distance)
    pressing = weight * jnp.where(couplings.squared, stretch * (2 * distance - stretch), distance)
    terms = jnp.where(active.taut, taut, jnp.where(active.pressing, pressing, 0))
    return constant + jnp.sum(own * (hinges[..., 0] + own * hinges[..., 1])) + jnp.sum(terms)


def with_evidence(y: Variables, held: Variables) -> Variables:
    return jnp.where(jnp.isnan(held), y, held)
