"""The compiled solve: epochs of steps, each followed by a certificate."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ._admm import EPOCH_GROWTH, Schedule, base_penalty, nearest_dual, run_epoch
from ._certificate import Scalar, certify, hard_part, refutes
from ._pieces import Variables
from ._presolve import Plan
from ._problem import weigh
from ._solution import RUNNING, Iterate, Solution, Status
from ._sparse import take

FIRST_REFUTATION = 60
"""Before this many steps, a broken hard rule is no reason to suspect the problem."""


class Run(NamedTuple):
    """A solve in progress."""

    iterate: Iterate
    steps: Int[Array, ""]
    epoch: Int[Array, ""]  # the steps to take before the next certificate
    status: Int[Array, ""]
    energy: Scalar
    gap: Scalar
    violation: Scalar


class Limits(NamedTuple):
    tolerance: Scalar
    max_steps: Int[Array, ""]
    pause_after: Int[Array, ""]


@partial(jax.jit, static_argnames="schedule")
def advance(
    plan: Plan,
    squared: Bool[Array, " rules"],
    weights: Float[Array, " rules"],
    evidence: Float[Array, " atoms"] | None,
    run: Run,
    limits: Limits,
    schedule: Schedule,
) -> tuple[Run, Solution]:
    """Continue until the run has a status or is due to pause. Call it with 64-bit types enabled."""
    held, status = _apply_evidence(plan, evidence, limits.tolerance)
    status = jnp.where(jnp.all(jnp.isfinite(weights) & (weights >= 0)), status, Status.invalid_input)
    problem = weigh(plan, squared, weights, held)
    base = base_penalty(problem)

    def epoch(run: Run) -> Run:
        length = jnp.minimum(run.epoch, limits.max_steps - run.steps)
        iterate, steps = run_epoch(problem, schedule, base, run.iterate, length), run.steps + length
        certificate = certify(problem, iterate.primal, iterate.dual, limits.tolerance)

        def refute() -> tuple[Array, Array]:
            ray = hard_part(problem, iterate.dual - run.iterate.dual)
            refuted = refutes(problem, ray)
            return refuted, jnp.where(refuted, ray, iterate.dual)

        suspect = (certificate.violation > limits.tolerance) & (
            steps >= jnp.minimum(FIRST_REFUTATION, limits.max_steps)
        )
        refuted, dual = lax.cond(suspect, refute, lambda: (jnp.bool_(False), iterate.dual))
        status = jnp.where(steps < limits.max_steps, RUNNING, Status.out_of_steps)
        status = jnp.where(refuted, Status.infeasible, status)
        verdict = jnp.where(certificate.resolved, Status.converged, Status.ill_conditioned)
        status = jnp.where(certificate.optimal, verdict, status).astype(jnp.int32)
        next_epoch = jnp.maximum(steps // EPOCH_GROWTH, schedule.shortest_epoch)
        return Run(iterate._replace(dual=dual), steps, next_epoch, status, *certificate[:3])

    # A warm start may come from other weights or evidence.
    primal, dual, boost = run.iterate
    start = Iterate(jnp.where(jnp.isnan(held), primal, held), nearest_dual(problem, dual, 0.0), boost)
    run = run._replace(iterate=start, status=status.astype(jnp.int32))
    run = lax.while_loop(lambda run: (run.status == RUNNING) & (run.steps < limits.pause_after), epoch, run)
    value = take(run.iterate.primal, plan.variable)
    solution = Solution(value, run.energy, run.gap, run.violation, run.steps, run.status, run.iterate)
    return run, jax.tree.map(lambda x: x.astype(weights.dtype) if x.dtype == held.dtype else x, solution)


def _apply_evidence(
    plan: Plan, evidence: Float[Array, " atoms"] | None, tolerance: Scalar
) -> tuple[Variables, Array]:
    """The value at which each variable is held, and a status if the evidence rules out a solve."""
    free = jnp.full(len(plan.initial), jnp.nan, jnp.float64)
    if evidence is None:
        return free, jnp.int32(RUNNING)
    evidence, variable = evidence.astype(free.dtype), plan.variable[: len(evidence)]
    highest = jnp.full_like(free, -1).at[variable].max(jnp.where(jnp.isnan(evidence), -1, evidence))
    # Atoms that hard rules make equal share a variable.
    status = jnp.where(jnp.any(take(highest, variable) - evidence > tolerance), Status.infeasible, RUNNING)
    status = jnp.where(jnp.any((evidence < 0) | (evidence > 1)), Status.invalid_input, status)
    return jnp.where(highest < 0, free, highest), status
