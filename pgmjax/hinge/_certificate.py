"""Proof that an iterate is optimal, or that no state is feasible. docs/solver.md has the reasoning."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._xla import stored, totals
from ._pieces import Variables
from ._problem import PerTerm, Problem, within_reach

Scalar = Float[Array, ""]

# In units of the tolerance: how far one atom or term may be out of place, and how far all the terms together.
ATOM_SLACK, PATH_SLACK = 5.0, 40.0
# Likewise, the force that may remain on atoms between linear hinges, as a share of their weakest rule:
# on any one of them, and on all together once the answer is polished.
FORCE_SLACK, POLISHED_FORCE_SLACK = 1e4, 0.1
# The gap is relative to the energy, or to this share of the linear and squared weights if that is more.
LINEAR_FLOOR, SQUARED_FLOOR = 1e-5, 1e-9
ROUNDING_ULPS = 32
RESOLVED = 1e-3
"""A weight counts as resolved if rounding is below this share of it."""


class Certificate(NamedTuple):
    energy: Scalar
    gap: Scalar
    violation: Scalar
    closed: Bool[Array, ""]  # the gap and the violation alone
    optimal: Bool[Array, ""]
    polished: Bool[Array, ""]
    resolved: Bool[Array, ""]


class _TermTotals(NamedTuple):
    """Displacement is how far a term's atoms must each move to reach the kink where its dual puts it."""

    cost: Scalar
    gap: Scalar
    linear_distance: Scalar
    displacement: Scalar
    worst_displacement: Scalar
    worst_violation: Scalar


class _VariableTotals(NamedTuple):
    """A pull is the force on a variable that is far from its best value.

    It counts as a stretch of the variable's softest squared hinge, and as a share of its lightest rule.
    """

    cost: Scalar
    gap: Scalar
    kinked_gap: Scalar  # this and the next, with each variable's weights scaled to a sum of 1
    linear_distance: Scalar
    energy_floor: Scalar
    rounding: Scalar
    adrift: Scalar  # how many stretched variables have soft terms, but no curvature of their own
    stretch: Scalar
    kink_pull: Scalar
    worst_kink_pull: Scalar
    worst_noise: Scalar


def certify(problem: Problem, y: Variables, u: PerTerm, tolerance: Scalar) -> Certificate:
    """Measure `y` against the dual point `u`.

    Every part of the gap is non-negative, so it is never the small difference of two large sums.
    """
    force, terms = _measure_terms(problem, y, u, tolerance)
    own = _measure_variables(problem, y, force, tolerance)
    energy = jnp.maximum(terms.cost + own.cost + problem.constant, 0)
    gap = jnp.minimum(terms.gap + own.gap, energy)  # no energy is below 0
    gap = jnp.where(gap <= own.rounding, 0, gap / jnp.maximum(energy, own.energy_floor))
    unweighted_energy = terms.linear_distance + own.linear_distance
    closed = (gap <= tolerance) & (terms.worst_violation <= tolerance)
    optimal = (
        closed
        # A small gap says little about lightly weighted atoms, so the other tests are free of scale.
        & (terms.worst_displacement <= ATOM_SLACK * tolerance)
        & (terms.displacement + own.kinked_gap <= (PATH_SLACK + ATOM_SLACK * unweighted_energy) * tolerance)
        & (own.worst_kink_pull <= FORCE_SLACK * tolerance)
        # A pull may have to pass through every atom that is adrift before something resists it.
        & (own.stretch * jnp.maximum(own.adrift, 1) <= ATOM_SLACK * tolerance)
    )
    polished = (own.kink_pull <= POLISHED_FORCE_SLACK * tolerance) & (
        terms.displacement <= ATOM_SLACK * tolerance
    )
    return Certificate(
        energy, gap, terms.worst_violation, closed, optimal, polished, own.worst_noise <= RESOLVED
    )


