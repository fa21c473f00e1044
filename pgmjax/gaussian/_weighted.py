"""What likelihood weighting returns."""

import math
from collections.abc import Sequence
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .._shapes import shape_of
from .._xla import is_traced


class WeightedDraws(eqx.Module):
    """Draws that stand for a posterior in proportion to their weights.

    Attributes:
        draws: Of all nodes.
        log_weights: The log likelihood of the evidence under each.
        status: A `Status`, from a call with `throw=False`, or else `None`.
    """

    draws: Float[Array, "*batch count nodes"]
    log_weights: Float[Array, "*batch count"]
    status: Int[Array, "*batch"] | None

    @property
    def weights(self) -> Float[Array, "*batch count"]:
        """They sum to 1."""
        return _figures(self.log_weights)[0]

    @property
    def effective_size(self) -> Float[Array, "*batch"]:
        """About how many exact draws these are worth. Below a hundred or so, it is itself too hopeful."""
        return _figures(self.log_weights)[1]

    @property
    def log_prob(self) -> Float[Array, "*batch"]:
        """An estimate of the log density of the evidence."""
        return _figures(self.log_weights)[2]

    @property
    def mean(self) -> Float[Array, "*batch nodes"]:
        return moments(self.weights, self.draws)[0]

    @property
    def variance(self) -> Float[Array, "*batch nodes"]:
        return moments(self.weights, self.draws)[1]

    def sample(self, key: PRNGKeyArray, shape: int | Sequence[int] = ()) -> Float[Array, "*shape nodes"]:
        """Draws without weights, picked with replacement."""
        return _rows_at(self.draws, pick(key, self.weights, shape_of(shape)))

    def __repr__(self) -> str:
        if is_traced(self) or self.log_weights.ndim > 1:
            return f"{type(self).__name__}(draws={eqx.tree_pformat(self.draws)})"
        count, nodes = self.draws.shape
        return (
            f"{type(self).__name__}({count:,} of {nodes:,} nodes, effective_size={self.effective_size:,.1f})"
        )


@jax.jit(static_argnames="shape")
def pick(
    key: PRNGKeyArray, weights: Float[Array, "*batch k"], shape: tuple[int, ...]
) -> Int[Array, "*shape"]:
    """Components for `shape` draws from each row, in time logarithmic in their number."""
    sums = jnp.cumsum(weights, -1)
    levels = (1 - jax.random.uniform(key, (*shape, *weights.shape[:-1]), sums.dtype)) * sums[..., -1]
    found = jnp.vectorize(jnp.searchsorted, signature="(k),()->()")(sums, levels)
    return jnp.minimum(found, weights.shape[-1] - 1).astype(np.int32)


@partial(jnp.vectorize, signature="(k,n),()->(n)")
def _rows_at(draws: Array, place: Array) -> Array:
    return draws[place]


@jax.jit
def _figures(log_weights: Float[Array, "*batch count"]) -> tuple[Array, Array, Array]:
    weights = jax.nn.softmax(log_weights)
    return weights, 1 / (weights**2).sum(-1), jax.nn.logsumexp(log_weights, -1) - math.log(weights.shape[-1])


@jax.jit
def moments(
    weights: Float[Array, "*batch count"], values: Float[Array, "*batch count n"]
) -> tuple[Array, Array]:
    """The mean and variance, about the heaviest row so that a constant comes out exact."""
    centre = jnp.take_along_axis(values, weights.argmax(-1)[..., None, None], -2)
    shift = (weights[..., None] * (values - centre)).sum(-2, keepdims=True)
    return (centre + shift)[..., 0, :], (weights[..., None] * (values - centre - shift) ** 2).sum(-2)
