"""A multivariate Gaussian with a dense covariance."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from .._errors import InputError, numbers_expected
from .._precision import narrowed
from .._shapes import shape_of
from .._xla import is_traced, to_device
from . import _dense as dense
from ._arrays import float_type, limits_of, rounding_of, stacked
from ._dense import Accuracy, Moments
from ._elimination.pivot import LOST
from ._faults import Code, Fault, checked, worst
from ._module import Module
from ._names import Name, Names, Positions, Selection, listed
from ._rows import Table, as_cells

FINE = LOST / 4
"""The resolution of a covariance that was given or computed in float64."""


class Gaussian(Module):
    """A normal distribution, perhaps singular. Variables are chosen by name, or by position.

    Attributes:
        mean: It may have leading axes, for distributions that share a covariance.
        covariance: Symmetric and positive semi-definite.
        names: One for each variable, or `None`.
        status: A `Status` for each mean, from a call with `throw=False`, or else `None`.
    """

    mean: Float[Array, "*batch n"]
    covariance: Float[Array, "n n"]
    status: Int[Array, "*batch"] | None = eqx.field(repr=False)
    _remainder: Float[Array, "n n"] = eqx.field(repr=False)
    names: tuple[Name, ...] | None = eqx.field(static=True)
    _resolution: float = eqx.field(static=True, repr=False)

    def __init__(self, mean: ArrayLike, covariance: ArrayLike, names: Sequence[Name] | None = None):
        moments, self._resolution, self.names = _given(mean, covariance, names)
        self.mean, self.covariance, self._remainder = moments
        self.status, code = None, dense.validate(jax.lax.stop_gradient(moments), accuracy=self._accuracy)
        self.mean, self.covariance, self._remainder = self._checked(moments, code)

    @classmethod
    def from_information(
        cls, potential: ArrayLike, precision: ArrayLike, names: Sequence[Name] | None = None
    ) -> "Gaussian":
        """From the inverse of the covariance, and that times the mean."""
        moments, resolution, labels = _given(potential, precision, names)
        dual = from_moments(moments, labels, resolution)
        return from_moments(dual._inverse(), labels)

    @property
    def variance(self) -> Float[Array, "*batch n"]:
        return _variance(self.covariance, self.mean)

    @property
    def precision(self) -> Float[Array, "n n"]:
        return self._inverse().rounded

    @property
    def potential(self) -> Float[Array, "*batch n"]:
        """The precision times the mean."""
        return self._inverse().mean

    def marginal(self, names: Selection) -> "Gaussian":
        """The distribution of these variables, in this order."""
        kept = self._names.distinct_positions(names, "variable")
        return from_moments(_selected(self._moments, kept), self._labels(kept), self._resolution, self.status)

    def condition(self, evidence: Mapping[Name, ArrayLike], *, throw: bool = True) -> "Gaussian":
        """The distribution of the other variables. Arrays as values give a mean for each."""
        given, values = stacked(self._names, evidence, self.mean.dtype)
        kept = np.setdiff1d(np.arange(len(self._names), dtype=np.int32), given)
        shape_of(self.mean.shape[:-1], values.shape[:-1], what="the mean and the evidence")
        moments, code = dense.condition(self._moments, given, values, kept, accuracy=self._accuracy)

        def describe(fault: Fault, node: int, _: tuple[int, ...]) -> str:
            return self._names.describe(self._tied(node, given) if fault == Fault.contradiction else [node])

        mean, status = checked(moments.mean, code, throw, describe)
        return from_moments(
            moments._replace(mean=mean),
            self._labels(kept),
            self._resolution,
            _first_failure(mean, self.status, status),
        )

    def __mul__(self, other: "Gaussian") -> "Gaussian":
        """The normalised product of the densities. Names are matched, and may overlap only in part."""
        if not isinstance(other, Gaussian):
            return NotImplemented
        size, places = len(self._names), self._places_of(other)
        twins, extra = np.flatnonzero(places >= 0), np.flatnonzero(places < 0)
        shared, kept = np.append(places[twins], size + twins), np.append(np.arange(size), size + extra)
        accuracy = self._accuracy._replace(resolution=max(self._resolution, other._resolution))
        moments, code = dense.multiply(self._moments, other._moments, shared, kept, accuracy=accuracy)
        names = self.names + other._names.at(extra) if self.names else other.names
        mean = self._checked(moments.mean, code)
        status = _first_failure(mean, self.status, other.status)
        return from_moments(moments._replace(mean=mean), names, accuracy.resolution, status)

    def log_prob(self, x: Table) -> Float[Array, "*batch"]:
        """A variable that the earlier ones determine adds 0 if it agrees, and else minus infinity."""
        points = to_device(as_cells(self._names, x, self.mean.dtype)[0], self.mean.dtype)
        shape_of(self.mean.shape[:-1], points.shape[:-1], what="the mean and x")
        return self._checked(*dense.log_prob(self._moments, points, accuracy=self._accuracy))

    def probability(
        self, name: Name, low: ArrayLike = -math.inf, high: ArrayLike = math.inf
    ) -> Float[Array, "*batch"]:
        """The probability that one variable lies between `low` and `high`, both included."""
        place = self._names.position(name, "variable")
        with numbers_expected("the bounds"):
            low, high = (to_device(bound, self.mean.dtype) for bound in (low, high))
        if not is_traced((low, high)) and not np.all(np.asarray(low) <= np.asarray(high)):
            raise InputError(f"an interval needs low <= high; found {low} and {high}")
        return self._checked(*_probability(self.mean, self.variance, place, low, high))

    def sample(self, key: PRNGKeyArray, shape: int | Sequence[int] = ()) -> Float[Array, "*shape n"]:
        """Draws with the leading axes `shape`, and then those of the mean."""
        return _sample(key, self.mean, dense.root(self._moments, accuracy=self._accuracy), shape_of(shape))

    def entropy(self) -> Float[Array, "*batch"]:
        """In nats; minus infinity if the covariance is singular."""
        return dense.entropy(self._moments, accuracy=self._accuracy)

    def kl_divergence(self, other: "Gaussian") -> Float[Array, "*batch"]:
        """KL(self || other), in nats. `other` must have the same variables, and must not be singular."""
        places = self._places_of(other)
        if len(places) != len(self._names) or (places < 0).any():
            raise InputError(f"a divergence needs the same variables; found {self.names} and {other.names}")
        accuracy = self._accuracy._replace(resolution=max(self._resolution, other._resolution))
        aligned = _selected(other._moments, np.argsort(places))
        return self._checked(*dense.kl_divergence(self._moments, aligned, accuracy=accuracy))

    def is_independent(
        self, first: Selection, second: Selection, given: Selection = (), *, tolerance: float | None = None
    ) -> Bool[Array, ""]:
        """Whether no partial correlation between two groups exceeds `tolerance`, by default mere rounding."""
        first, second, given = (self._names.positions(group, "variable") for group in (first, second, given))
        both, values = np.append(first, second), np.zeros(len(given), self.mean.dtype)
        moments, _ = dense.condition(self._moments, given, values, both, accuracy=self._accuracy)
        deviation = jnp.sqrt(moments.rounded.diagonal())
        bound = jnp.outer(deviation[: len(first)], deviation[len(first) :])
        tolerance = self._negligible if tolerance is None else tolerance
        return (abs(moments.rounded[: len(first), len(first) :]) <= tolerance * bound).all()

    def regression(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """On the host: each variable's intercept, coefficients and variance, given those before it.

        Coefficients that are mere rounding are 0.
        """
        if self.mean.ndim > 1 or is_traced(self):
            raise InputError("a regression needs one mean, outside `jit`, `vmap` and `grad`")
        intercepts, slopes, variances = map(
            np.array, dense.regression(self._moments, accuracy=self._accuracy)
        )
        deviation = np.sqrt(np.asarray(self.variance))
        noise = np.where(variances > 0, np.sqrt(variances), deviation)
        is_rounding = abs(slopes) * deviation <= self._negligible * noise[:, None]
        return intercepts + (slopes * is_rounding) @ np.asarray(self.mean), slopes * ~is_rounding, variances

    @property
    def _moments(self) -> Moments:
        return Moments(self.mean, self.covariance, self._remainder)

    @property
    def _accuracy(self) -> Accuracy:
        if self.covariance.ndim > 2:
            raise InputError(
                "this is a batch of Gaussians with different covariances; call it under `jax.vmap`"
            )
        return Accuracy(limits_of(self.mean), self._resolution)

    @property
    def _negligible(self) -> float:
        """A correlation that rounding could have made, in the covariance or in what it was computed from."""
        return max(self._resolution ** (2 / 3), 8 * rounding_of(self.mean))

    @property
    def _names(self) -> Names:
        return Names(self.names or range(self.mean.shape[-1]))

    def _labels(self, positions: Positions) -> tuple[Name, ...] | None:
        return self.names and self._names.at(positions)

    def _places_of(self, other: "Gaussian") -> Positions:
        """Where each of the other's variables is in this one, or -1."""
        if self.names and other.names:
            names = self._names
            return np.array([names.position(name, "") if name in names else -1 for name in other.names])
        if len(self._names) != len(other._names):
            raise InputError(
                f"without names the sizes must agree; found {len(self._names)} and {len(other._names)}"
            )
        return np.arange(len(self._names))

    def _tied(self, node: int, given: Positions) -> Positions:
        """A determined variable, after the ones that determine it."""
        centred = self._moments._replace(mean=jnp.zeros(len(self.covariance), self.mean.dtype))
        moments = _selected(jax.lax.stop_gradient(centred), given)
        slopes = from_moments(moments, None, self._resolution).regression()[1]
        return np.append(given[slopes[given == node][0] != 0], node)

    def _inverse(self) -> Moments:
        return self._checked(*dense.invert(self._moments, accuracy=self._accuracy))

    def _checked(self, answer: Any, code: Code) -> Any:
        return checked(answer, code, True, lambda _, node, __: self._names.describe([node]))[0]