def _measure_terms(
    problem: Problem, y: Variables, u: PerTerm, tolerance: Scalar
) -> tuple[Variables, _TermTotals]:
    """The terms' force on each variable, and their totals."""
    squared, residual = problem.couplings.squared, stored(problem.residual(y))
    weight, distance = problem.side_weight(residual), abs(residual)
    broken = jnp.isinf(weight)
    weight = jnp.where(broken, 0, weight)
    stretch = within_reach(problem.couplings, residual)
    cost = weight * jnp.where(squared, stretch * (2 * residual - stretch), distance)
    # A squared term pulls with its gradient at `y`. A stiff one magnifies the rounding in `y`, so its dual
    # stands in wherever that is the gradient so nearby that all such shifts sum to less than the tolerance.
    shift = stretch - u / (2 * weight)
    trusted = ~squared | ((u * residual > 0) & (abs(shift) < tolerance / len(u)))
    excess = weight * shift * (shift + 2 * (residual - stretch))
    gap = jnp.where(squared, jnp.where(trusted, excess, 0), abs(cost - u * residual))
    in_atoms = jnp.where(squared, 0, distance / problem.couplings.row_size.astype(y.dtype))
    displacement = jnp.where(broken | (u != jnp.sign(residual) * weight), in_atoms, 0)
    sums = cost, gap, jnp.where(weight > 0, in_atoms, 0), displacement
    force = problem.force(stored(jnp.where(trusted, u, 2 * weight * stretch)))
    return force, _TermTotals(*totals(sums, [displacement, jnp.where(broken, distance, 0)]))


def _measure_variables(
    problem: Problem, y: Variables, force: Variables, tolerance: Scalar
) -> _VariableTotals:
    pieces, kinked = problem.pieces, problem.kinked
    piece = pieces.containing(y)
    best, best_piece = problem.minimise_own(force, y, 0.0)
    cost, quadratic = pieces.cost(y, piece), pieces.at(pieces.quadratic, piece)
    slope = jnp.where(
        piece == best_piece,
        quadratic * (y + best) + pieces.at(pieces.linear, piece),
        (cost - pieces.cost(best, best_piece)) / (y - best),
    )
    net_force, distance = jnp.where(y == best, 0, abs(slope + force)), abs(y - best)
    rounding = ROUNDING_ULPS * jnp.finfo(y.dtype).eps * problem.degree
    pull = jnp.where(distance > ATOM_SLACK * tolerance, jnp.maximum(net_force - rounding, 0), 0)
    stretch = pull / problem.spring
    kink_pull = jnp.where(kinked, pull, 0)
    unweighted = jnp.where(kinked & (problem.degree > 0), 1 / problem.degree, 0)
    sums = (
        cost,
        net_force * distance,
        net_force * distance * unweighted,
        cost * unweighted,
        problem.degree * jnp.where(jnp.isinf(problem.spring), LINEAR_FLOOR, SQUARED_FLOOR),
        rounding,
        ((quadratic == 0) & (stretch > 0) & (problem.degree > 0)).astype(y.dtype),
        stretch,
        kink_pull / problem.lightest[None],  # kinks pass a force on, undiminished, to the lightest rule
    )
    noise = jnp.where(jnp.isnan(problem.held), rounding / jnp.maximum(problem.weakest, 2 * quadratic), 0)
    return _VariableTotals(*totals(sums, [kink_pull / problem.weakest, noise]))


def hard_part(problem: Problem, direction: PerTerm) -> PerTerm:
    return jnp.where(jnp.isinf(problem.side_weight(direction)), direction, 0)


def refutes(problem: Problem, ray: PerTerm) -> Bool[Array, ""]:
    """Whether this combination of hard terms is broken everywhere in the box, which is Farkas's lemma."""
    offset, force = problem.couplings.offset, problem.force(stored(ray))
    least = jnp.where(jnp.isnan(problem.held), jnp.minimum(force, 0), force * problem.held)
    # Rules that disagree only through the rounding of their own constants are not refuted.
    margin = 2 * jnp.finfo(offset.dtype).eps * (abs(offset) + jnp.minimum(problem.couplings.row_size, 4))
    return jnp.sum(ray * offset.astype(ray.dtype) - abs(ray) * margin.astype(ray.dtype), 0) + least.sum(0) > 0
