"""Each variable's own cost: a convex, piecewise quadratic function that is minimised exactly."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ._presolve import Knots
from ._sparse import add_at, take

Variables = Float[Array, " variables"]
Choice = Int[Array, " variables"]


class Pieces(NamedTuple):
    """Piece `k` costs `quadratic * y**2 + linear * y + constant` from `start` to `end`."""

    first: Choice
    last: Choice
    search_depth: Int[Array, ""]
    start: Float[Array, " pieces"]
    end: Float[Array, " pieces"]
    start_slope: Float[Array, " pieces"]
    quadratic: Float[Array, " pieces"]
    linear: Float[Array, " pieces"]
    constant: Float[Array, " pieces"]

    def containing(self, y: Variables) -> Choice:
        return self._last_where(lambda piece: take(self.start, piece) < y)

    def cost(self, y: Variables, piece: Choice) -> Variables:
        return (take(self.quadratic, piece) * y + take(self.linear, piece)) * y + take(self.constant, piece)

    def minimise(
        self, force: Variables, y: Variables, stiffness: Variables | float
    ) -> tuple[Variables, Choice]:
        """The `z` in [0, 1] that minimises `cost(z) + force * z + stiffness / 2 * (z - y)**2`, and its piece."""
        piece = self._last_where(
            lambda piece: (
                take(self.start_slope, piece) + force + stiffness * (take(self.start, piece) - y) < 0
            )
        )
        curvature = 2 * take(self.quadratic, piece)
        slope = curvature * y + take(self.linear, piece) + force
        z = jnp.where(
            slope == 0, y, y - slope / (curvature + stiffness)
        )  # no curvature: to an end of the piece
        return lax.clamp(take(self.start, piece), z, take(self.end, piece)), piece

    def _last_where(self, holds: Callable[[Choice], Bool[Array, " variables"]]) -> Choice:
        def halve(level: Int[Array, ""], piece: Choice) -> Choice:
            later = jnp.minimum(piece + (1 << (self.search_depth - 1 - level)), self.last)
            return jnp.where(holds(later), later, piece)

        return lax.fori_loop(jnp.int32(0), self.search_depth, halve, self.first)


def weigh_pieces(knots: Knots, weights: Float[Array, " rules"], squared: Bool[Array, " rules"]) -> Pieces:
    count = len(knots.start)
    slope, root, start = (array.astype(weights.dtype) for array in (knots.slope, knots.root, knots.start))
    is_squared = take(squared, knots.rule)
    scale = take(weights, knots.rule) * slope * jnp.where(is_squared, slope, 1)
    monomials = (
        jnp.where(is_squared, 1, 0),
        jnp.where(is_squared, -2 * root, 1),
        jnp.where(is_squared, root * root, -root),
    )
    changes = add_at(2 * count, knots.slot, jnp.stack([scale * monomial for monomial in monomials], axis=1))

    # Rising terms accumulate forwards and falling terms backwards, so nothing is ever subtracted.
    is_first = start == 0
    is_last = jnp.roll(is_first, -1)
    totals = _running_totals(changes, jnp.concatenate([is_first, is_last[::-1]]))
    quadratic, linear, constant = (totals[:count, i] + totals[count:, i][::-1] for i in range(3))
    return Pieces(
        first=jnp.asarray(knots.first),
        last=jnp.asarray(knots.last),
        search_depth=32 - lax.clz(jnp.max(knots.last - knots.first)),
        start=start,
        end=jnp.where(is_last, 1, jnp.roll(start, -1)),
        start_slope=2 * quadratic * start + linear,
        quadratic=quadratic,
        linear=linear,
        constant=constant,
    )


def _running_totals(values: Float[Array, "n 3"], restarts: Bool[Array, " n"]) -> Float[Array, "n 3"]:
    """Cumulative sums within segments. One global sum would let a heavy variable's rounding swamp a light one."""

    def extend(total: Array, restart: Array, value: Array) -> Array:
        return value + jnp.where(restart[..., None], 0, total)

    def sequential(values: Array, restarts: Array) -> Array:
        return lax.scan(lambda total, item: (extend(total, *item),) * 2, values[0], (restarts, values))[1]

    def parallel(values: Array, restarts: Array) -> Array:
        return lax.associative_scan(lambda a, b: (a[0] | b[0], extend(a[1], *b)), (restarts, values))[1]

    return lax.platform_dependent(values, restarts, cpu=sequential, default=parallel)
