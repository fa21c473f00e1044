"""Plays the tapes that eliminate narrow fronts. Arrays end in lanes."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ..._xla import add_at, scatter_add, take
from .pivot import pivots_at
from .tapes import Links, Tape, Updates

Entries = Float[Array, "entries lanes"]
Gains = Float[Array, "2*links lanes"]


def eliminate(updates: Updates, matrix: Entries, first_magnitude: int) -> Entries:
    def step(matrix: Entries, now: Updates) -> tuple[Entries, None]:
        pivot = pivots_at(matrix, now.diagonal, now.pivot, first_magnitude)
        x, m = take(matrix, now.first), take(matrix, now.first + 2)
        by_x, by_m = pivot.adjugate_times(take(matrix, now.second), take(matrix, now.second + 2))
        is_magnitude = (now.target >= first_magnitude)[:, None]
        change = jnp.where(is_magnitude, pivot.magnitude(x, m), -(x * by_x + m * by_m))
        return scatter_add(matrix, now.target, change * pivot.scale), None

    return lax.scan(step, matrix, updates)[0]


def gains(links: Links, matrix: Entries, inverses: Sequence[Float[Array, "nodes lanes"]]) -> Gains:
    """Each pivot's inverse, given as its upper triangle, times its links."""
    xx, xm, mm = (take(part, links.pivot) for part in inverses)
    x, m = take(matrix, links.entry), take(matrix, links.entry + 2)
    return jnp.concatenate([xx * x + xm * m, xm * x + mm * m])


def play(tape: Tape, gains: Gains, values: Entries, backward: bool = False) -> Entries:
    def step(values: Entries, now: Tape) -> tuple[Entries, None]:
        target, source = (now.source, now.target) if backward else (now.target, now.source)
        return scatter_add(values, target, -take(gains, now.gain) * take(values, source)), None

    return lax.scan(step, values, tape, reverse=backward)[0]


def variance_terms(links: Links, gains: Gains, inverse: Entries, size: int) -> Float[Array, "size lanes"]:
    return add_at(size, links.pivot, gains[: len(links.pivot)] ** 2 * abs(take(inverse, links.variance)))
