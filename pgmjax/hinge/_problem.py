"""A presolved plan with weights and evidence applied: all that a solver needs."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ._pieces import Choice, Pieces, Variables, weigh_pieces
from ._presolve import Couplings, Plan
from ._sparse import add_at, multiply, multiply_transposed, take

PerTerm = Float[Array, " terms"]


class Problem(NamedTuple):
    """Minimise the variables' own costs, plus a weighted hinge on each side of `A @ y + offset`.

    A hard side has infinite weight.
    """

    couplings: Couplings
    rising: PerTerm
    falling: PerTerm
    row_size: PerTerm  # the sum of a row's absolute coefficients
    pieces: Pieces
    held: Variables  # NaN unless evidence fixes the variable
    degree: Variables  # the total weight on a variable
    weakest: Variables  # the least weight on it
    kinked: Bool[Array, " variables"]  # whether linear hinges decide it

    @property
    def is_hard(self) -> Bool[Array, " terms"]:
        return jnp.isinf(self.rising + self.falling)

    def residual(self, y: Variables) -> PerTerm:
        return multiply(self.couplings, y) + self.couplings.offset.astype(y.dtype)

    def force(self, multipliers: PerTerm, absolute: bool = False) -> Variables:
        return multiply_transposed(self.couplings, multipliers, len(self.held), absolute)

    def row_mean(self, values: Variables) -> PerTerm:
        return multiply(self.couplings, values, absolute=True) / self.row_size.astype(values.dtype)

    def side_weight(self, side: PerTerm) -> PerTerm:
        return jnp.where(side > 0, self.rising, self.falling).astype(side.dtype)

    def minimise_own(
        self, force: Variables, y: Variables, stiffness: Variables | float
    ) -> tuple[Variables, Choice]:
        z, piece = self.pieces.minimise(force, y, stiffness)
        return jnp.where(jnp.isnan(self.held), z, self.held), piece


def weigh(
    plan: Plan, squared: Bool[Array, " rules"], weights: Float[Array, " rules"], held: Variables
) -> Problem:
    """The problem in the precision of `held`. Arrays with an entry for each term keep that of `weights`."""
    couplings, incidence, count = plan.couplings, plan.incidence, len(held)
    table = jnp.concatenate([weights.astype(held.dtype), jnp.array([jnp.inf, 0], held.dtype)])
    squared = jnp.concatenate([squared, jnp.zeros(2, bool)])
    sides = add_at(2 * len(couplings.offset), couplings.slot, take(table, couplings.rule))
    rising, falling = sides.astype(weights.dtype).reshape(2, -1)
    row_size = multiply(couplings, jnp.ones(count, weights.dtype), absolute=True)

    weight, strength = take(table, incidence.rule), incidence.strength.astype(held.dtype)
    touch = jnp.where(weight > 0, weight * jnp.minimum(strength, 1), jnp.inf)
    is_squared = take(squared, incidence.rule)
    least = (
        jnp.full((count, 2), jnp.inf, held.dtype)
        .at[incidence.variable, is_squared.astype(jnp.int32)]
        .min(touch)
    )
    weakest, overall = least.min(axis=1), least.min(axis=0)
    # A variable that only hard rules touch is pushed by the weights of others.
    alone = jnp.isinf(weakest)
    return Problem(
        couplings=couplings,
        rising=rising,
        falling=falling,
        row_size=jnp.where(row_size > 0, row_size, 1),
        pieces=weigh_pieces(plan.knots, table, squared),
        held=held,
        degree=add_at(count, incidence.variable, weight * strength),
        weakest=jnp.where(alone, jnp.where(jnp.isinf(overall.min()), 1, overall.min()), weakest),
        kinked=jnp.isfinite(jnp.where(alone, overall[0], least[:, 0])),
    )
