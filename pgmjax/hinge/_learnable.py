"""A hinge-loss MRF's weights as unconstrained parameters."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._errors import InputError
from .._learnable import Fixed, Free, Learn
from .._xla import add_at
from ._mrf import HingeMRF

LARGEST_LOG_FACTOR = 10.0
"""How far a weight can move. Weights much further apart could not be certified."""
ZERO_UNIT = 0.01
"""A weight that starts at 0 moves in units of this share of the largest weight."""


class LogFactors(Free):
    """The logarithm of a factor on each starting weight that is learned."""

    weights: Float[Array, " chosen"]


class WeightsFrom(Fixed):
    mrf: HingeMRF
    chosen: Int[Array, " chosen"]

    def __init__(self, mrf: HingeMRF, learn: Learn):
        self.mrf, self.chosen = mrf, jax.device_put(_chosen_weights(mrf, learn))

    def origin(self) -> LogFactors:
        return LogFactors(jax.device_put(np.zeros(len(self.chosen), self.mrf.weights.dtype)))

    def start(self) -> LogFactors:
        """No weight is 0, where the state often rests on a corner without a gradient."""
        is_zero = (np.atleast_2d(self.mrf.weights)[:, np.asarray(self.chosen)] == 0).all(axis=0)
        return LogFactors(jax.device_put((np.log(2) * is_zero).astype(self.mrf.weights.dtype)))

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