def from_moments(
    moments: Moments, names: tuple[Name, ...] | None, resolution: float = FINE, status: Code | None = None
) -> Gaussian:
    """A Gaussian from moments that need no check."""
    arrays = dict(zip(("mean", "covariance", "_remainder"), moments, strict=True))
    return Gaussian._assembled(**arrays, status=status, names=names, _resolution=resolution)


def _first_failure(mean: Float[Array, "*batch n"], first: Code | None, second: Code | None) -> Code | None:
    """A row that has failed stays so."""
    if first is None and second is None:
        return None
    earlier, later = (0 if status is None else status for status in (first, second))
    return jnp.broadcast_to(jnp.where(earlier != 0, earlier, later), mean.shape[:-1])


def _given(
    vector: ArrayLike, matrix: ArrayLike, names: Sequence[Name] | None
) -> tuple[Moments, float, tuple[Name, ...] | None]:
    """A user's arrays as moments, with their resolution and their names."""
    with numbers_expected("a Gaussian"):
        dtype = float_type(vector, matrix)
        vector = to_device(vector, dtype)
        matrix = jnp.asarray(matrix) if is_traced(matrix) else np.asarray(matrix)
        is_coarse = jnp.issubdtype(matrix.dtype, jnp.floating) and matrix.dtype != np.float64
        resolution = float(jnp.finfo(matrix.dtype).eps) if is_coarse else FINE
        rounded = matrix.astype(dtype) if is_traced(matrix) else narrowed(np.asarray(matrix), dtype)
    if not vector.ndim or matrix.shape != vector.shape[-1:] * 2:
        raise InputError(
            f"expected n numbers and an n by n matrix; found shapes {vector.shape} and {matrix.shape}"
        )
    if names is not None and len(Names(names := tuple(listed(names)))) != len(matrix):
        raise InputError(f"expected {len(matrix)} name(s); found {len(names)}")
    rest = np.zeros(matrix.shape) if is_traced(matrix) else np.nan_to_num(matrix) - np.nan_to_num(rounded)
    return Moments(vector, to_device(rounded, dtype), to_device(rest, dtype)), resolution, names


