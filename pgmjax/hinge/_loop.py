"""The compiled solve: epochs of steps, each followed by a certificate."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from .._status import Status
from .._xla import in_loop
from ._certificate import Certificate, Scalar, certify, hard_part, refutes
from ._plan import Plan
from ._problem import Conditions, Problem, pose
from ._solution import RUNNING, Iterate
from ._solver import Method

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
    gap_only: Bool[Array, ""]
    polish_steps: Int[Array, ""]  # until then, an optimal answer must also be polished
    max_steps: Int[Array, ""]
    pause_after: Int[Array, ""]


def advance(
    plan: Plan,
    conditions: Conditions,
    run: Run,
    limits: Limits,
    method: Method,
    quorum: Int[Array, ""] | int = 1,
) -> Run:
    """Continue until the run has a status or is due to pause; in lanes, while `quorum` of them have none.

    Every shape here is rounded up, so many problems share this, the one slow compilation.
    """
    constants = pose(plan, conditions)
    prepared = method.prepare(constants)

    def is_running(run: Run) -> Bool[Array, "*lanes"]:
        return (run.status == RUNNING) & (run.steps < limits.pause_after)

    def epoch(run: Run) -> Run:
        problem, run = in_loop(constants, run)
        running, length = is_running(run), jnp.minimum(run.epoch, limits.max_steps - run.steps)
        length = jnp.min(length, where=running, initial=limits.max_steps) if running.ndim else length
        iterate, steps = method.run_epoch(problem, prepared, run.iterate, length), run.steps + length
        certificate = certify(problem, iterate.primal, iterate.dual, limits.tolerance)
        status, iterate = _judge(problem, certificate, run.iterate, iterate, steps, limits)
        figures = certificate.energy, certificate.gap, certificate.violation
        later = Run(iterate, steps, method.epoch_length(steps), status, *figures)
        if not running.ndim:
            return later
        return jax.tree.map(
            lambda new, old: lax.select(jnp.broadcast_to(running, new.shape), new, old), later, run
        )

    # A warm start may come from other weights.
    dual = jnp.where(is_running(run)[None], constants.nearest_dual(run.iterate.dual, 0.0), run.iterate.dual)
    run = run._replace(iterate=run.iterate._replace(dual=dual))
    return lax.while_loop(lambda run: jnp.sum(is_running(run), dtype=jnp.int32) >= quorum, epoch, run)


def _judge(
    problem: Problem, certificate: Certificate, before: Iterate, after: Iterate, steps: Array, limits: Limits
) -> tuple[Int[Array, ""], Iterate]:
    """The status. If it is infeasible, the iterate's dual becomes the proof."""
    status = jnp.where(steps < limits.max_steps, RUNNING, Status.out_of_steps)
    if problem.couplings.origin is not None:

        def refute() -> tuple[Array, Array]:
            ray = hard_part(problem, after.dual - before.dual)
            refuted = suspect & refutes(problem, ray)
            return refuted, jnp.where(refuted[None], ray, after.dual)

        due = steps >= jnp.minimum(FIRST_REFUTATION, limits.max_steps)
        suspect = due & (certificate.violation > limits.tolerance)
        refuted, dual = lax.cond(suspect.any(), refute, lambda: (suspect, after.dual))
        status, after = jnp.where(refuted, Status.infeasible, status), after._replace(dual=dual)
    verdict = jnp.where(certificate.resolved, Status.converged, Status.ill_conditioned)
    finished = certificate.optimal & (certificate.polished | (steps >= limits.polish_steps))
    status = jnp.where(finished, verdict, status)
    return jnp.where(limits.gap_only & certificate.closed, Status.converged, status).astype(jnp.int32), after
