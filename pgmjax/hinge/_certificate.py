"""Proof that an iterate is optimal, or that no state is feasible. docs/solver.md has the reasoning."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ._pieces import Variables
from ._problem import PerTerm, Problem
from ._sparse import take

Scalar = Float[Array, ""]

# In units of the tolerance: how far an atom may be from its best value, and the force that may remain on an
# atom between linear hinges, as a share of its weakest rule.
ATOM_SLACK, FORCE_SLACK = 5.0, 10.0
# The gap is relative to the energy, or to this share of the linear and squared weights if that is more.
LINEAR_FLOOR, SQUARED_FLOOR = 1e-5, 1e-9
ROUNDING_ULPS = 32
RESOLVED = 1e-3
"""A weight counts as resolved if rounding is below this share of it."""


class Certificate(NamedTuple):
    energy: Scalar
    gap: Scalar
    violation: Scalar
    optimal: Bool[Array, ""]
    resolved: Bool[Array, ""]


def certify(problem: Problem, y: Variables, u: PerTerm, tolerance: Scalar) -> Certificate:
    """Measure `y` against the dual point `u`, whose squared terms are replaced by their gradient at `y`."""
    squared, pieces = problem.couplings.squared, problem.pieces
    residual = problem.residual(y)
    weight, distance = problem.side_weight(residual), abs(residual)
    broken = jnp.isinf(weight)
    weight = jnp.where(broken, 0, weight)
    cost = weight * distance * jnp.where(squared, distance, 1)
    # Every part of the gap is non-negative, so it is never the small difference of two large sums.
    term_gap = jnp.where(squared, 0, abs(cost - u * residual))
    astray = ~squared & (broken | (u != jnp.sign(residual) * weight))
    displacement = jnp.where(astray, distance / jnp.minimum(problem.row_size, 1).astype(y.dtype), 0)

    force = problem.force(jnp.where(squared, 2 * weight * residual, u))
    piece = pieces.containing(y)
    best, best_piece = problem.minimise_own(force, y, 0.0)
    own_cost, quadratic = pieces.cost(y, piece), take(pieces.quadratic, piece)
    slope = jnp.where(
        piece == best_piece,
        quadratic * (y + best) + take(pieces.linear, piece),
        (own_cost - pieces.cost(best, best_piece)) / (y - best),
    )
    own_gap = jnp.where(y == best, 0, abs((slope + force) * (y - best)))

    # A small gap over a million terms says little about one atom, so each must be settled too.
    rounding = ROUNDING_ULPS * jnp.finfo(y.dtype).eps * problem.degree
    pull = jnp.where(abs(y - best) > ATOM_SLACK * tolerance, abs(slope + force), 0)
    pull = jnp.maximum(pull - rounding, 0) / problem.weakest
    flat = (quadratic == 0) & jnp.isnan(problem.held)
    on_kinks = flat & problem.kinked
    # A pull on atoms with no curvature of their own may have to pass through all of them to be resisted.
    path = jnp.maximum(jnp.sum(flat & ~problem.kinked & (pull > 0), dtype=y.dtype), 1)
    settled = (
        (jnp.max(displacement) <= tolerance)
        & (jnp.max(jnp.where(on_kinks, pull, 0)) <= FORCE_SLACK * tolerance)
        & (path * jnp.sum(jnp.where(on_kinks, 0, pull)) <= ATOM_SLACK * tolerance)
    )

    energy = jnp.maximum(cost.sum() + own_cost.sum(), 0)
    floor = jnp.sum(problem.degree * jnp.where(problem.kinked, LINEAR_FLOOR, SQUARED_FLOOR))
    gap = jnp.minimum(term_gap.sum() + own_gap.sum(), energy)  # no energy is below 0
    gap = jnp.where(gap > rounding.sum(), gap / jnp.maximum(energy, floor), 0)
    return Certificate(
        energy=energy,
        gap=gap,
        violation=jnp.max(jnp.where(broken, distance, 0)),
        optimal=settled & (gap <= tolerance),
        resolved=jnp.all(
            (rounding <= RESOLVED * jnp.maximum(problem.weakest, quadratic)) | ~jnp.isnan(problem.held)
        ),
    )


def hard_part(problem: Problem, direction: PerTerm) -> PerTerm:
    return jnp.where(jnp.isinf(problem.side_weight(direction)), direction, 0)


def refutes(problem: Problem, ray: PerTerm) -> Bool[Array, ""]:
    """Whether this combination of hard terms is broken everywhere in the box, which is Farkas's lemma."""
    offset, force = problem.couplings.offset, problem.force(ray)
    least = jnp.where(jnp.isnan(problem.held), jnp.minimum(force, 0), force * problem.held)
    # Rules that disagree only through the rounding of their own constants are not refuted.
    margin = 2 * jnp.finfo(offset.dtype).eps * (abs(offset) + jnp.minimum(problem.row_size, 4))
    return jnp.sum(ray * offset.astype(ray.dtype) - abs(ray) * margin.astype(ray.dtype)) + least.sum() > 0
