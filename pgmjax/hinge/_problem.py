"""A presolved plan with weights, inputs and evidence applied: all that a solver needs."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._xla import add_at, beside, take, totals
from ._pieces import Choice, Pieces, Variables, weigh_pieces
from ._plan import Couplings, Plan
from ._sparse import Entrywise, multiply, multiply_chunks, shifted

PerTerm = Float[Array, " terms"]


class Conditions(NamedTuple):
    """What may change from one solve of a plan to the next."""

    weights: Float[Array, " rules"]  # padded as the plan numbers them
    inputs: Float[Array, " inputs"]
    held: Variables  # NaN unless evidence fixes the variable

    @property
    def soft_weights(self) -> Float[Array, " rules"]:
        return jnp.where(jnp.isinf(self.weights), 0, self.weights)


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
        return multiply(self.couplings, y) + self.couplings.offset.astype(y.dtype)

    def force(self, multipliers: PerTerm, entrywise: Entrywise = None) -> Variables:
        return multiply_chunks(self.couplings.transposed, multipliers, len(self.held), entrywise)

    def row_mean(self, values: Variables) -> PerTerm:
        return multiply(self.couplings, values, abs) / self.couplings.row_size.astype(values.dtype)

    def side_weight(self, side: PerTerm) -> PerTerm:
        return jnp.where(side > 0, *self.sides).astype(side.dtype)

    def nearest_dual(self, v: PerTerm, step: PerTerm | float) -> PerTerm:
        """The proximal map of each term's conjugate."""
        weight = self.side_weight(v)
        shrunk = jnp.where(weight > 0, v * weight / (weight + step / 2), 0)
        if self.couplings.reach is not None:
            most = 2 * weight * self.couplings.reach.astype(v.dtype)
            shrunk = jnp.where(abs(shrunk) > most, jnp.sign(v) * most, shrunk)
        return jnp.where(self.couplings.squared, shrunk, jnp.clip(v, -weight, weight))

    def minimise_own(
        self, force: Variables, y: Variables, stiffness: Variables | float
    ) -> tuple[Variables, Choice]:
        z, piece = self.pieces.minimise(force, y, stiffness)
        return jnp.where(jnp.isnan(self.held), z, self.held), piece


def within_reach(couplings: Couplings, residual: PerTerm) -> PerTerm:
    """The part of a residual that a squared term's force grows with."""
    if couplings.reach is None:
        return residual
    reach = couplings.reach.astype(residual.dtype)
    return jnp.clip(residual, -reach, reach)


def pose(plan: Plan, conditions: Conditions) -> Problem:
    """The problem in the precision of the conditions. Arrays with an entry for each term keep the plan's."""
    weights, inputs, held = conditions
    problem = _weigh(plan, weights) if weights.ndim == 1 else _weigh_lanes(plan, weights)
    offset = shifted(problem.couplings.offset, plan.couplings.inputs, inputs)
    return problem._replace(couplings=problem.couplings._replace(offset=offset, inputs=None), held=held)


def _weigh_lanes(plan: Plan, weights: Float[Array, "rules lanes"]) -> Problem:
    problem, couplings = jax.vmap(_weigh, (None, -1), -1)(plan, weights), plan.couplings
    per_term = {name: getattr(couplings, name) for name in ("offset", "row_size", "squared", "reach")}
    return problem._replace(
        couplings=couplings._replace(**jax.tree.map(lambda shared: beside(shared, weights), per_term)),
        pieces=problem.pieces._replace(search_depth=plan.knots.search_depth),
    )


def _weigh(plan: Plan, weights: Float[Array, " rules"]) -> Problem:
    couplings, incidence, squared = plan.couplings, plan.incidence, plan.squared
    count, dtype = len(plan.initial), weights.dtype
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
        held=jnp.full(count, jnp.nan, dtype),
        degree=add_at(count, incidence.variable, weight * strength),
        weakest=jnp.where(alone, lightest, weakest),
        spring=jnp.where(alone & ((squared_total > 0) | (linear_total == 0)), lightest, least_squared),
        lightest=lightest,
        kinked=jnp.where(alone, linear_total > 0, jnp.isfinite(least_linear)),
    )
