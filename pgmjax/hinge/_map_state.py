"""The most probable state of a hinge-loss MRF."""

import math

import equinox as eqx
import jax
import numpy as np
from jax import lax
from jaxtyping import ArrayLike, Float

from .._errors import InputError, SolveError
from .._status import Status
from .._xla import is_traced
from ._admm import ADMM
from ._batch import batch_axis
from ._conflicts import describe_conflict
from ._derivative import differentiable
from ._mrf import HingeMRF, State, check_model
from ._smoothing import smoothed, smoothed_term_count
from ._solution import EXPLANATIONS, Solution, standing
from ._solve import solve
from ._solver import Solver


def map_state(
    mrf: HingeMRF,
    solver: Solver | None = None,
    *,
    start: Solution | Float[ArrayLike, "*batch targets"] | None = None,
    evidence: Float[ArrayLike, "*batch targets"] | None = None,
    smoothing: float = 0.0,
    throw: bool = True,
) -> Solution:
    """Minimise the energy over the unit box, subject to the hard rules.

    The solution's `value` and `energy` are differentiable in the weights, the inputs and the evidence.
    Any of those may have a leading batch axis, and the model may be a `stack`.

    Args:
        mrf: The model.
        solver: `ADMM()`, the default, or `ProjectedGradient()`, with its tolerance and step limit.
        start: A solution of the same grounding, perhaps under other weights, inputs or evidence, or a state.
        evidence: Values at which to hold targets; NaN leaves a target free.
        smoothing: Makes each linear hinge quadratic up to this distance. Without it, a state that linear
            hinges hold at their kinks does not move with their weights, and so has no gradient in them.
        throw: Whether to raise unless the answer is certified. If false, check `solution.status`.

    Raises:
        SolveError: For any status but `Status.converged`. Under `jit` or `vmap`, Equinox's runtime error.
    """
    check_model(mrf)
    if not isinstance(solver := solver or ADMM(), Solver):
        raise InputError(f"expected a solver, such as `ADMM()` or `ProjectedGradient()`; found {solver!r}")
    if not is_traced(smoothing) and not 0 <= smoothing < math.inf:
        raise InputError(f"the smoothing must be finite and not negative; found {smoothing}")
    smooths = 1 in mrf.powers and (is_traced(smoothing) or smoothing > 0)
    evidence = None if evidence is None else mrf.as_state(evidence, "evidence")
    start = _checked_start(mrf, start, smooths)
    traced = is_traced((mrf, start, evidence, smoothing))

    def member(mrf: HingeMRF, start: Solution | State | None, evidence: State | None) -> Solution:
        mrf = smoothed(mrf, smoothing) if smooths else mrf
        if not traced:
            return solve(mrf, solver, start, evidence)
        constants, start, held = lax.stop_gradient((mrf, start, evidence))
        solution = solve(constants, solver, start, held)
        if throw:  # before the derivative uses it, or a bare gradient would skip the check
            solution = _checked(constants, solution)
        return differentiable(mrf, evidence, solution, solver, throw)

    solution = mrf.each(member, start, evidence)
    return _checked(mrf, solution) if throw and not traced else solution


def _checked_start(
    mrf: HingeMRF, start: Solution | ArrayLike | None, smooths: bool
) -> Solution | State | None:
    if not isinstance(start, Solution):
        return None if start is None else mrf.as_state(start, "start")
    term_counts = mrf.plan.couplings.offset.shape[-1], smoothed_term_count(mrf)
    targets, variables, terms = (part.shape[-1] for part in (start.value, *start.state[:2]))
    if (targets, variables) != (mrf.target_count, mrf.plan.initial.shape[-1]) or terms not in term_counts:
        raise InputError("`start` is a solution of another grounding")
    return start if terms == term_counts[bool(smooths)] else start.value


def _checked(mrf: HingeMRF, solution: Solution) -> Solution:
    if is_traced(solution.status):
        messages = [EXPLANATIONS.get(status, "") for status in Status]
        return eqx.branched_error_if(solution, solution.status != Status.converged, solution.status, messages)
    if np.any(np.asarray(solution.status) != Status.converged):
        raise failure(mrf, solution)
    return solution


def failure(mrf: HingeMRF | None, solution: Solution) -> SolveError:
    """The error for a solution that is not certified, or for the first such member of a batch.

    With the model, it names the rules or weights at fault.
    """
    whole, place = solution, ""
    if batch_axis(solution) is not None:
        failed = np.flatnonzero(np.asarray(solution.status) != Status.converged)
        place = f"in member {failed[0]} of the batch ({len(failed):,} failed), "
        solution = jax.tree.map(lambda leaf: leaf[failed[0]], solution)
        mrf = jax.tree.map(lambda leaf: leaf[failed[0]], mrf) if mrf and mrf.is_stack else mrf
    status = Status(int(solution.status))
    message = place + EXPLANATIONS[status]
    if mrf and status == Status.infeasible:
        message += describe_conflict(mrf, solution)
    elif status == Status.out_of_steps:
        message += f" ({standing(solution.steps, solution.gap, solution.violation)})"
    elif mrf and status == Status.ill_conditioned:
        weights = np.asarray(mrf.weights)
        message += f" (they run from {weights[weights > 0].min():.3g} to {weights.max():.3g})"
    return SolveError(message, whole)
