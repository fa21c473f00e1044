"""The training loop."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Float, PyTree

from ._errors import InputError, SolveError, warn
from ._objective import Objective, Scalar
from ._parameters import combine
from ._progress import Progress, bar
from ._status import Status
from .hinge._solution import Solution

SLOWED = 0.02
"""However small its gains, a run goes on while the latest are this share of all. It may just be slow."""
UNSETTLED_PATIENCE = 4
"""How many times longer to wait before the first gain, and while the loss swings above its best."""
NO_GAIN = (
    "no step improved on the starting model. If it is not the best already, the learning rate is too large, "
    "or the loss has no gradient: a MAP state that linear hinges hold needs smoothing=0.1"
)


class FitResult(NamedTuple):
    """What `fit` returns.

    Attributes:
        model: The model at the step with the least regularised loss.
        losses: The loss before each step, without the regulariser.
        status: `Status.converged` if the stopping rule ended the run, or else `Status.out_of_steps`.
    """

    model: Any
    losses: Float[np.ndarray, " steps"]
    status: Status


class Stopping(NamedTuple):
    max_steps: int
    tolerance: float
    patience: int


class _Training(NamedTuple):
    params: PyTree
    optimizer_state: optax.OptState
    solutions: list[Solution]  # one for each solve in the loss
    unit: Float[ArrayLike, ""]  # the size of the first loss, or NaN before it


def train(
    objective: Objective, optimizer: optax.GradientTransformation, params: PyTree, stopping: Stopping
) -> FitResult:
    max_steps, tolerance, patience = stopping
    with Progress("learning") as progress:
        training, status = _begin(objective, optimizer, params), Status.out_of_steps
        values, totals, least = [], [], math.inf  # without and with the regulariser
        while len(values) < max_steps and status != Status.converged:
            current = training.params
            training, value, total, waited = _checked_step(objective, optimizer, training, len(values) + 1)
            if total < least:
                least, params = total, current
            values.append(value)
            if not (waited and totals):
                totals.append(total)
            if _has_stalled(totals, tolerance, patience):
                status = Status.converged
            progress.detail = f"{bar(len(values) / max_steps)} step {len(values)}, loss {value:.6g}"
    if status == Status.converged and least == totals[0] and not objective.is_likelihood:
        warn(NO_GAIN)
    return FitResult(combine(params, objective.rest), np.array(values), status)


def _has_stalled(totals: list[float], tolerance: float, patience: int) -> bool:
    records = np.minimum.accumulate(totals)
    has_settled = records[-1] < records[0] and max(totals[-2:]) - records[-1] <= tolerance
    window = patience if has_settled else UNSETTLED_PATIENCE * patience
    enough = min(tolerance, SLOWED * (records[0] - records[-1]))
    return len(records) > window and records[-window - 1] - records[-1] <= enough


def _begin(objective: Objective, optimizer: optax.GradientTransformation, params: PyTree) -> _Training:
    """Solutions without a state stand in at first, so that every step runs one compiled program."""
    value, shapes = eqx.filter_eval_shape(Objective.loss, objective, params, [])
    if np.shape(value) != ():
        raise InputError(f"`loss` must return one number; found shape {np.shape(value)}")
    solutions = jax.tree.map(lambda leaf: np.full(leaf.shape, Status.invalid_input, leaf.dtype), shapes)
    unit = np.array(1 if objective.is_likelihood else np.nan, value.dtype)
    return _Training(params, _first_state(optimizer, params), solutions, unit)


@eqx.filter_jit
def _first_state(optimizer: optax.GradientTransformation, params: PyTree) -> optax.OptState:
    """L-BFGS starts with weak types, which would make the second step compile again."""
    state = optimizer.init(params)
    return jax.tree.map(lambda x: x.astype(x.dtype) if getattr(x, "weak_type", False) else x, state)


@eqx.filter_jit
def _step(
    objective: Objective, optimizer: optax.GradientTransformation, training: _Training
) -> tuple[_Training, Float[Array, "4"]]:
    def regularised(params: PyTree) -> tuple[Scalar, tuple[Scalar, list[Solution], Scalar]]:
        value, solutions = objective.loss(params, training.solutions)
        unit = jnp.where(jnp.isnan(training.unit), jax.lax.stop_gradient(abs(value)), training.unit)
        unit = jnp.where(unit > 0, unit, 1)
        return value / unit + objective.penalty(params), (value, solutions, unit)

    params, update = training.params, optax.with_extra_args_support(optimizer).update
    (total, (value, solutions, unit)), gradient = jax.value_and_grad(regularised, has_aux=True)(params)
    for_line_searches = {"value": total, "grad": gradient, "value_fn": lambda at: regularised(at)[0]}
    updates, state = update(gradient, training.optimizer_state, params, **for_line_searches)
    params = optax.apply_updates(params, updates)
    sizes = (optax.tree.norm(tree) for tree in (gradient, updates))
    return _Training(params, state, solutions, unit), jnp.stack([value, total, *sizes])


def _checked_step(
    objective: Objective, optimizer: optax.GradientTransformation, before: _Training, number: int
) -> tuple[_Training, float, float, bool]:
    """The next state, the loss without and with the regulariser, and whether the optimiser only waited."""
    try:
        after, figures = _step(objective, optimizer, before)
        objective.check(before.params, after.solutions)
        value, total, slope, stride = np.asarray(figures).tolist()
        if not math.isfinite(total + slope + stride):
            what = "its gradient or the optimiser's update" if math.isfinite(value) else "that"
            raise SolveError(f"the loss is {value:g}, and {what} is not finite")
    except (SolveError, eqx.EquinoxRuntimeError) as error:
        cause = str(error).rpartition("EquinoxRuntimeError: ")[2].partition("\n\n---")[0]  # not its stack
        raise SolveError(
            f"training stopped at step {number}: {cause}", getattr(error, "solution", None)
        ) from None
    return after, value, total, stride == 0 < slope
