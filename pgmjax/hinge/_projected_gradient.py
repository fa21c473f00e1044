"""Accelerated proximal gradient steps, with exact projection onto the box and disjoint hard rules."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from .._errors import InputError
from .._xla import beside, in_loop, stored
from ._groups import Groups, PerGroup, find_groups
from ._mrf import HingeMRF
from ._pieces import Variables
from ._problem import PerTerm, Problem, within_reach
from ._solution import Iterate
from ._solver import Solver

SHORTEST_EPOCH, EPOCH_GROWTH = 12, 4
"""Momentum starts afresh with each epoch, so epochs grow faster than ADMM's."""
MOST_NEWTON_STEPS = 100
EXACT_ULPS = 32
"""A hard rule holds exactly if it is broken by no more than this, for each of its atoms."""


class ProjectedGradient(Solver):
    """A solver whose iterates always keep the hard rules.

    It needs squared or smoothed hinges, and hard ground rules that share no target.

    Attributes:
        tolerance: The largest relative duality gap.
        max_steps: When to give up. By default between 20,000 and 1,000,000, more for smaller problems.
        gap_only: Whether to certify the energy alone.
    """

    def method(self, mrf: HingeMRF) -> "_Acceleration":
        if 1 in mrf.powers:
            raise InputError(
                "ProjectedGradient needs a gradient, and this model has linear hinges. "
                "Use ADMM, or pass smoothing=0.1 to map_state"
            )
        if mrf.hard_rules_overlap:
            raise InputError(
                "ProjectedGradient needs disjoint hard rules, and here some target is in two. Use ADMM"
            )
        return _Acceleration()


class _Prepared(NamedTuple):
    stiffness: Variables  # a diagonal bound on the soft terms' Hessian
    groups: Groups | None


@dataclass(frozen=True)
class _Acceleration:
    """Nesterov's momentum, restarted when it runs uphill."""

    def epoch_length(self, steps_so_far: Int[Array, ""]) -> Int[Array, ""]:
        return jnp.maximum(steps_so_far // EPOCH_GROWTH, SHORTEST_EPOCH)

    def prepare(self, problem: Problem) -> _Prepared:
        couplings, dtype = problem.couplings, problem.degree.dtype
        weight = jnp.where(couplings.squared, jnp.maximum(*problem.sides), 0).astype(dtype)
        stiffness = problem.force(stored(2 * weight * couplings.row_size.astype(dtype)), abs)
        # Any positive bound holds for a variable without such terms.
        return _Prepared(
            jnp.where(stiffness > 0, stiffness, problem.weakest), find_groups(couplings, len(stiffness))
        )

    def run_epoch(
        self, problem: Problem, prepared: _Prepared, start: Iterate, steps: Int[Array, ""]
    ) -> Iterate:
        def step(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
            (posed, (stiffness, groups)), (y, ahead, duals, age) = in_loop((problem, prepared), state)
            force = posed.force(stored(_soft_duals(posed, ahead)))
            if groups is None:
                next_y = posed.minimise_own(force, ahead, stiffness)[0]
            else:
                next_y, duals = _project(posed, groups, force, ahead, stiffness, duals)
            uphill = jnp.sum(stiffness * (ahead - next_y) * (next_y - y), 0, keepdims=True) > 0
            age = jnp.where(uphill, 0, age + 1)
            return next_y, stored(next_y + age / (age + 3) * (next_y - y)), duals, age

        y, groups = start.primal, prepared.groups
        duals = start.dual[:0] if groups is None else groups.of_terms(start.dual)
        y, _, duals, _ = lax.fori_loop(jnp.int32(0), steps, step, (y, y, duals, jnp.zeros_like(y[:1])))
        u = _soft_duals(problem, y)
        return Iterate(y, u if groups is None else u.at[groups.term].add(duals), start.boost)


def _soft_duals(problem: Problem, y: Variables) -> PerTerm:
    residual = problem.residual(y)
    weight = jnp.where(problem.couplings.squared, problem.side_weight(residual), 0)
    return 2 * weight * within_reach(problem.couplings, residual)


def _project(
    problem: Problem, groups: Groups, force: Variables, y: Variables, stiffness: Variables, guess: PerGroup
) -> tuple[Variables, PerGroup]:
    """`minimise_own` inside the hard rules, and their duals.

    A group's residual falls piecewise linearly with its dual, so Newton's method ends on the root itself.
    Bisection takes over where the residual is flat.
    """
    pieces, coefficient = problem.pieces, beside(groups.coefficient.astype(y.dtype), y)
    offset, above, below = (
        groups.of_terms(x).astype(y.dtype) for x in (problem.couplings.offset, *problem.sides)
    )
    # A dual beyond this reach pushes every variable of its group to the edge of the box.
    resistance = abs(force) + 3 * stiffness + abs(pieces.at(pieces.linear, pieces.first)) + 2 * problem.degree
    reach = 1 + groups.total(jnp.where(coefficient != 0, resistance / abs(coefficient), 0))
    exact = EXACT_ULPS * float(jnp.finfo(y.dtype).eps) * groups.total(abs(coefficient))

    def refine(state: tuple[Array, ...]) -> tuple[Array, ...]:
        _, _, dual, low, high, _, count = state
        z, piece = problem.minimise_own(force + coefficient * groups.to_variables(dual), y, stiffness)
        moves = (
            (z > pieces.at(pieces.start, piece))
            & (z < pieces.at(pieces.end, piece))
            & jnp.isnan(problem.held)
        )
        give = jnp.where(moves, coefficient**2 / (stiffness + 2 * pieces.at(pieces.quadratic, piece)), 0)
        residual, slope = groups.total(coefficient * z) + offset, groups.total(give)
        low, high = jnp.where(residual > 0, dual, low), jnp.where(residual > 0, high, dual)
        newton = dual + residual / slope
        proposal = jnp.where((newton > low) & (newton < high), newton, (low + high) / 2)
        proposal = jnp.where((abs(residual) > exact) & (newton != dual), proposal, dual)
        proposal = jnp.clip(proposal, -below, above)
        return z, dual, proposal, low, high, jnp.any(proposal != dual), count + 1

    bracket = jnp.minimum(guess, 0) - reach, jnp.maximum(guess, 0) + reach
    state = y, guess, guess, *bracket, jnp.bool_(True), jnp.int32(0)
    z, dual, *_ = lax.while_loop(lambda state: state[-2] & (state[-1] < MOST_NEWTON_STEPS), refine, state)
    return z, dual
