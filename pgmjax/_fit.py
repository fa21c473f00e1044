"""The training loop."""

import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Float, PyTree

from . import losses
from ._errors import InputError, SolveError
from ._parameters import Learn, combine, is_own, off_zero, partition
from ._progress import Progress, bar
from .hinge._admm import ADMM
from .hinge._map_state import failure, map_state
from .hinge._mrf import HingeMRF
from .hinge._solution import Solution, Status
from .hinge._solver import Solver
from .hinge._truth import as_truth

Scalar = Float[Array, ""]
Loss = Callable[..., Scalar]

# Log weights are few and of order 1, so they take long steps with little momentum. A network's cannot.
OPTIMIZER = optax.partition(
    {"own": optax.adam(0.3, b1=0.6), "other": optax.adam(3e-3)},
    lambda params: jax.tree.map(lambda node: "own" if is_own(node) else "other", params, is_leaf=is_own),
)
TRAINING_TOLERANCE = 1e-3
"""For the solves in a loss. Tighter ones give the same weights in several times the time."""
PRIOR_LABELS = 1.0
"""The default regulariser is this, over the number of labels."""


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


class _Task(eqx.Module):
    rest: PyTree
    data: PyTree
    loss: Loss
    regularization: Float[np.ndarray, ""]


class _Training(NamedTuple):
    params: PyTree
    optimizer_state: optax.OptState
    solutions: list[Solution]  # one for each solve in the loss
    unit: Float[ArrayLike, ""]  # the size of the first loss, or NaN before it


def fit(
    model: PyTree,
    data: PyTree,
    *,
    loss: Loss | None = None,
    optimizer: optax.GradientTransformation | None = None,
    learn: Learn = None,
    regularization: float | None = None,
    max_steps: int = 300,
    tolerance: float = 2e-4,
    patience: int = 6,
) -> FitResult:
    """Minimise `loss(model, data)`, relative to its first value, plus a pull towards the starting parameters.

    Args:
        model: A `HingeMRF`, or with `loss`, any pytree that `partition` takes.
        data: For a `HingeMRF`, the truth: NaN marks a latent target. A stack also takes a list of truths.
        loss: `losses.squared_error` by default. If it has a keyword `solve`, it gets a `map_state` that
            starts from the last step's solution.
        optimizer: Any optax optimiser; by default Adam, at a rate that suits logarithms of weights.
        learn: Which parameters to learn, as in `partition`.
        regularization: The cost of each weight's squared log factor. The default falls with the labels.
        max_steps: When to stop regardless.
        tolerance: The least improvement that counts, relative to the first loss.
        patience: How many steps in a row may bring no improvement.

    Raises:
        SolveError: If a solve fails, or the loss or its gradient is not finite.
    """
    if not (max_steps >= 1 and patience >= 1 and tolerance >= 0 and 0 <= (regularization or 0) < math.inf):
        raise InputError(
            "max_steps and patience must be positive, and tolerance and regularization not negative"
        )
    params, rest = partition(model, learn=learn)
    if not sum(map(np.size, jax.tree.leaves(params))):
        raise InputError("there is nothing to learn: the model has no weighted rule that `learn` leaves free")
    task, optimizer = _task(model, rest, data, loss, regularization), optimizer or OPTIMIZER
    with Progress("learning") as progress:
        training, history = _begin(task, optimizer, off_zero(params, rest)), []
        least, to_beat, last_gain = math.inf, math.inf, 0
        while len(history) < max_steps and len(history) - last_gain < patience:
            training, current, value, objective = _checked_step(task, optimizer, training, len(history))
            history.append(value)
            if objective < least:
                least, params = objective, current
            if objective < to_beat:
                to_beat, last_gain = objective - tolerance, len(history)
            progress.detail = f"{bar(len(history) / max_steps)} step {len(history)}, loss {value:.6g}"
    status = Status.converged if len(history) - last_gain >= patience else Status.out_of_steps
    return FitResult(combine(params, rest), np.array(history), status)


def _task(
    model: PyTree, rest: PyTree, data: PyTree, loss: Loss | None, regularization: float | None
) -> _Task:
    default = 0.0
    if isinstance(model, HingeMRF) and (loss is None or _is_from(loss, losses.__all__) or eqx.is_array(data)):
        data, loss = as_truth(model, data), loss or losses.squared_error
        default = PRIOR_LABELS / np.isfinite(np.asarray(data)).sum()
    if not callable(loss):
        raise InputError(f"`loss` needs a function of a {type(model).__name__} and the data; found {loss!r}")
    return _Task(
        rest, data, loss, np.array(default if regularization is None else regularization, np.float32)
    )


