"""A presolved plan with weights and evidence applied: all that a solver needs."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ._pieces import Choice, Pieces, Variables, weigh_pieces
from ._plan import Couplings, Plan
from ._sparse import multiply, multiply_chunks
from ._xla import add_at, take, totals

PerTerm = Float[Array, " terms"]


class Conditions(NamedTuple):
    """What may change from one solve of a plan to the next."""

    weights: Float[Array, " rules"]  # padded as the plan numbers them
    held: Variables  # NaN unless evidence fixes the variable


class Problem(NamedTuple):
    """Minimise the variables' own costs, plus a weighted hinge on each side of `A @ y + offset`.

    A hard side has infinite weight.
    """

    couplings: Couplings
    sides: Float[Array, "2 terms"]  # the weights on a positive and on a negative residual
    pieces: Pieces
    constant: Float[Array, ""]
    held: Variables
    degree: Variables  # the total weight on a variable
    weakest: Variables  # the least weight on it
    lightest: Float[Array, ""]  # the least weight of all
    kinked: Bool[Array, " variables"]  # whether a linear hinge acts on it
    spring: Variables  # the least squared weight on it, or infinity

    def residual(self, y: Variables) -> PerTerm:
        return multiply(self.couplings, y, False) + self.couplings.offset.astype(y.dtype)

    def force(self, multipliers: PerTerm, absolute: bool = False) -> Variables:
        return multiply_chunks(self.couplings.transposed, multipliers, len(self.held), absolute)

    def row_mean(self, values: Variables) -> PerTerm:
        return multiply(self.couplings, values, True) / self.couplings.row_size.astype(values.dtype)

    def side_weight(self, side: PerTerm) -> PerTerm:
        return jnp.where(side > 0, *self.sides).astype(side.dtype)

    def minimise_own(
        self, force: Variables, y: Variables, stiffness: Variables | float
    ) -> tuple[Variables, Choice]:
        z, piece = self.pieces.minimise(force, y, stiffness)
        return jnp.where(jnp.isnan(self.held), z, self.held), piece


def weigh(plan: Plan, conditions: Conditions) -> Problem:
    """The problem in the precision of the conditions. Arrays with an entry for each term keep the plan's."""
    couplings, incidence, squared = plan.couplings, plan.incidence, plan.squared
    weights, held = conditions
    count, dtype = len(held), held.dtype
    sides = add_at(2 * len(couplings.offset), couplings.slot, take(weights, couplings.rule))
    soft = jnp.where(jnp.isinf(weights), 0, weights)
    constant, linear_total, squared_total, inverse_lightest = totals(
        [soft * plan.knots.constant.astype(dtype), jnp.where(squared, 0, soft), jnp.where(squared, soft, 0)],
        [jnp.where(soft > 0, 1 / soft, 0)],
    )

    weight, strength = take(weights, incidence.rule), incidence.strength.astype(dtype)
    touch = jnp.where(weight > 0, weight * jnp.minimum(strength, 1), jnp.inf)
    slot = incidence.variable + count * take(squared, incidence.rule).astype(jnp.int32)
    least_linear, least_squared = jnp.full(2 * count, jnp.inf, dtype).at[slot].min(touch).reshape(2, count)
    weakest = jnp.minimum(least_linear, least_squared)
    # A variable that only hard rules touch is pushed by the weights of others.
    alone, lightest = jnp.isinf(weakest), jnp.where(inverse_lightest > 0, 1 / inverse_lightest, 1)
    return Problem(
        couplings=couplings,
        sides=sides.astype(couplings.offset.dtype).reshape(2, -1),
        pieces=weigh_pieces(plan.knots, weights),
        constant=constant,
        held=held,
        degree=add_at(count, incidence.variable, weight * strength),
        weakest=jnp.where(alone, lightest, weakest),
        spring=jnp.where(alone & ((squared_total > 0) | (linear_total == 0)), lightest, least_squared),
        lightest=lightest,
        kinked=jnp.where(alone, linear_total > 0, jnp.isfinite(least_linear)),
    )
