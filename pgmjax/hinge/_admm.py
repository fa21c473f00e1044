"""Consensus ADMM in primal-dual form, with one dual number and one penalty for each term."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from .._xla import in_loop, stored, totals
from ._mrf import HingeMRF
from ._pieces import Variables
from ._problem import PerTerm, Problem
from ._solution import Iterate
from ._solver import Solver

HARD_PENALTY = 0.3
"""A hard term starts at this share of the mean weight on its variables."""
BOOST_LIMIT = 1e12
EPOCH_GROWTH = 10
"""An epoch lasts at least the steps so far, divided by this."""


class ADMM(Solver):
    """The default solver, which applies to every model.

    Attributes:
        tolerance: The largest relative duality gap, and the largest violation of a hard rule.
        max_steps: When to give up. By default between 20,000 and 1,000,000, more for smaller problems.
        gap_only: Whether to certify the energy alone. That is sooner, but a light atom may be far off.
    """

    def method(self, mrf: HingeMRF) -> "Schedule":
        return SCHEDULES[mrf.powers]


class Schedule(NamedTuple):
    """How to iterate between restarts, and how to move the penalties at each."""

    shortest_epoch: int
    relaxation: float
    halpern: bool  # whether to pull towards the epoch's first iterate
    dual_bias: float  # above 1, favours larger penalties
    pooling: float  # how much of the whole problem's movement counts towards each term's
    largest_change: float

    def epoch_length(self, steps_so_far: Int[Array, ""]) -> Int[Array, ""]:
        return jnp.maximum(steps_so_far // EPOCH_GROWTH, self.shortest_epoch)

    def prepare(self, problem: Problem) -> PerTerm:
        return _base_penalty(problem)

    def run_epoch(
        self, problem: Problem, prepared: PerTerm, start: Iterate, steps: Int[Array, ""]
    ) -> Iterate:
        return _run_epoch(problem, self, prepared, start, steps)


SQUARED = Schedule(12, relaxation=1.7, halpern=False, dual_bias=1.2, pooling=0.2, largest_change=3.0)
MIXED = SQUARED._replace(pooling=0.03, largest_change=5.0)
# With no squared hinge to damp them, plain iterates circle the optimum. Halpern's iteration averages them.
LINEAR = Schedule(20, relaxation=2.0, halpern=True, dual_bias=1.6, pooling=1e-3, largest_change=2.0)
SCHEDULES = {frozenset({2}): SQUARED, frozenset({1, 2}): MIXED, frozenset({1}): LINEAR, frozenset(): SQUARED}
"""By the powers of a model's hinges."""


def _base_penalty(problem: Problem) -> PerTerm:
    """Proportional to the weights, so that scaling those of one component changes nothing."""
    soft = jnp.maximum(*problem.sides).astype(problem.degree.dtype)
    if problem.couplings.origin is None:
        return soft
    around = problem.row_mean(stored(jnp.maximum(problem.degree, problem.weakest)))
    return jnp.where(jnp.isinf(soft), jnp.where(around > 0, HARD_PENALTY * around, 1), soft)


def _run_epoch(
    problem: Problem, schedule: Schedule, base: PerTerm, start: Iterate, steps: Int[Array, ""]
) -> Iterate:
    """Take some steps at fixed penalties, then adapt the penalties to what moved."""
    penalty = stored(base * start.boost)
    stiffness = problem.force(penalty, abs)
    row_size = problem.couplings.row_size
    constants = problem, (penalty / row_size.astype(penalty.dtype)).astype(row_size.dtype)

    def step(k: Int[Array, ""], state: tuple[Variables, PerTerm]) -> tuple[Variables, PerTerm]:
        (problem, dual_step), (y, u) = in_loop(constants, state)
        dual_step = dual_step.astype(u.dtype)
        next_y = stored(problem.minimise_own(problem.force(u), y, stiffness)[0])
        residual = problem.residual(stored(2 * next_y - y))
        next_u = problem.nearest_dual(u + dual_step * residual, dual_step)

        def relax(old: Array, new: Array, anchor: Array) -> Array:
            relaxed = old + schedule.relaxation * (new - old)
            if schedule.halpern:
                relaxed += (anchor - relaxed) * (1 / (k + 2).astype(old.dtype))
            return jnp.where(k == steps - 1, new, relaxed)  # only `new` is sure to be in its domain

        return relax(y, next_y, start.primal), relax(u, next_u, start.dual)

    y, u = lax.fori_loop(jnp.int32(0), steps, step, (start.primal, start.dual))
    # Along a chain primal and dual move alike at any penalty, so a lasting bias would raise it without end.
    bias = 1 + (schedule.dual_bias - 1) * jnp.minimum(schedule.shortest_epoch / steps.astype(u.dtype), 1)
    change = _penalty_change(problem, schedule, base, start.boost, y - start.primal, bias * (u - start.dual))
    return Iterate(y, u, jnp.clip(start.boost * change, 1 / BOOST_LIMIT, BOOST_LIMIT))


def _penalty_change(
    problem: Problem, schedule: Schedule, base: PerTerm, boost: PerTerm, dy: Variables, du: PerTerm
) -> PerTerm:
    """Halfway, in logarithms, to the penalty at which a term's dual moves as far as its variables.

    Slack terms then stop slowing their variables, and each region of the graph finds its own scale.
    """
    penalty = base * boost
    primal = problem.row_mean(stored(dy * dy))
    dual = jnp.where(penalty > 0, du / penalty, 0) ** 2

    all_primal, all_dual, all_penalty, all_weighted = totals(
        [penalty * primal, penalty * dual, penalty, penalty * boost * (primal + dual)]
    )
    moving_boost = (all_weighted / (all_primal + all_dual))[None]
    shared_primal, shared_dual = ((schedule.pooling / all_penalty * x)[None] for x in (all_primal, all_dual))
    # A term that hardly moves follows the whole problem. It may be frozen by too high a penalty, so it is
    # also drawn down to the boost of the terms that do move.
    excess = jnp.maximum(boost / moving_boost, 1)
    ratio = jnp.sqrt(jnp.sqrt((dual + shared_dual / excess**2) / (primal + shared_primal)))
    limit = schedule.largest_change
    return jnp.clip(jnp.where(jnp.isnan(ratio), 1, ratio), 1 / limit, limit)