def _is_from(loss: Loss, names: list[str]) -> bool:
    return any(getattr(loss, "func", loss) is getattr(losses, name) for name in names)


def _evaluate(task: _Task, params: PyTree, starts: list[Solution]) -> tuple[Scalar, list[Solution]]:
    model, solutions = combine(params, task.rest), []

    def solve(mrf: HingeMRF, solver: Solver | None = None, **options: Any) -> Solution:
        options.update({"start": starts[len(solutions)]} if starts else {}, throw=False)
        solutions.append(map_state(mrf, solver or ADMM(tolerance=TRAINING_TOLERANCE), **options))
        return solutions[-1]

    if _is_from(task.loss, ["energy", "perceptron"]):  # these would only shrink every weight
        model = model.with_weights(model.weights * (_total(task.rest.mrf) / _total(model)))
    accepted = inspect.signature(task.loss).parameters
    keywords = {name: value for name, value in {"solve": solve, "throw": False}.items() if name in accepted}
    return task.loss(model, task.data, **keywords), solutions


def _displacement(params: PyTree) -> Scalar | float:
    own = jax.tree.leaves(eqx.filter(params, is_own, is_leaf=is_own))
    return sum((jnp.sum(leaf**2) for leaf in own), 0.0)


def _total(mrf: HingeMRF) -> Scalar:
    total = mrf.weights.sum()
    return jnp.where(total > 0, total, 1)


def _begin(task: _Task, optimizer: optax.GradientTransformation, params: PyTree) -> _Training:
    """Solutions without a state stand in at first, so that every step runs one compiled program."""
    value, shapes = eqx.filter_eval_shape(_evaluate, task, params, [])
    if np.shape(value) != ():
        raise InputError(f"`loss` must return one number; found shape {np.shape(value)}")
    solutions = jax.tree.map(lambda leaf: np.full(leaf.shape, Status.invalid_input, leaf.dtype), shapes)
    return _Training(params, eqx.filter_jit(optimizer.init)(params), solutions, np.array(np.nan, value.dtype))


@eqx.filter_jit
def _step(
    task: _Task, optimizer: optax.GradientTransformation, training: _Training
) -> tuple[_Training, Array]:
    def objective(params: PyTree) -> tuple[Scalar, tuple[Scalar, list[Solution], Scalar]]:
        value, solutions = _evaluate(task, params, training.solutions)
        unit = jnp.where(jnp.isnan(training.unit), jax.lax.stop_gradient(abs(value)), training.unit)
        unit = jnp.where(unit > 0, unit, 1)
        return value / unit + task.regularization.astype(unit.dtype) * _displacement(params), (
            value,
            solutions,
            unit,
        )

    params, state = training.params, training.optimizer_state
    (total, (value, solutions, unit)), gradient = jax.value_and_grad(objective, has_aux=True)(params)
    for_line_searches = {"value": total, "grad": gradient, "value_fn": lambda at: objective(at)[0]}
    updates, state = optax.with_extra_args_support(optimizer).update(
        gradient, state, params, **for_line_searches
    )
    params = optax.apply_updates(params, updates)
    size = sum(jnp.sum(abs(leaf)) for leaf in jax.tree.leaves((gradient, params)))
    return _Training(params, state, solutions, unit), jnp.stack([value, total, size])


def _checked_step(
    task: _Task, optimizer: optax.GradientTransformation, before: _Training, number: int
) -> tuple[_Training, PyTree, float, float]:
    """The next state; and the parameters before the step, with their loss and objective."""
    place = f"training stopped at step {number + 1}"
    try:
        after, figures = _step(task, optimizer, before)
    except eqx.EquinoxRuntimeError as error:
        raise SolveError(f"{place}: {error}") from None
    for solution in after.solutions:
        if np.any(np.asarray(solution.status) != Status.converged):
            model = combine(before.params, task.rest)
            raise SolveError(
                f"{place}: {failure(model if isinstance(model, HingeMRF) else None, solution)}", solution
            )
    value, objective, size = np.asarray(figures).tolist()
    if not math.isfinite(objective + size):
        cause = (
            "its gradient or the optimiser's update is not finite" if math.isfinite(value) else "not finite"
        )
        raise SolveError(f"{place}: the loss is {value:g}, and {cause}")
    return after, before.params, value, objective
