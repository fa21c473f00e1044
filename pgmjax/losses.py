"""Losses, each a function of a model and its data. All but the likelihood are for hinge-loss MRFs.

`truth` has a value in [0, 1] for each target, or NaN where the target is latent. Batches are averaged.
Other keywords, such as `solver=` and `start=`, go to `solve`, which is `map_state` unless `fit` supplies one
that keeps warm starts. With `throw=False`, a loss that has no meaning is NaN.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from .gaussian._network import GaussianNetwork
from .hinge._map_state import map_state
from .hinge._mrf import HingeMRF, State
from .hinge._pseudo_likelihood import conditional_surprises
from .hinge._solution import Solution
from .hinge._truth import as_truth
from .hybrid._network import HybridNetwork
from .lifted._model import LiftedModel

__all__ = [
    "cross_entropy",
    "energy",
    "negative_log_likelihood",
    "perceptron",
    "pseudo_likelihood",
    "squared_error",
]

_Truth = Float[ArrayLike, "*batch targets"]
_Loss = Float[Array, ""]
_Solve = Callable[..., Solution]
_Pointwise = Callable[[State, State], State]

SMOOTHING = 0.1
"""The default for losses on the MAP state, which otherwise has no gradient in linear rules' weights."""
LEAST_PROBABILITY = 1e-4
"""MAP states reach 0 and 1 exactly, and the solver cannot tell those from anything this close."""


def negative_log_likelihood(
    network: GaussianNetwork | HybridNetwork | LiftedModel, rows: Any, *, throw: bool = True
) -> _Loss:
    """The mean over the rows or the batch of evidence, in nats, with unobserved cells integrated out."""
    if throw:
        return -network.log_prob(rows).mean()
    value, status = network.log_prob(rows, throw=False)
    return jnp.where(status.any(), jnp.nan, -value.mean())


def squared_error(
    mrf: HingeMRF, truth: _Truth, *, solve: _Solve = map_state, throw: bool = True, **options: Any
) -> _Loss:
    """The mean squared error of the MAP state, over the labelled targets."""
    return _of_map_state(lambda label, y: (y - label) ** 2, mrf, truth, solve, throw, options)


def cross_entropy(
    mrf: HingeMRF, truth: _Truth, *, solve: _Solve = map_state, throw: bool = True, **options: Any
) -> _Loss:
    """The mean binary cross-entropy of the MAP state, over the labelled targets."""

    def surprise(label: State, y: State) -> State:
        true, false = (LEAST_PROBABILITY + (1 - 2 * LEAST_PROBABILITY) * x for x in (y, 1 - y))
        return -label * jnp.log(true) - (1 - label) * jnp.log(false)

    return _of_map_state(surprise, mrf, truth, solve, throw, options)


def energy(
    mrf: HingeMRF, truth: _Truth, *, solve: _Solve = map_state, throw: bool = True, **options: Any
) -> _Loss:
    """The energy of the truth, with latent targets at their best. It falls with the weights' common scale."""
    truth = as_truth(mrf, truth, throw)
    solution = _given_truth(mrf, truth, solve, throw=throw, **options)
    return _if_solved(solution, jnp.where(jnp.isnan(truth).all(), jnp.nan, solution.energy.mean()))


def perceptron(
    mrf: HingeMRF, truth: _Truth, *, solve: _Solve = map_state, throw: bool = True, **options: Any
) -> _Loss:
    """The structured perceptron's loss: `energy`, less the energy of the MAP state."""
    of_truth = energy(mrf, truth, solve=solve, throw=throw, **options)
    return of_truth - solve(mrf, throw=throw, **options).energy.mean()


def pseudo_likelihood(
    mrf: HingeMRF, truth: _Truth, *, solve: _Solve = map_state, throw: bool = True, **options: Any
) -> _Loss:
    """The mean of `-log p(label | all other targets)`, with latent targets at their best given the labels.

    Hard equalities other than ties would leave a target no room, so the conditionals ignore them.
    """
    truth = as_truth(mrf, truth, throw)
    # Between linear hinges alone the latent targets do not move with the weights, and asking would warn.
    solved = mrf if 2 in mrf.powers else mrf.with_weights(lax.stop_gradient(mrf.weights))
    solution = _given_truth(solved, truth, solve, throw=throw, **options)
    surprises = mrf.each(conditional_surprises, solution.value)
    return _if_solved(solution, _mean_over_labels(truth, lambda _, surprise: surprise, surprises))


def _of_map_state(
    loss: _Pointwise, mrf: HingeMRF, truth: _Truth, solve: _Solve, throw: bool, options: dict[str, Any]
) -> _Loss:
    labels = as_truth(mrf, truth, throw)
    solution = solve(mrf, throw=throw, **{"smoothing": SMOOTHING} | options)
    return _if_solved(solution, _mean_over_labels(labels, loss, solution.value))


def _given_truth(
    mrf: HingeMRF, truth: State, solve: _Solve, evidence: _Truth | None = None, **options: Any
) -> Solution:
    if evidence is not None:
        truth = jnp.where(*jnp.broadcast_arrays(jnp.isnan(truth), mrf.as_state(evidence, "evidence"), truth))
    return solve(mrf, evidence=truth, **options)


def _mean_over_labels(truth: State, loss: _Pointwise, values: State) -> _Loss:
    truth, values = jnp.broadcast_arrays(truth, values)
    labelled = ~jnp.isnan(truth)
    return jnp.mean(loss(jnp.where(labelled, truth, 0), values), where=labelled)


def _if_solved(solution: Solution, loss: _Loss) -> _Loss:
    return jnp.where(solution.has_state.all(), loss, jnp.nan)
