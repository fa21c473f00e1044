"""The algebra: every stratum's few equations, solved side by side. It runs in float64.

With unknown means `x` and known ones `d`, a stratum says that `A x + B d` is noise of variances `V`. Some
rows determine `x` from their noise. The others, less their combination `N` of those, do not involve `x`, and
so say that `N B d` has the covariance `N V N^T`. No variance is ever divided by, so any may be 0.
"""

from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from .._xla import product
from ..gaussian._equations import LOG_TAU, Parameters
from ._domains import Sizes, as_floats
from ._layout import Equations, Scales
from ._pivoting import invert
from ._structure import PIN

HEAVIEST = 1e120
"""The weight of an equation without noise, in choosing pivots."""


class Numbers(NamedTuple):
    """All that may be traced in a model."""

    parameters: Parameters
    sizes: Sizes

    @property
    def pin_variance(self) -> Float[Array, ""]:
        """Any would do. The median of the model's own causes the least rounding."""
        return jnp.sort(lax.stop_gradient(self.parameters.variances))[
            (len(self.parameters.variances) - 1) // 2
        ]


class Strata:
    """It lasts for one trace, and computes only what is asked. Arrays begin with an axis over the strata."""

    def __init__(self, numbers: Numbers, equations: Equations, scales: Scales):
        (offsets, coefficients, variances), self.equations = numbers.parameters, equations
        sizes = jnp.maximum(jnp.append(as_floats(numbers.sizes), 0)[scales.domains] + scales.counts, 1)
        self.scales = jnp.where(scales.powers > 0, sizes, 1 / sizes)
        weights = jnp.concatenate([jnp.array([1.0, -1.0]), -coefficients, -offsets[::-1], jnp.zeros(2)])
        values = weights[equations.weights] * self.sizes(equations.entry_scales)
        shape, unknown = equations.noises.shape, equations.unknown.shape[1]
        table = jnp.zeros(equations.noises.size * (unknown + equations.observed.shape[1]))
        table = table.at[equations.places].add(values).reshape(*shape, -1)
        self._known, self._counts = table[..., unknown:], self.sizes(equations.row_scales)
        variances = jnp.concatenate([jnp.zeros(1), numbers.pin_variance[None], variances])
        self.variances = variances[equations.noises] / self._counts
        heaviness = lax.stop_gradient(jnp.minimum(lax.rsqrt(abs(self.variances)), HEAVIEST))
        self._basis = jax.vmap(lambda *each: invert(*each, unknown - 1))(table[..., :unknown], heaviness)
        self._covariance = product(self._basis.null * self.variances[:, None], self._basis.null.mT)

    def sizes(self, scales: Array) -> Array:
        return self.scales[scales].prod(-1)

    @cached_property
    def _residual(
        self,
    ) -> tuple[Float[Array, "strata rows rows"], Float[Array, " strata"], Bool[Array, "strata rows"]]:
        inverse = jax.vmap(lambda each: invert(each, jnp.ones(len(each)), len(self.equations.surplus)))(
            self._covariance
        )
        return inverse.matrix, inverse.log_determinant, inverse.is_pivot

    @cached_property
    def residuals(self) -> Float[Array, "strata rows observed"]:
        """From the known means to the errors of the rows that do not involve the unknown ones."""
        return product(self._basis.null, self._known)

    @property
    def precision(self) -> Float[Array, "strata rows rows"]:
        """Of those errors."""
        return self._residual[0]

    @property
    def is_void(self) -> Bool[Array, "strata rows"]:
        """Whether a row's error has no noise, and so must be 0."""
        return ~self._basis.is_pivot & ~self._residual[2]

    @property
    def error_sizes(self) -> Float[Array, "strata rows observed"]:
        return product(abs(self._basis.null), abs(self._known))

    @cached_property
    def loadings(self) -> Float[Array, "strata unknown rows"]:
        """From each row's noise to what is left uncertain in the unknown means."""
        inverse, null = self._basis.matrix, self._basis.null
        return inverse - product(
            product(product(inverse * self.variances[:, None], null.mT), self.precision), null
        )

    @cached_property
    def gains(self) -> Float[Array, "strata unknown observed"]:
        """From the known means to the posterior of the unknown ones."""
        return -product(self.loadings, self._known)

    @cached_property
    def covariances(self) -> Float[Array, "strata unknown unknown"]:
        return product(self.loadings * self.variances[:, None], self.loadings.mT)

    @property
    def log_volume(self) -> Float[Array, " strata"]:
        """Minus twice the logarithm of the density's height, for one copy in orthonormal coordinates."""
        _, log_determinant, has_noise = self._residual
        volume = 2 * self._basis.log_determinant + log_determinant + LOG_TAU * has_noise.sum(1)
        volume += jnp.log(self.sizes(self.equations.observed_scales)).sum(1)
        is_pin = self.equations.noises == PIN  # these rows stand for ground values, as the observed blocks do
        return volume + (jnp.log(self._counts) * (1.0 * is_pin - self.is_void)).sum(1)

    @property
    def is_lost(self) -> Bool[Array, ""]:
        """Whether rounding has left a block without an equation."""
        return self._basis.is_pivot.sum() < (self.equations.unknown < self.equations.columns.shape[1]).sum()

    @property
    def means(self) -> Float[Array, " blocks"]:
        """Where nothing is observed."""
        return self.gains[0, self.equations.columns[0], -1]

    @property
    def shares(self) -> Float[Array, "strata domains"]:
        """One over the size of each of a stratum's groups, and 0 for its other domains."""
        return jnp.where(self.equations.groups > 0, 1 / self.scales[self.equations.groups], 0)

    def components(self, blocks: Array) -> Float[Array, "strata blocks blocks"]:
        """What two instances add to their covariance if they share an object in each group of a stratum."""
        groups, columns = self.equations.groups, self.equations.columns[:, blocks]
        own = jax.vmap(lambda matrix, at: matrix[at][:, at])(self.covariances, columns)
        inner, outer = groups[:, None], groups[None]
        signs = jnp.where(inner == outer, 1, jnp.where(inner == 0, -self.shares[None], 0)).prod(-1)
        return jnp.einsum("ut,tab->uab", signs, own, precision="highest")
