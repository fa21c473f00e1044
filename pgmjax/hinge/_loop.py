"""The compiled solve: epochs of steps, each followed by a certificate."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from ._admm import EPOCH_GROWTH, Schedule, base_penalty, nearest_dual, run_epoch
from ._certificate import Certificate, Scalar, certify, hard_part, refutes
from ._plan import Plan
from ._problem import Conditions, Problem, weigh
from ._solution import RUNNING, Iterate, Status
from ._xla import in_loop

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
    polish_steps: Int[Array, ""]  # until then, an optimal answer must also be polished
    max_steps: Int[Array, ""]
    pause_after: Int[Array, ""]


def _advance(plan: Plan, conditions: Conditions, run: Run, limits: Limits, schedule: Schedule) -> Run:
    """Continue until the run has a status or is due to pause.

    Every shape here is rounded up, so many problems share this, the one slow compilation.
    """
    constants = weigh(plan, conditions)
    base = base_penalty(constants)

    def epoch(run: Run) -> Run:
        problem, run = in_loop(constants, run)
        length = jnp.minimum(run.epoch, limits.max_steps - run.steps)
        iterate, steps = run_epoch(problem, schedule, base, run.iterate, length), run.steps + length
        certificate = certify(problem, iterate.primal, iterate.dual, limits.tolerance)
        status, iterate = _judge(problem, certificate, run.iterate, iterate, steps, limits)
        next_epoch = jnp.maximum(steps // EPOCH_GROWTH, schedule.shortest_epoch)
        return Run(
            iterate, steps, next_epoch, status, certificate.energy, certificate.gap, certificate.violation
        )

    # A warm start may come from other weights.
    run = run._replace(iterate=run.iterate._replace(dual=nearest_dual(constants, run.iterate.dual, 0.0)))
    return lax.while_loop(lambda run: (run.status == RUNNING) & (run.steps < limits.pause_after), epoch, run)


advance = jax.jit(_advance, static_argnames="schedule")
advance_in_place = jax.jit(_advance, static_argnames="schedule", donate_argnames="run")


def _judge(
    problem: Problem, certificate: Certificate, before: Iterate, after: Iterate, steps: Array, limits: Limits
) -> tuple[Int[Array, ""], Iterate]:
    """The status. If it is infeasible, the iterate's dual becomes the proof."""
    status = jnp.where(steps < limits.max_steps, RUNNING, Status.out_of_steps)
    if problem.couplings.origin is not None:

        def refute() -> tuple[Array, Array]:
            ray = hard_part(problem, after.dual - before.dual)
            refuted = refutes(problem, ray)
            return refuted, jnp.where(refuted, ray, after.dual)

        due = steps >= jnp.minimum(FIRST_REFUTATION, limits.max_steps)
        suspect = due & (certificate.violation > limits.tolerance)
        refuted, dual = lax.cond(suspect, refute, lambda: (jnp.bool_(False), after.dual))
        status, after = jnp.where(refuted, Status.infeasible, status), after._replace(dual=dual)
    verdict = jnp.where(certificate.resolved, Status.converged, Status.ill_conditioned)
    finished = certificate.optimal & (certificate.polished | (steps >= limits.polish_steps))
    return jnp.where(finished, verdict, status).astype(jnp.int32), after
