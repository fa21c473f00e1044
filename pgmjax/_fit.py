"""Learning a model's parameters from data."""

import math
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import PyTree

from . import losses
from ._errors import InputError
from ._learnable import Learn
from ._objective import Loss, Objective
from ._parameters import is_own, partition, starting
from ._status import Status
from ._training import FitResult, Stopping, train
from .gaussian._estimation import Sample
from .gaussian._learnable import Changes
from .gaussian._network import GaussianNetwork
from .gaussian._rows import as_cells
from .hinge._learnable import LogFactors
from .hybrid._estimation import Sample as HybridSample
from .hybrid._network import HybridNetwork
from .hybrid._rows import as_hybrid_rows
from .lifted._estimation import Observations, needs_planning
from .lifted._learnable import LiftedFrom
from .lifted._model import Evidence, LiftedModel

# A model's own parameters are few and of order 1, so they take long steps. A neural network's cannot.
ADAM = optax.partition(
    {"LogFactors": optax.adam(0.25, b1=0.8), "Changes": optax.adam(0.05), "other": optax.adam(3e-3)},
    lambda params: jax.tree.map(_kind, params, is_leaf=is_own),
)
LBFGS = optax.lbfgs(memory_size=20)


def fit(
    model: PyTree,
    data: PyTree,
    *,
    loss: Loss | None = None,
    optimizer: optax.GradientTransformation | None = None,
    learn: Learn = None,
    regularization: float | None = None,
    max_steps: int | None = None,
    tolerance: float | None = None,
    patience: int = 6,
) -> FitResult:
    """Minimise `loss(model, data)` plus a pull towards the starting parameters.

    Args:
        model: Any of this library's models, or with `loss`, any pytree that `partition` takes.
        data: For a `HingeMRF`, the truth: NaN marks a latent target. A stack also takes a list of truths.
            For a Gaussian or hybrid network, rows: NaN marks a missing cell. For a lifted model, evidence.
        loss: By default `losses.squared_error`, or for a Gaussian `losses.negative_log_likelihood`. If it
            has a keyword `solve`, it gets a `map_state` that starts from the last step's solution.
        optimizer: Any optax optimiser; by default Adam, but for a network's likelihood L-BFGS, and for a
            lifted model's Newton's method.
        learn: Which parameters to learn, as in `partition`.
        regularization: The cost of each squared parameter. A `HingeMRF`'s default falls with the labels.
        max_steps: When to stop regardless: by default 300, or 2,000 for a network's likelihood.
        tolerance: It stops when `patience` steps gain no more than this: by default 2e-4 of the first loss,
            or 1e-8 nats a row for a network's likelihood.
        patience: See `tolerance`.

    Raises:
        SolveError: If a solve fails, or the loss or its gradient is not finite.
    """
    by_likelihood = isinstance(model, GaussianNetwork | HybridNetwork | LiftedModel) and loss in (
        None,
        losses.negative_log_likelihood,
    )
    steps, gain = (2000, 1e-8) if by_likelihood else (300, 2e-4)
    stopping = Stopping(
        steps if max_steps is None else max_steps, gain if tolerance is None else tolerance, patience
    )
    if not (
        min(stopping.max_steps, patience) >= 1
        and stopping.tolerance >= 0
        and 0 <= (regularization or 0) < math.inf
    ):
        raise InputError(
            "max_steps and patience must be positive, and tolerance and regularization not negative"
        )
    if not isinstance(optimizer, optax.GradientTransformation | None):
        raise InputError(f"expected an optimiser, such as `optax.adam(0.1)`; found {optimizer!r}")
    if by_likelihood and isinstance(model, LiftedModel):
        return _fit_lifted(model, data, optimizer, learn, regularization, stopping)
    if by_likelihood and isinstance(model, GaussianNetwork):
        return _fit_network(Sample(model, data, learn), optimizer or LBFGS, regularization, stopping)
    if by_likelihood and isinstance(model, HybridNetwork):
        return _fit_network(HybridSample(model, data, learn), optimizer or LBFGS, regularization, stopping)
    if isinstance(model, HybridNetwork) and hasattr(data, "columns"):
        data = as_hybrid_rows(model.structure, data, model.variances.dtype)
    if isinstance(model, GaussianNetwork) and hasattr(data, "columns"):  # a frame cannot pass through `jit`
        data, _ = as_cells(model.graph.names, data, model.variances.dtype)
    if isinstance(model, LiftedModel) and needs_planning(model, data):
        data = model.evidence(data)
    params, rest = partition(model, learn=learn)
    objective = Objective.of(model, rest, data, loss, regularization)
    if not sum(map(np.size, jax.tree.leaves(params))):
        raise InputError("there is nothing to learn: the model has no parameter that `learn` leaves free")
    return train(objective, optimizer or ADAM, starting(params, rest), stopping)


def _fit_network(
    sample: Sample | HybridSample,
    optimizer: optax.GradientTransformation,
    regularization: float | None,
    stopping: Stopping,
) -> FitResult:
    if sample.is_complete and not regularization:
        model, loss = sample.closed_form()
        return FitResult(model, np.array([loss]), Status.converged)
    with jax.enable_x64(True):  # near the optimum, a step gains less than float32 can tell
        rest, rows = sample.problem(from_data=not regularization)
        objective = Objective.of(sample.network, rest, rows, losses.negative_log_likelihood, regularization)
        result = train(objective, optimizer, rest.origin(), stopping)
    return result._replace(model=sample.as_given(result.model))


def _fit_lifted(
    model: LiftedModel,
    evidence: Evidence,
    optimizer: optax.GradientTransformation | None,
    learn: Learn,
    regularization: float | None,
    stopping: Stopping,
) -> FitResult:
    with jax.enable_x64(True):
        observations = Observations(model, evidence, learn)
        if optimizer is None and not regularization:
            parameters, values, status = observations.most_likely(*stopping)
        else:
            rest, planned = LiftedFrom.of(observations.model, learn), observations.evidence.on_device()
            objective = Objective.of(model, rest, planned, losses.negative_log_likelihood, regularization)
            fitted, values, status = train(objective, optimizer or LBFGS, rest.origin(), stopping)
            parameters = fitted.precise_parameters
    return FitResult(observations.as_given(parameters), np.array(values), status)


def _kind(node: Any) -> str:
    return next((kind.__name__ for kind in (LogFactors, Changes) if isinstance(node, kind)), "other")
