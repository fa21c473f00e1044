"""What a hybrid network's queries return."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from .._errors import InputError
from .._shapes import shape_of
from .._xla import is_traced, product, to_device
from ..gaussian import _dense as dense
from ..gaussian._arrays import limits_of
from ..gaussian._faults import Code, checked
from ..gaussian._gaussian import FINE, from_moments
from ..gaussian._module import Module
from ..gaussian._names import Name, Names
from ..gaussian._rows import Table, as_cells
from ..gaussian._weighted import WeightedDraws, moments, pick
from ._inference import probabilities
from ._states import States

Probabilities = dict[Name, Float[Array, "*batch states"]]


class HybridMarginals(NamedTuple):
    """Each node's posterior mean and variance, and each discrete node's probabilities, by name.

    The mean of a discrete node is that of its states' numbers. `status` is `None` unless `throw=False`.
    """

    mean: Float[Array, "*batch nodes"]
    variance: Float[Array, "*batch nodes"]
    probabilities: Probabilities
    status: Int[Array, "*batch"] | None = None


class HybridDraws(WeightedDraws):
    """Weighted draws that also give the probabilities of the discrete nodes."""

    _states: tuple[tuple[int, States], ...] = eqx.field(static=True, repr=False)

    @property
    def probabilities(self) -> Probabilities:
        weights = self.weights
        return {
            own.node: _shares(weights, self.draws[..., at], own.numbers.astype(np.float32))
            for at, own in self._states
        }


class Mixture(Module):
    """A Gaussian for each joint state of the unobserved discrete nodes.

    Attributes:
        weights: The probability of each component. A row with fewer than the others is padded with 0.
        means: Of the continuous variables, in the order asked.
        covariances: Likewise.
        names: Those variables.
        status: A `Status` for each row, from a call with `throw=False`, or else `None`.
    """

    weights: Float[Array, "*batch components"]
    _log_weights: Float[Array, "*batch components"] = eqx.field(repr=False)  # these do not underflow
    _positions: Int[Array, "*batch components discrete"] = eqx.field(repr=False)
    means: Float[Array, "*batch components n"]
    covariances: Float[Array, "*batch components n n"]
    _remainders: Float[Array, "*batch components n n"] = eqx.field(repr=False)
    status: Int[Array, "*batch"] | None = eqx.field(repr=False)
    names: tuple[Name, ...] = eqx.field(static=True)
    _states: tuple[States, ...] = eqx.field(static=True, repr=False)

    @property
    def states(self) -> dict[Name, Int[Array, "*batch components"]]:
        """Each component's state of every discrete node, as a position in the network's `states`."""
        return {own.node: self._positions[..., at] for at, own in enumerate(self._states)}

    @property
    def probabilities(self) -> Probabilities:
        """Of every discrete node's states."""
        sizes = np.array(list(map(len, self._states)))
        flat = probabilities(self.weights, self._positions + (sizes.cumsum() - sizes), int(sizes.sum()))
        return by_node(self._states, flat)

    @property
    def mean(self) -> Float[Array, "*batch n"]:
        return _overall(self.weights, self.means, self.covariances)[0]

    @property
    def covariance(self) -> Float[Array, "*batch n n"]:
        return _overall(self.weights, self.means, self.covariances)[1]

    @property
    def variance(self) -> Float[Array, "*batch n"]:
        return jnp.diagonal(self.covariance, 0, -2, -1)

    def probability(
        self, name: Name, low: ArrayLike = -math.inf, high: ArrayLike = math.inf
    ) -> Float[Array, "*batch"]:
        """The probability that one continuous variable lies between `low` and `high`, both included."""
        components = from_moments(dense.Moments(self.means, self.covariances, self._remainders), self.names)
        ends = ((jnp if is_traced(end) else np).asarray(end)[..., None] for end in (low, high))
        return (self.weights * components.probability(name, *ends)).sum(-1)

    def log_prob(self, x: Table) -> Float[Array, "*batch"]:
        """Of the continuous variables."""
        names = Names(self._continuous)
        points = to_device(as_cells(names, x, self.means.dtype)[0], self.means.dtype)
        shape_of(self.weights.shape[:-1], points.shape[:-1], what="the mixture and x")
        value, code = _log_prob(self, points)
        return checked(value, code, True, lambda _, node, __: names.describe([node]))[0]

    def sample(self, key: PRNGKeyArray, shape: int | Sequence[int] = ()) -> Float[Array, "*shape n"]:
        """Draws of the continuous variables, with the leading axes `shape`, and then those of the rows."""
        _ = self._continuous
        return _sample(self, key, shape_of(shape))

    @property
    def _continuous(self) -> tuple[Name, ...]:
        if not self.names:
            raise InputError("this query asked for no continuous variable; see `probabilities`")
        return self.names


def by_node(states: Sequence[States], flat: Float[Array, "*batch states"]) -> Probabilities:
    ends = np.cumsum(list(map(len, states)))[:-1]
    parts = (
        jnp.split(flat, ends, -1) if is_traced(flat) else jax.device_put(np.split(np.asarray(flat), ends, -1))
    )
    return {own.node: part for own, part in zip(states, parts, strict=True)}


@jax.jit
def _shares(weights: Array, numbers: Array, states: Array) -> Array:
    return (weights[..., None] * (numbers.astype(states.dtype)[..., None] == states)).sum(-2)


@jax.jit
def _overall(weights: Array, means: Array, covariances: Array) -> tuple[Array, Array]:
    mean, _ = moments(weights, means)
    deviations = means - mean[..., None, :]
    between = product((weights[..., None] * deviations).mT, deviations)
    return mean, between + (weights[..., None, None] * covariances).sum(-3)


def _over_components(
    function: Callable[..., Any], signature: str, mixture: Mixture, *more: Array
) -> tuple[Array, ...]:
    accuracy = dense.Accuracy(limits_of(mixture.means), FINE)

    def each(*arrays: Array) -> tuple[Array, ...]:
        return function(dense.Moments(*arrays[:3]), *arrays[3:], accuracy=accuracy)

    arrays = mixture.means, mixture.covariances, mixture._remainders, *more
    return jnp.vectorize(each, signature=f"(n),(n,n),(n,n){signature}")(*arrays)


@jax.jit
def _log_prob(mixture: Mixture, points: Float[Array, "*batch n"]) -> tuple[Array, Code]:
    densities, codes = _over_components(dense.log_prob, ",(n)->(),()", mixture, points[..., None, :])
    return jax.nn.logsumexp(densities + mixture._log_weights, -1), codes.max(-1)


@jax.jit(static_argnames="shape")
def _sample(mixture: Mixture, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    first, second = jax.random.split(key)
    roots, chosen = _over_components(dense.root, "->(n,n)", mixture), pick(first, mixture.weights, shape)
    noise = jax.random.normal(second, (*chosen.shape, len(mixture.names)), mixture.means.dtype)

    @partial(jnp.vectorize, signature="(k,n),(k,n,n),(),(n)->(n)")
    def draw(means: Array, roots: Array, component: Array, noise: Array) -> Array:
        return means[component] + (roots[component] * noise).sum(-1)

    return draw(mixture.means, roots, chosen, noise)
