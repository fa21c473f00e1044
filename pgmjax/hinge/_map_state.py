"""The most probable state of a hinge-loss MRF."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._errors import InputError, SolveError
from .._progress import Progress
from ._admm import ADMM, KINKED, SMOOTH
from ._conflicts import describe_conflict
from ._loop import Limits, Run, advance
from ._mrf import HingeMRF
from ._solution import EXPLANATIONS, RUNNING, Iterate, Solution, Status

# Work is counted in steps times the problem's terms and variables; a CPU does about 2e8 in a second.
WORK_BETWEEN_REPORTS = 2 * 10**8
DEFAULT_WORK = 10**10
WARM_BOOST = 30.0
"""Penalties that suited the end of one solve carry over to the next only within this factor."""


def map_state(
    mrf: HingeMRF,
    solver: ADMM | None = None,
    *,
    start: Solution | Float[ArrayLike, " targets"] | None = None,
    evidence: Float[ArrayLike, " targets"] | None = None,
    throw: bool = True,
) -> Solution:
    """Minimise the energy over the unit box, subject to the hard rules.

    Args:
        mrf: The model.
        solver: Its tolerance and step limit; `ADMM()` by default.
        start: A solution of the same grounding, perhaps under other weights or evidence, or a state.
        evidence: Values at which to hold targets; NaN leaves a target free.
        throw: Whether to raise unless the answer is certified. If false, check `solution.status`.

    Raises:
        SolveError: For any status but `Status.converged`. Under `jit` or `vmap`, Equinox's runtime error.
    """
    if not isinstance(mrf, HingeMRF):
        raise InputError(f"expected a HingeMRF, such as `grounding.mrf`; found {type(mrf).__name__}")
    solver = solver or ADMM()
    evidence = None if evidence is None else mrf.as_state(evidence, "evidence")
    if not isinstance(start, Solution | None):
        start = mrf.as_state(start, "start")
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((mrf, start, evidence)))
    # Slow modes hide below float32's rounding, so iterates are 64-bit whatever the model's precision.
    with jax.enable_x64(True):
        solution = _solve(mrf, solver, start, evidence, traced)
    if not throw:
        return solution
    if isinstance(solution.status, jax.core.Tracer):
        messages = [EXPLANATIONS.get(status, "") for status in Status]
        return eqx.branched_error_if(solution, solution.status != Status.converged, solution.status, messages)
    if (status := Status(int(solution.status))) != Status.converged:
        raise SolveError(_failure(mrf, solution, status), solution)
    return solution


def _solve(
    mrf: HingeMRF, solver: ADMM, start: Solution | Array | None, evidence: Array | None, traced: bool
) -> Solution:
    schedule = KINKED if mrf.has_linear_rules else SMOOTH
    size = len(mrf.plan.initial) + len(mrf.plan.couplings.offset)
    max_steps = solver.max_steps or min(max(DEFAULT_WORK // size, 20_000), 1_000_000)
    first_epoch = 0 if isinstance(start, Solution) else schedule.shortest_epoch
    counters = map(np.int32, (0, first_epoch, RUNNING))
    run = Run(_first_iterate(mrf, start), *counters, *np.full(3, np.nan))

    def resume(run: Run, pause_after: int) -> tuple[Run, Solution]:
        limits = Limits(np.float64(solver.tolerance), np.int32(max_steps), np.int32(pause_after))
        return advance(mrf.plan, mrf.squared, mrf.weights, evidence, run, limits, schedule)

    # Outside a trace the loop pauses now and then, to report progress and to let Ctrl-C through.
    stride = max_steps if traced else max(WORK_BETWEEN_REPORTS // size, 1)
    with Progress("solving") as progress:
        run, solution = resume(run, stride)
        while not isinstance(run.status, jax.core.Tracer) and int(run.status) == RUNNING:
            progress.detail = f"at step {int(run.steps):,}: gap {run.gap:.1e}, violation {run.violation:.1e}"
            run, solution = resume(run, int(run.steps) + stride)
    return eqx.tree_at(lambda solution: solution.value, solution, solution.value[: mrf.target_count])


def _first_iterate(mrf: HingeMRF, start: Solution | Array | None) -> Iterate:
    plan = mrf.plan
    if isinstance(start, Solution):
        shapes = start.value.shape, start.state.primal.shape, start.state.dual.shape
        if shapes != ((mrf.target_count,), plan.initial.shape, plan.couplings.offset.shape):
            raise InputError("`start` is a solution of another grounding")
        return _warm(start.state, start.status)
    primal = plan.initial.astype(jnp.float64)
    if start is not None:
        primal = primal.at[plan.variable[: len(start)]].set(
            jnp.clip(jnp.nan_to_num(start), 0, 1).astype(primal.dtype)
        )
    return Iterate(primal, np.zeros(len(plan.couplings.offset)), np.ones(len(plan.couplings.offset)))


@jax.jit
def _warm(state: Iterate, status: Array) -> Iterate:
    primal, dual, boost = (jnp.nan_to_num(part.astype(jnp.float64)) for part in state)
    return Iterate(
        primal, jnp.where(status == Status.infeasible, 0, dual), jnp.clip(boost, 1 / WARM_BOOST, WARM_BOOST)
    )


def _failure(mrf: HingeMRF, solution: Solution, status: Status) -> str:
    if status == Status.infeasible:
        return EXPLANATIONS[status] + describe_conflict(mrf, solution)
    if status == Status.out_of_steps:
        figures = f"after {int(solution.steps):,} steps the gap is {solution.gap:.1e} and the violation {solution.violation:.1e}"
        return f"{EXPLANATIONS[status]} ({figures})"
    return EXPLANATIONS[status]
