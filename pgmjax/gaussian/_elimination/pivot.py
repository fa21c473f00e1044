"""A node's own 2 x 2 block, at the moment that it is eliminated."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ..._xla import take

Values = Float[Array, "*shape"]

LOST = 2.0**-42
"""A difference this much smaller than its terms has under three digits left, and may well be 0."""


class Pivot(NamedTuple):
    """The block [[precision, link], [link, -variance]].

    A magnitude is the size of all that was added to a diagonal entry, which shows what has cancelled there.
    """

    precision: Values
    link: Values
    variance: Values
    precision_magnitude: Values
    variance_magnitude: Values

    @property
    def determinant(self) -> Values:
        """Without its sign."""
        return self.precision * self.variance + self.link**2

    @property
    def is_void(self) -> Bool[Array, "*shape"]:
        """Whether the node's equation repeats earlier ones. It is then passed over."""
        rounding = abs(self.precision) * self.variance_magnitude + self.precision_magnitude * abs(
            self.variance
        )
        return self.determinant <= LOST * rounding

    @property
    def is_lost(self) -> Bool[Array, "*shape"]:
        """Whether its variance has cancelled to nothing."""
        return self.variance <= LOST * self.variance_magnitude

    @property
    def scale(self) -> Values:
        """The inverse is the adjugate times this."""
        return 1 / jnp.where(self.is_void, jnp.inf, self.determinant)

    def adjugate_times(self, x: Values | float, m: Values | float) -> tuple[Values, Values]:
        return self.variance * x + self.link * m, self.link * x - self.precision * m

    def magnitude(self, x: Values, m: Values) -> Values:
        """The size of the terms of `(x, m) . adjugate_times(x, m)`. What has cancelled passes on its own."""
        variance = jnp.where(self.is_lost, self.variance_magnitude, self.variance)
        precision = jnp.where(
            self.precision <= LOST * self.precision_magnitude, self.precision_magnitude, self.precision
        )
        return lax.stop_gradient(variance * x**2 + 2 * abs(self.link * x * m) + precision * m**2)


def pivots_at(
    matrix: Float[Array, "entries *lanes"], diagonal: Int[Array, " k"], nodes: Int[Array, " k"], first: int
) -> Pivot:
    """`first` is the entry where the magnitudes begin."""
    half = (len(matrix) - first) // 2
    places = diagonal, diagonal + 1, diagonal + 3, first + nodes, first + half + nodes
    precision, link, negated, *magnitudes = (take(matrix, place) for place in places)
    return Pivot(precision, link, -negated, *magnitudes)
