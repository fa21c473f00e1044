"""The most probable state of a hinge-loss MRF."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jaxtyping import Array, ArrayLike, Float, Int

from .._errors import InputError, SolveError
from .._progress import Progress
from ._admm import ADMM, SCHEDULES
from ._conflicts import describe_conflict
from ._loop import Limits, Run, advance, advance_in_place
from ._mrf import HingeMRF
from ._problem import Conditions
from ._solution import EXPLANATIONS, RUNNING, Iterate, Solution, Status
from ._xla import take

# Work is counted in steps times the problem's terms and variables; two CPU cores do about 2e8 in a second.
WORK_BETWEEN_REPORTS = 4 * 10**8
POLISHING_WORK = 10**8
DEFAULT_WORK = 10**10
WARM_BOOST = 30.0
"""Penalties that suited the end of one solve carry over to the next only within this factor."""

State = Float[Array, " targets"]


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
    evidence = None if evidence is None else mrf.as_state(evidence, "evidence")
    if isinstance(start, Solution):
        shapes = start.value.shape, start.state.primal.shape, start.state.dual.shape
        if shapes != (mrf.variable.shape, mrf.plan.initial.shape, mrf.plan.couplings.offset.shape):
            raise InputError("`start` is a solution of another grounding")
    elif start is not None:
        start = mrf.as_state(start, "start")
    # Slow modes hide below float32's rounding, so iterates are 64-bit whatever the model's precision.
    with jax.enable_x64(True):
        solution = _solve(mrf, solver or ADMM(), start, evidence)
    return _checked(mrf, solution) if throw else solution


def _solve(mrf: HingeMRF, solver: ADMM, start: Solution | State | None, evidence: State | None) -> Solution:
    schedule = SCHEDULES[mrf.powers]
    size = len(mrf.plan.initial) + len(mrf.plan.couplings.offset)
    max_steps = solver.max_steps or min(max(DEFAULT_WORK // size, 20_000), 1_000_000)
    polish_steps = min(POLISHING_WORK // size, 20_000, max_steps)
    tolerance = np.float64(solver.tolerance)
    conditions, iterate, status = _begin(mrf, start, evidence, tolerance)
    first_epoch = 0 if isinstance(start, Solution) else schedule.shortest_epoch
    run = Run(iterate, np.int32(0), np.int32(first_epoch), status, *np.full(3, np.nan))  # pyright: ignore

    def limits(pause_after: int) -> Limits:
        return Limits(tolerance, *map(np.int32, (polish_steps, max_steps, pause_after)))  # pyright: ignore

    if any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves((mrf, conditions, run))):
        run = advance(mrf.plan, conditions, run, limits(max_steps), schedule)
        return _finish(mrf.variable, run, mrf.weights.dtype)
    # Outside a trace the loop pauses now and then, to report progress and to let Ctrl-C through.
    stride = max(WORK_BETWEEN_REPORTS // size, 1)
    with Progress("solving") as progress:
        while True:
            run = advance_in_place(mrf.plan, conditions, run, limits(int(run.steps) + stride), schedule)
            if int(run.status) != RUNNING:
                return _finish(mrf.variable, run, mrf.weights.dtype)
            progress.detail = _standing(run)


@jax.jit
def _begin(
    mrf: HingeMRF, start: Solution | State | None, evidence: State | None, tolerance: Float[ArrayLike, ""]
) -> tuple[Conditions, Iterate, Int[Array, ""]]:
    """The inputs in terms of the plan, and a status if they rule out a solve."""
    plan, status = mrf.plan, jnp.int32(RUNNING)
    held = jnp.full(len(plan.initial), jnp.nan, jnp.float64)
    if evidence is not None:
        evidence = evidence.astype(held.dtype)
        highest = jnp.full_like(held, -1).at[mrf.variable].max(jnp.where(jnp.isnan(evidence), -1, evidence))
        held = jnp.where(highest < 0, held, highest)
        # Atoms that hard rules make equal share a variable.
        status = jnp.where(
            jnp.any(take(held, mrf.variable) - evidence > tolerance), Status.infeasible, status
        )
        status = jnp.where(jnp.any((evidence < 0) | (evidence > 1)), Status.invalid_input, status)
    status = jnp.where(jnp.all(jnp.isfinite(mrf.weights) & (mrf.weights >= 0)), status, Status.invalid_input)

    primal, dual = plan.initial.astype(held.dtype), jnp.zeros(len(plan.couplings.offset), held.dtype)
    boost = jnp.ones_like(dual)
    if isinstance(start, Solution):
        primal, dual, boost = (jnp.nan_to_num(part.astype(held.dtype)) for part in start.state)
        dual = jnp.where(start.status == Status.infeasible, 0, dual)
        boost = jnp.clip(boost, 1 / WARM_BOOST, WARM_BOOST)
    elif start is not None:
        primal = primal.at[mrf.variable].set(jnp.clip(jnp.nan_to_num(start), 0, 1).astype(held.dtype))
    iterate = Iterate(jnp.where(jnp.isnan(held), primal, held), dual, boost)

    beyond_rules = np.zeros(len(plan.squared) - len(mrf.weights))
    beyond_rules[0] = np.inf
    weights = jnp.concatenate([mrf.weights.astype(held.dtype), beyond_rules])
    return Conditions(weights, held), iterate, status.astype(jnp.int32)


@jax.jit(static_argnames="dtype")
def _finish(variable: Int[Array, " targets"], run: Run, dtype: np.dtype) -> Solution:
    figures = take(run.iterate.primal, variable), run.energy, run.gap, run.violation
    state = Iterate(*(part.astype(dtype) for part in run.iterate))
    value, energy, gap, violation = (figure.astype(dtype) for figure in figures)
    return Solution(value, energy, gap, violation, run.steps, run.status, state)


def _standing(run: Run | Solution) -> str:
    return f"at step {int(run.steps):,}: gap {run.gap:.1e}, violation {run.violation:.1e}"


def _checked(mrf: HingeMRF, solution: Solution) -> Solution:
    if isinstance(solution.status, Tracer):
        messages = [EXPLANATIONS.get(status, "") for status in Status]
        return eqx.branched_error_if(solution, solution.status != Status.converged, solution.status, messages)
    status = Status(int(solution.status))
    if status == Status.converged:
        return solution
    message = EXPLANATIONS[status]
    if status == Status.infeasible:
        message += describe_conflict(mrf, solution)
    elif status == Status.out_of_steps:
        message += f" ({_standing(solution)})"
    elif status == Status.ill_conditioned:
        weights = np.asarray(mrf.weights)
        message += f" (they run from {weights[weights > 0].min():.3g} to {weights.max():.3g})"
    raise SolveError(message, solution)
