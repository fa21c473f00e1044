"""Linear algebra on a dense covariance that may be singular. It runs in float64.

LAPACK's Cholesky fails on a singular matrix, and its batched kernels can deadlock in JAX 0.10, so the
factorisation is written here.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from .._float64 import in_float64, remainder
from .._xla import product
from ._equations import LOG_TAU
from ._faults import Code, Fault, overflows, unusable, worst, worst_in_rows

Matrix = Float[Array, "n n"]
Points = Float[Array, "*batch n"]

BLOCK = 32
PRINTED = 2e-7
"""A singular matrix may be this far from semi-definite, if it was once printed or held in float32."""


class Moments(NamedTuple):
    """Float32 would round 1e8 + 1 to 1e8, and a conditional variance of 1 to 0. The remainder keeps it."""

    mean: Points
    rounded: Matrix
    remainder: Matrix

    @property
    def covariance(self) -> Matrix:
        fits = abs(self.remainder) <= 2.0**-23 * abs(self.rounded)  # not if the covariance was replaced
        total = self.rounded + lax.stop_gradient(jnp.where(fits, self.remainder, 0))
        return (total + total.T) / 2


class Accuracy(NamedTuple):
    precision: jnp.finfo  # of the arrays
    resolution: float  # the relative rounding in the covariance


class Regression(NamedTuple):
    """Each variable on those before it."""

    residuals: Matrix  # unit lower triangular: it maps deviations from the mean to independent residuals
    variances: Float[Array, " n"]  # 0 for a variable that the earlier ones determine
    doubts: Float[Array, " n"]  # a variance up to this cannot be told from 0
    is_indefinite: Bool[Array, " n"]

    @property
    def is_void(self) -> Bool[Array, " n"]:
        return self.variances == 0

    @property
    def whitener(self) -> Matrix:
        return self.residuals * jnp.where(self.is_void, 0, lax.rsqrt(self._safe))[:, None]

    @property
    def log_volume(self) -> Float[Array, ""]:
        """The log determinant of 2 pi times the covariance, over the variables that are not determined."""
        return (jnp.log(self._safe) + LOG_TAU * ~self.is_void).sum()

    @property
    def _safe(self) -> Float[Array, " n"]:
        return jnp.where(self.is_void, 1, self.variances)

    def is_broken(self, points: Points, mean: Points, accuracy: Accuracy) -> Bool[Array, "*batch n"]:
        """Where a determined variable is not what the others make it."""
        errors = product(points - mean, self.residuals.T)
        sizes = product(abs(points) + abs(mean), abs(self.residuals).T)
        rounding = 4 * max(accuracy.resolution, float(accuracy.precision.eps))
        return self.is_void & (abs(errors) > rounding * sizes + 6 * jnp.sqrt(self.doubts))


def regress(covariance: Matrix, resolution: float) -> Regression:
    """Gaussian elimination on the covariance beside an identity, a block of rows at a time."""
    if not (count := len(covariance)):
        return Regression(covariance, jnp.zeros(0), jnp.zeros(0), jnp.zeros(0, bool))
    block = min(BLOCK, count)
    size = count + -count % block
    covariance, places = jnp.pad(covariance, (0, size - count)), lax.iota(np.int32, size)
    scales = lax.stop_gradient(abs(covariance.diagonal()))

    def pivot(start: Array, rows: Array, index: Array) -> tuple[Array, tuple[Array, ...]]:
        row, place = rows[index], start + index
        variance, terms = row[place], (lax.stop_gradient(row[size:]) ** 2 * scales).sum()
        doubt, slack = 4 * resolution * terms, max(64 * resolution, PRINTED) * terms
        is_void = variance <= doubt
        is_indefinite = (variance < -slack) | (is_void & (row[:size] ** 2 > slack * scales).any())
        multipliers = jnp.where(places > place, row[:size], 0) / jnp.where(is_void, jnp.inf, variance)
        rows -= lax.dynamic_slice_in_dim(multipliers, start, block)[:, None] * row
        return rows, (multipliers, jnp.where(is_void, 0, variance), doubt, is_indefinite)

    def step(matrix: Array, start: Array) -> tuple[Array, tuple[Array, ...]]:
        rows = lax.dynamic_slice_in_dim(matrix, start, block)
        rows, (multipliers, *results) = lax.scan(partial(pivot, start), rows, places[:block])
        return matrix - product(multipliers.T, rows), (rows[:, size:], *results)

    _, results = lax.scan(step, jnp.hstack([covariance, jnp.eye(size)]), places[::block])
    residuals, *rest = (part.reshape(size, *part.shape[2:])[:count] for part in results)
    return Regression(residuals[:, :count], *rest)


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return jax.jit(in_float64(function), static_argnames="accuracy")


def _moments(mean: Points, covariance: Matrix, accuracy: Accuracy) -> Moments:
    return Moments(mean, covariance, remainder(covariance, accuracy.precision))


def _validated(moments: Moments, accuracy: Accuracy) -> tuple[Regression, Code]:
    matrix, regression = moments.rounded, regress(moments.covariance, accuracy.resolution)
    scales = abs(matrix.diagonal()[:, None] * matrix.diagonal())
    is_lopsided = ((matrix - matrix.T) ** 2 > accuracy.resolution * scales).any(0)
    is_finite = jnp.isfinite(matrix).all(0) & jnp.isfinite(moments.mean).all(range(moments.mean.ndim - 1))
    found = {
        Fault.indefinite: regression.is_indefinite | is_lopsided,
        Fault.parameter: ~is_finite | (matrix.diagonal() < 0),
    }
    return regression, worst(found)


@_compiled
def validate(moments: Moments, *, accuracy: Accuracy) -> Code:
    return _validated(moments, accuracy)[1]


@_compiled
def invert(moments: Moments, *, accuracy: Accuracy) -> tuple[Moments, Code]:
    """From either form to the other."""
    regression, code = _validated(moments, accuracy)
    inverse = product(regression.whitener.T, regression.whitener)
    found = {
        Fault.singular: regression.is_void,
        Fault.overflow: overflows(accuracy.precision, inverse).any(0),
    }
    return _moments(product(moments.mean, inverse), inverse, accuracy), jnp.maximum(code, worst(found))


@_compiled
def regression(moments: Moments, *, accuracy: Accuracy) -> tuple[Points, Matrix, Float[Array, " n"]]:
    """The intercepts, coefficients and variances of each variable on those before it."""
    residuals, variances, *_ = regress(moments.covariance, accuracy.resolution)
    return product(moments.mean, residuals.T), -jnp.tril(residuals, -1), variances


def _conditioned(
    moments: Moments, observed: Matrix, values: Points, kept: Matrix, accuracy: Accuracy
) -> tuple[Moments, Bool[Array, "*batch given"]]:
    """The moments of `kept @ x` given `observed @ x = values`, and which of those values are impossible."""
    covariance, expected = moments.covariance, product(moments.mean, observed.T)
    across = product(observed, covariance)
    regression = regress(product(across, observed.T), accuracy.resolution)
    gain = product(product(regression.whitener, product(across, kept.T)).T, regression.whitener)
    mean = product(moments.mean, kept.T) + product(values - expected, gain.T)
    left = kept - product(gain, observed)  # Joseph's form, which errors in the gain enter only squared
    result = product(product(left, covariance), left.T)
    is_void = result.diagonal() <= 4 * accuracy.resolution * product(left**2, covariance.diagonal())
    result = (result + result.T) / 2
    result -= lax.stop_gradient(result) * (is_void | is_void[:, None])
    sizes = product(abs(moments.mean), abs(observed).T)
    return _moments(mean, result, accuracy), regression.is_broken(values - expected + sizes, sizes, accuracy)


@_compiled
def condition(
    moments: Moments,
    given: Int[Array, " given"],
    values: Points,
    kept: Int[Array, " kept"],
    *,
    accuracy: Accuracy,
) -> tuple[Moments, Code]:
    units, known = jnp.eye(len(moments.rounded)), jnp.where(jnp.isfinite(values), values, 0)
    result, is_broken = _conditioned(moments, units[given], known, units[kept], accuracy)
    return result, worst_in_rows(unusable(values) | {Fault.contradiction: is_broken}, given)


@_compiled
def multiply(
    first: Moments,
    second: Moments,
    shared: Int[Array, " 2*shared"],
    kept: Int[Array, " kept"],
    *,
    accuracy: Accuracy,
) -> tuple[Moments, Code]:
    """Both side by side, given that each variable in the first half of `shared` equals its twin."""
    batch = jnp.broadcast_shapes(first.mean.shape[:-1], second.mean.shape[:-1])
    mean = jnp.concatenate(
        [jnp.broadcast_to(x, (*batch, x.shape[-1])) for x in (first.mean, second.mean)], -1
    )
    covariance = jax.scipy.linalg.block_diag(first.covariance, second.covariance)
    units, (own, twins) = jnp.eye(len(covariance)), jnp.split(shared, 2)
    both, differences = Moments(mean, covariance, jnp.zeros(())), units[own] - units[twins]
    result, is_broken = _conditioned(both, differences, jnp.zeros(len(own)), units[kept], accuracy)
    return result, worst_in_rows({Fault.contradiction: is_broken}, own)


@_compiled
def log_prob(moments: Moments, points: Points, *, accuracy: Accuracy) -> tuple[Float[Array, "*batch"], Code]:
    regression, known = regress(moments.covariance, accuracy.resolution), jnp.nan_to_num(points)
    distance = (product(known - moments.mean, regression.whitener.T) ** 2).sum(-1)
    is_outside = regression.is_broken(known, moments.mean, accuracy).any(-1)
    value = jnp.where(is_outside, -jnp.inf, -(regression.log_volume + distance) / 2)
    return value, jnp.broadcast_to(worst_in_rows(unusable(points)), value.shape)


@_compiled
def root(moments: Moments, *, accuracy: Accuracy) -> Matrix:
    """Cholesky's factor, with a column of zeros for each determined variable."""
    return product(moments.covariance, regress(moments.covariance, accuracy.resolution).whitener.T)


@_compiled
def entropy(moments: Moments, *, accuracy: Accuracy) -> Float[Array, "*batch"]:
    regression = regress(moments.covariance, accuracy.resolution)
    value = jnp.where(regression.is_void.any(), -jnp.inf, (regression.log_volume + len(moments.rounded)) / 2)
    return jnp.broadcast_to(value, moments.mean.shape[:-1])


@_compiled
def kl_divergence(
    first: Moments, second: Moments, *, accuracy: Accuracy
) -> tuple[Float[Array, "*batch"], Code]:
    own, other = (regress(moments.covariance, accuracy.resolution) for moments in (first, second))
    spread = (product(other.whitener, first.covariance) * other.whitener).sum() - len(first.rounded)
    distance = (product(first.mean - second.mean, other.whitener.T) ** 2).sum(-1)
    value = (other.log_volume - own.log_volume + spread + distance) / 2
    return jnp.where(own.is_void.any(), jnp.inf, value), worst({Fault.singular: other.is_void})