@jax.jit
def _selected(moments: Moments, kept: Int[ArrayLike, " kept"]) -> Moments:
    return Moments(moments.mean[..., kept], *(matrix[..., kept, :][..., kept] for matrix in moments[1:]))


@jax.jit
def _variance(covariance: Float[Array, "*outer n n"], mean: Float[Array, "*batch n"]) -> Array:
    diagonal = jnp.diagonal(covariance, 0, -2, -1)
    return jnp.broadcast_to(jnp.expand_dims(diagonal, range(diagonal.ndim - 1, mean.ndim - 1)), mean.shape)


@jax.jit(static_argnames="shape")
def _sample(key: PRNGKeyArray, mean: Array, root: Array, shape: tuple[int, ...]) -> Array:
    noise = jax.random.normal(key, (*shape, *mean.shape), mean.dtype)
    return mean + jnp.matmul(noise, root.T, precision="highest")


@jax.jit
def _probability(means: Array, variances: Array, place: int, low: Array, high: Array) -> tuple[Array, Code]:
    mean, variance = means[..., place], variances[..., place]
    deviation = jnp.sqrt(jnp.where(variance > 0, variance, 1))
    side = jnp.where(low > mean, -1, 1)  # mirrors an upper tail, where both masses would round to 1

    def below(bound: Array) -> Array:
        score = (jnp.where(jnp.isfinite(bound), bound, 0) - mean) / deviation
        return jnp.where(jnp.isfinite(bound), ndtr(side * score), side * bound > 0)

    mass = jnp.where(variance > 0, side * (below(high) - below(low)), (low <= mean) & (mean <= high))
    is_nan = jnp.broadcast_to(jnp.isnan(low) | jnp.isnan(high), mass.shape)
    return jnp.where(mass > 0, mass, 0), worst({Fault.missing: is_nan[None]}, jnp.reshape(place, 1))
