"""Each variable's own cost: a convex, piecewise quadratic function that is minimised exactly."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from .._xla import add_at, take
from ._plan import Knots

Variables = Float[Array, " variables"]
Choice = Int[Array, " variables"]
Polynomial = tuple[Array, ...]


class Pieces(NamedTuple):
    """Piece `k` costs `quadratic * y**2 + linear * y + constant` from `start` to `end`."""

    first: Choice
    last: Choice
    search_depth: Int[Array, ""] | None
    start: Float[Array, " pieces"]
    end: Float[Array, " pieces"]
    start_slope: Float[Array, " pieces"]
    quadratic: Float[Array, " pieces"]
    linear: Float[Array, " pieces"]
    constant: Float[Array, " pieces"]

    def at(self, values: Float[Array, " pieces"], piece: Choice) -> Variables:
        if self.search_depth is None:
            return values
        if piece.ndim == 1:
            return take(values, piece)
        return jnp.take_along_axis(values, piece, 0, mode="promise_in_bounds")

    def containing(self, y: Variables) -> Choice:
        return self._last_where(lambda piece: self.at(self.start, piece) < y, y.shape)

    def cost(self, y: Variables, piece: Choice) -> Variables:
        return (self.at(self.quadratic, piece) * y + self.at(self.linear, piece)) * y + self.at(
            self.constant, piece
        )

    def minimise(
        self, force: Variables, y: Variables, stiffness: Variables | float
    ) -> tuple[Variables, Choice]:
        """The `z` that minimises `cost(z) + force * z + stiffness / 2 * (z - y)**2`, and its piece."""
        piece = self._last_where(
            lambda piece: (
                self.at(self.start_slope, piece) + force + stiffness * (self.at(self.start, piece) - y) < 0
            ),
            y.shape,
        )
        curvature = 2 * self.at(self.quadratic, piece)
        slope = curvature * y + self.at(self.linear, piece) + force
        z = jnp.where(
            slope == 0, y, y - slope / (curvature + stiffness)
        )  # no curvature: to an end of the piece
        return jnp.clip(z, self.at(self.start, piece), self.at(self.end, piece)), piece

    def _last_where(
        self, holds: Callable[[Choice], Bool[Array, " variables"]], shape: tuple[int, ...]
    ) -> Choice:
        if (depth := self.search_depth) is None:
            return self.first

        def halve(level: Int[Array, ""], piece: Choice) -> Choice:
            later = jnp.minimum(piece + (1 << (depth - 1 - level)), self.last)
            return jnp.where(holds(later), later, piece)

        return lax.fori_loop(jnp.int32(0), depth, halve, jnp.broadcast_to(self.first, shape))


def weigh_pieces(knots: Knots, weights: Float[Array, " rules"]) -> Pieces:
    dtype = weights.dtype
    hinges = add_at(4 * len(knots.start), knots.slot, take(weights, knots.rule) * knots.scale.astype(dtype))
    start, end = knots.start.astype(dtype), knots.end.astype(dtype)
    items = hinges.reshape(-1, 2, 2), start, end, knots.is_last
    # Rising hinges accumulate forwards and falling ones backwards, so a flat piece comes out exactly flat.
    rising = _running_totals(
        lambda hinges, start, *_: (start == 0, _expand(hinges[0], start, 1)), items, False
    )
    falling = _running_totals(lambda hinges, _, end, last: (last, _expand(hinges[1], end, -1)), items, True)
    quadratic, linear, constant = map(jnp.add, rising, falling)
    start_slope = 2 * quadratic * start + linear
    return Pieces(
        knots.first, knots.last, knots.search_depth, start, end, start_slope, quadratic, linear, constant
    )


def _expand(weights: Float[Array, "2"], root: Float[Array, ""], sign: int) -> Polynomial:
    """The coefficients of a linear and a squared hinge together, where they are positive."""
    linear, squared = sign * weights[0], weights[1]
    return squared, linear - 2 * squared * root, (squared * root - linear) * root


def _running_totals(
    read: Callable[..., tuple[Array, Polynomial]], items: tuple[Array, ...], reverse: bool
) -> Polynomial:
    """Cumulative sums of the polynomials that `read` gives, restarted wherever it says.

    One sum over all the pieces would let a heavy variable's rounding swamp a light one.
    """

    def extend(total: Polynomial, restart: Array, more: Polynomial) -> Polynomial:
        return tuple(new + jnp.where(restart, 0, old) for old, new in zip(total, more, strict=True))

    def sequential(*items: Array) -> Polynomial:
        def step(total: Polynomial, item: tuple[Array, ...]) -> tuple[Polynomial, Polynomial]:
            total = extend(total, *read(*item))
            return total, total

        return lax.scan(step, (jnp.zeros((), items[0].dtype),) * 3, items, reverse=reverse)[1]

    def parallel(*items: Array) -> Polynomial:
        return lax.associative_scan(
            lambda a, b: (a[0] | b[0], extend(a[1], *b)), jax.vmap(read)(*items), reverse
        )[1]

    # Chosen while tracing, because tracing the unused one would double the time of a first call.
    return sequential(*items) if jax.default_backend() == "cpu" else parallel(*items)
