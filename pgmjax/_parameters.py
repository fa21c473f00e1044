"""A model split into what an optimiser may move, and the rest."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from ._errors import InputError
from ._xla import add_at
from .hinge._mrf import HingeMRF

LARGEST_LOG_FACTOR = 10.0
"""How far a weight can move. Weights much further apart could not be certified."""
ZERO_UNIT = 0.01
"""A weight that starts at 0 moves in units of this share of the largest weight."""

Learn = Mapping[str, Any] | None


class LogFactors(eqx.Module):
    """The parameters of a `HingeMRF`: the logarithm of a factor on each starting weight that is learned."""

    weights: Float[Array, " chosen"]


class WeightsFrom(eqx.Module):
    """The rest of a `HingeMRF`."""

    mrf: HingeMRF
    chosen: Int[Array, " chosen"]

    def combine(self, params: LogFactors) -> HingeMRF:
        return self.mrf.with_weights(_scaled(self.mrf.weights, self.chosen, params.weights))


@jax.jit
def _scaled(
    start: Float[Array, "*batch rules"], chosen: Int[Array, " chosen"], logs: Float[Array, " chosen"]
) -> Float[Array, "*batch rules"]:
    logs = jnp.where(abs(logs) < LARGEST_LOG_FACTOR, logs, jnp.sign(logs) * LARGEST_LOG_FACTOR)
    logs = jnp.broadcast_to(add_at(start.shape[-1], chosen, logs.astype(start.dtype)), start.shape)
    factor, largest = jnp.exp(logs), start.max(initial=0)
    return jnp.where(
        start > 0, start * factor, ZERO_UNIT * jnp.where(largest > 0, largest, 1) * abs(factor - 1)
    )


def partition(model: PyTree, *, learn: Learn = None) -> tuple[PyTree, PyTree]:
    """Parameters for any optimiser, and the rest of a model. Whatever values they take, the model is valid.

    The parameters start at 0, so weight decay pulls towards the starting weights. Inputs and the other data
    stay in the rest, where no optimiser can reach them.

    Args:
        model: A model, or a pytree that holds models beside other things, such as a neural network, whose
            floating-point arrays are all parameters.
        learn: `{"weights": ...}` with `True`, `False`, the positions of the weights to learn, or a mask.
    """

    def rest_of(node: Any) -> Any:
        if isinstance(node, HingeMRF):
            return WeightsFrom(node, jax.device_put(_chosen_weights(node, learn)))
        return None if eqx.is_inexact_array(node) else node

    def params_of(node: Any, rest: Any) -> Any:
        if isinstance(node, HingeMRF):
            return LogFactors(jax.device_put(np.zeros(len(rest.chosen), node.weights.dtype)))
        return node if eqx.is_inexact_array(node) else None

    rest = jax.tree.map(rest_of, model, is_leaf=_is_model)
    return jax.tree.map(params_of, model, rest, is_leaf=_is_model), rest


def combine(params: PyTree, rest: PyTree) -> PyTree:
    """The model that `partition` split, at these parameters."""

    def join(fixed: Any, free: Any) -> Any:
        return fixed.combine(free) if isinstance(fixed, WeightsFrom) else free if fixed is None else fixed

    return jax.tree.map(join, rest, params, is_leaf=_is_rest)


def off_zero(params: PyTree, rest: PyTree) -> PyTree:
    """Starting parameters with no weight at 0, where the state often rests on a corner without a gradient."""

    def lift(fixed: Any, free: Any) -> Any:
        if not isinstance(fixed, WeightsFrom):
            return free
        is_zero = (np.atleast_2d(fixed.mrf.weights)[:, np.asarray(fixed.chosen)] == 0).all(axis=0)
        return LogFactors(jax.device_put((np.log(2) * is_zero).astype(free.weights.dtype)))

    return jax.tree.map(lift, rest, params, is_leaf=_is_rest)


def is_own(node: Any) -> bool:
    """Whether a node of the parameters belongs to one of this library's models."""
    return isinstance(node, LogFactors)


def _is_model(node: Any) -> bool:
    return isinstance(node, HingeMRF)


def _is_rest(node: Any) -> bool:
    return node is None or isinstance(node, WeightsFrom)


def _chosen_weights(mrf: HingeMRF, learn: Learn) -> Int[np.ndarray, " chosen"]:
    positions = np.arange(mrf.weights.shape[-1], dtype=np.int32)
    if learn is None:
        return positions
    if not isinstance(learn, Mapping) or learn.keys() - {"weights"}:
        raise InputError(
            f'a HingeMRF learns only its weights, as in learn={{"weights": [0, 2]}}; found {learn!r}'
        )
    choice = np.asarray(learn.get("weights", False))
    try:
        return np.unique(positions[choice]) if choice.size else positions[:0]
    except IndexError:
        raise InputError(
            f"`learn` needs True, False, a mask or positions among {len(positions)} weight(s); found {choice}"
        ) from None
