"""One solve, from a model's arrays to a `Solution`, without derivatives."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from .._progress import Progress
from .._status import Status
from .._xla import add_at, is_traced, take
from ._lanes import advance_batchable
from ._loop import Limits, Run, advance
from ._mrf import HingeMRF, State
from ._problem import Conditions
from ._solution import RUNNING, Iterate, Solution, standing
from ._solver import Method, Solver

# Work is counted in steps times the problem's terms and variables; two CPU cores do about 2e8 in a second.
WORK_BETWEEN_REPORTS = 4 * 10**8
POLISHING_WORK = 10**8
DEFAULT_WORK = 10**10
WARM_BOOST = 30.0
"""Penalties that suited the end of one solve carry over to the next only within this factor."""

_advance_in_place = jax.jit(advance, static_argnames="method", donate_argnames="run")


def solve(mrf: HingeMRF, solver: Solver, start: Solution | State | None, evidence: State | None) -> Solution:
    method, max_steps = solver.method(mrf), step_limit(mrf, solver)
    polish_steps, tolerance = (
        min(POLISHING_WORK // problem_size(mrf), 20_000, max_steps),
        np.float64(solver.tolerance),
    )

    def limits(pause_after: int) -> Limits:
        steps = map(np.int32, (polish_steps, max_steps, pause_after))
        return Limits(tolerance, np.bool_(solver.gap_only), *steps)  # pyright: ignore

    # Slow modes hide below float32's rounding, so iterates are 64-bit whatever the model's precision.
    with jax.enable_x64(True):
        conditions, run = _begin(mrf, start, evidence, tolerance, method)
        if is_traced((mrf, conditions, run)):
            run = advance_batchable(mrf.plan, conditions, run, limits(max_steps), method)
            return _finish(mrf.variable, run, mrf.weights.dtype)
        # Outside a trace the loop pauses now and then, to report progress and to let Ctrl-C through.
        stride = max(WORK_BETWEEN_REPORTS // problem_size(mrf), 1)
        with Progress("solving") as progress:
            while True:
                run = _advance_in_place(mrf.plan, conditions, run, limits(int(run.steps) + stride), method)
                if int(run.status) != RUNNING:
                    return _finish(mrf.variable, run, mrf.weights.dtype)
                progress.detail = standing(run.steps, run.gap, run.violation)


def step_limit(mrf: HingeMRF, solver: Solver) -> int:
    return solver.max_steps or min(max(DEFAULT_WORK // problem_size(mrf), 20_000), 1_000_000)


def problem_size(mrf: HingeMRF) -> int:
    return len(mrf.plan.initial) + len(mrf.plan.couplings.offset)


def conditions_of(mrf: HingeMRF, evidence: State | None) -> Conditions:
    """All that a solution depends on smoothly, as the plan numbers it."""
    count, dtype = len(mrf.plan.initial), mrf.weights.dtype
    held = jnp.full(count, jnp.nan, dtype)
    if evidence is not None:  # atoms that hard rules make equal share a variable
        given = ~(jnp.isnan(evidence) | mrf.is_padding)
        atoms = add_at(count, mrf.variable, given.astype(dtype))
        mean = add_at(count, mrf.variable, jnp.where(given, evidence, 0)) / jnp.maximum(atoms, 1)
        held = jnp.where(atoms > 0, mean, held)
    beyond_rules = np.zeros(len(mrf.plan.squared) - len(mrf.weights), dtype)
    beyond_rules[0] = np.inf
    return Conditions(jnp.concatenate([mrf.weights, beyond_rules]), mrf.input_values(), held)


@jax.jit(static_argnames="method")
def _begin(
    mrf: HingeMRF,
    start: Solution | State | None,
    evidence: State | None,
    tolerance: Float[ArrayLike, ""],
    method: Method,
) -> tuple[Conditions, Run]:
    conditions = Conditions(*(part.astype(jnp.float64) for part in conditions_of(mrf, evidence)))
    plan, held = mrf.plan, conditions.held
    primal, dual = plan.initial.astype(held.dtype), jnp.zeros(len(plan.couplings.offset), held.dtype)
    boost, steps = jnp.ones_like(dual), jnp.int32(0)
    epoch = method.epoch_length(steps)
    if isinstance(start, Solution):
        primal, dual, boost = (
            jnp.where(start.has_state, jnp.nan_to_num(warm.astype(held.dtype)), cold)
            for warm, cold in zip(start.state, (primal, dual, boost), strict=True)
        )
        boost = jnp.clip(boost, 1 / WARM_BOOST, WARM_BOOST)
        epoch = jnp.where(start.status == Status.converged, 0, epoch)  # it may be the answer already
    elif start is not None:
        primal = primal.at[mrf.variable].set(jnp.clip(jnp.nan_to_num(start), 0, 1).astype(held.dtype))
    iterate = Iterate(jnp.where(jnp.isnan(held), primal, held), dual, boost)
    status = _first_status(mrf, conditions, evidence, tolerance)
    return conditions, Run(
        iterate, steps, epoch, status, *(jnp.full((), jnp.nan, held.dtype) for _ in range(3))
    )


def _first_status(
    mrf: HingeMRF, conditions: Conditions, evidence: State | None, tolerance: Float[ArrayLike, ""]
) -> Int[Array, ""]:
    """`RUNNING`, unless the conditions rule out a solve."""
    status, inputs = jnp.int32(RUNNING), conditions.inputs
    valid = jnp.all(jnp.isfinite(mrf.weights) & (mrf.weights >= 0)) & jnp.all((inputs >= 0) & (inputs <= 1))
    if evidence is not None:
        spread = abs(take(conditions.held, mrf.variable) - evidence.astype(inputs.dtype))
        slack = jnp.maximum(tolerance / 2, 4 * float(jnp.finfo(evidence.dtype).eps))
        status = jnp.where(jnp.any(spread > slack), Status.infeasible, status)
        valid &= ~jnp.any((evidence < 0) | (evidence > 1))
    return jnp.where(valid, status, Status.invalid_input).astype(jnp.int32)


@jax.jit(static_argnames="dtype")
def _finish(variable: Int[Array, " targets"], run: Run, dtype: np.dtype) -> Solution:
    figures = take(run.iterate.primal, variable), run.energy, run.gap, run.violation
    state = Iterate(*(part.astype(dtype) for part in run.iterate))
    value, energy, gap, violation = (figure.astype(dtype) for figure in figures)
    return Solution(value, energy, gap, violation, run.steps, run.status, state)
