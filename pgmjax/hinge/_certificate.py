"""Proof that an iterate is optimal, or that no state is feasible. docs/solver.md has the reasoning."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ._pieces import Variables
from ._problem import PerTerm, Problem
from ._xla import stored, take, totals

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
    """Measure `y` against the dual point `u`, whose squared terms are replaced by their gradient at `y`.

    Every part of the gap is non-negative, so it is never the small difference of two large sums.
    """
    force, (term_cost, term_gap, violation, displacement) = _measure_terms(problem, y, u)
    own_cost, own_gap, pull, curvature = _measure_variables(problem, y, force, tolerance)

    # A small gap over a million terms says little about one atom, so each must be settled too.
    rounding = ROUNDING_ULPS * jnp.finfo(y.dtype).eps * problem.degree
    pull = jnp.maximum(pull - rounding, 0) / problem.weakest
    on_kinks = (curvature == 0) & problem.kinked
    adrift = ((curvature == 0) & ~problem.kinked & (pull > 0)).astype(y.dtype)
    floor = problem.degree * jnp.where(problem.kinked, LINEAR_FLOOR, SQUARED_FLOOR)
    noise = jnp.where(jnp.isnan(problem.held), rounding / jnp.maximum(problem.weakest, curvature), 0)
    own_cost, own_gap, floor, rounding, smooth_pull, adrift, kink_pull, noise = totals(
        [own_cost, own_gap, floor, rounding, jnp.where(on_kinks, 0, pull), adrift],
        [jnp.where(on_kinks, pull, 0), noise],
    )

    energy = jnp.maximum(term_cost + own_cost + problem.constant, 0)
    gap = jnp.minimum(term_gap + own_gap, energy)  # no energy is below 0
    gap = jnp.where(gap <= rounding, 0, gap / jnp.maximum(energy, floor))
    optimal = (
        (gap <= tolerance)
        & (violation <= tolerance)
        & (displacement <= ATOM_SLACK * tolerance)
        & (kink_pull <= FORCE_SLACK * tolerance)
        # A pull on atoms with no curvature of their own may have to pass through all of them to be resisted.
        & (smooth_pull * jnp.maximum(adrift, 1) <= ATOM_SLACK * tolerance)
    )
    return Certificate(energy, gap, violation, optimal, resolved=noise <= RESOLVED)


def _measure_terms(problem: Problem, y: Variables, u: PerTerm) -> tuple[Variables, Sequence[Scalar]]:
    """The terms' force on each variable; their cost and gap; and their worst violation and displacement.

    A term is displaced if its dual says that it is on its kink, and it is not.
    """
    squared, residual = problem.couplings.squared, stored(problem.residual(y))
    weight, distance = problem.side_weight(residual), abs(residual)
    broken = jnp.isinf(weight)
    weight = jnp.where(broken, 0, weight)
    cost = weight * distance * jnp.where(squared, distance, 1)
    gap = jnp.where(squared, 0, abs(cost - u * residual))
    displaced = ~squared & (broken | (u != jnp.sign(residual) * weight))
    in_atoms = distance / jnp.minimum(problem.couplings.row_size, 1).astype(y.dtype)
    force = problem.force(stored(jnp.where(squared, 2 * weight * residual, u)))
    return force, totals([cost, gap], [jnp.where(broken, distance, 0), jnp.where(displaced, in_atoms, 0)])


def _measure_variables(
    problem: Problem, y: Variables, force: Variables, tolerance: Scalar
) -> tuple[Variables, Variables, Variables, Variables]:
    """Each variable's own cost, its gap, the pull towards its best value if that is far, and its curvature."""
    pieces = problem.pieces
    piece = pieces.containing(y)
    best, best_piece = problem.minimise_own(force, y, 0.0)
    cost, quadratic = pieces.cost(y, piece), take(pieces.quadratic, piece)
    slope = jnp.where(
        piece == best_piece,
        quadratic * (y + best) + take(pieces.linear, piece),
        (cost - pieces.cost(best, best_piece)) / (y - best),
    )
    pull, distance = jnp.where(y == best, 0, abs(slope + force)), abs(y - best)
    return cost, pull * distance, jnp.where(distance > ATOM_SLACK * tolerance, pull, 0), 2 * quadratic


def hard_part(problem: Problem, direction: PerTerm) -> PerTerm:
    return jnp.where(jnp.isinf(problem.side_weight(direction)), direction, 0)


def refutes(problem: Problem, ray: PerTerm) -> Bool[Array, ""]:
    """Whether this combination of hard terms is broken everywhere in the box, which is Farkas's lemma."""
    offset, force = problem.couplings.offset, problem.force(stored(ray))
    least = jnp.where(jnp.isnan(problem.held), jnp.minimum(force, 0), force * problem.held)
    # Rules that disagree only through the rounding of their own constants are not refuted.
    margin = 2 * jnp.finfo(offset.dtype).eps * (abs(offset) + jnp.minimum(problem.couplings.row_size, 4))
    return jnp.sum(ray * offset.astype(ray.dtype) - abs(ray) * margin.astype(ray.dtype)) + least.sum() > 0
