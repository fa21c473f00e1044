"""The posterior of random effects: a small vector at each site, with a covariance `C` of its own.

Observations give the effects a sparse precision `G`. Their posterior covariance is `(I + C G)^-1 C`, which
needs no inverse of `C`, so that may be singular or indefinite.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import lu_factor, lu_solve
from jaxtyping import Array, Float, Int

from .._xla import add_at, scatter_add, stored, take
from ._pivoting import invert, product
from ._rounds import Round

Blocks = Float[Array, "blocks width width"]
Vectors = Float[Array, "sites width lanes"]
Square = Float[Array, "core core"]

SINGULAR = 2.0**-36
"""The effects are in units of the observations' noise, so a pivot this small has cancelled."""


class Step(NamedTuple):
    own: Blocks  # each pivot's covariance, given the later sites
    gains: Blocks  # that times each of its links


class Effects:
    """It lasts for one trace. Only the blocks of `precision` on and above the diagonal are read."""

    def __init__(
        self, rounds: Sequence[Round], covariances: Blocks, precision: Blocks, used: Int[Array, " core"]
    ):
        """`used` lists the core's effects that are not padding."""
        self._rounds, self._steps, self._used = rounds, [], used
        self.log_determinant, self.is_singular = jnp.zeros(()), jnp.zeros((), bool)
        pivot_count, width = sum(len(each.blank) for each in rounds), covariances.shape[1]
        site, link, core = 0, pivot_count, len(covariances) - pivot_count
        coupled = jnp.zeros(())
        for each in rounds:
            sites, links = (
                slice(site, site := site + len(each.blank)),
                precision[link : (link := link + len(each.later))],
            )
            own = self._pivot(covariances[sites], precision[sites])
            gains = stored(_times(take(own, each.pivots), links))
            self._steps.append(Step(own, gains))
            if each.pairs is None:
                coupled = product(
                    *(
                        _spread(each, part, pivot_count, core, flip)
                        for part, flip in ((links, True), (gains, False))
                    )
                )
            else:
                first, second, slots = each.pairs
                precision = scatter_add(precision, slots, -_times(take(links, first).mT, take(gains, second)))
        upper = (
            precision[link : link + core**2]
            .reshape(core, core, width, width)
            .swapaxes(1, 2)
            .reshape(core * width, -1)
        )
        self._core = covariances[site:]
        moved = self._by_core(self._without_padding((jnp.triu(upper) + jnp.triu(upper, 1).T - coupled).T).T)
        self._matrix = jnp.eye(len(used)) + moved
        self._factors = lu_factor(lax.stop_gradient(self._matrix))
        self.log_determinant += _log_determinant(self._matrix, self._factors)
        self.is_singular |= (abs(self._factors[0].diagonal()) <= SINGULAR).any()

    def solve(self, forces: Vectors) -> Vectors:
        """The posterior covariance times these."""
        spans, site = [], 0
        for each, step in zip(self._rounds, self._steps, strict=True):
            spans.append(slice(site, site := site + len(each.blank)))
            forces = scatter_add(
                forces, each.later, -_times(step.gains.mT, take(forces[spans[-1]], each.pivots))
            )
        right = lax.collapse(forces[site:], 0, 2)
        core = add_at(len(right), self._used, _solve(self._matrix, self._factors, self._by_core(right)))
        effects = forces.at[site:].set(core.reshape(forces[site:].shape))
        for each, step, span in reversed(list(zip(self._rounds, self._steps, spans, strict=True))):
            pulled = add_at(len(each.blank), each.pivots, _times(step.gains, take(effects, each.later)))
            effects = effects.at[span].set(_times(step.own, forces[span]) - pulled)
        return effects

    def _pivot(self, covariances: Blocks, precision: Blocks) -> Blocks:
        width = covariances.shape[1]
        matrices = jnp.eye(width) + _times(covariances, jnp.triu(precision) + jnp.triu(precision, 1).mT)
        if width == 1:
            inverses, logarithms, is_pivot = 1 / matrices, jnp.log(abs(matrices)), jnp.array(True)
        else:
            inverses, _, logarithms, is_pivot = jax.vmap(lambda each: invert(each, jnp.ones(width), width))(
                matrices
            )
        self.log_determinant += logarithms.sum()
        self.is_singular |= ~is_pivot.all() | (logarithms <= jnp.log(SINGULAR)).any()
        return _times(inverses, covariances)

    def _by_core(self, columns: Float[Array, "core lanes"]) -> Float[Array, "core lanes"]:
        blocks = _times(self._core, columns.reshape(*self._core.shape[:2], columns.shape[1]))
        return self._without_padding(blocks.reshape(columns.shape))

    def _without_padding(self, rows: Array) -> Array:
        return rows if len(rows) == len(self._used) else take(rows, self._used)


def _times(first: Blocks, second: Array) -> Array:
    """Many small products are quicker as one fused loop."""
    if first.shape[2] > 4:
        return product(first, second)
    return jnp.asarray(sum(first[:, :, at, None] * second[:, None, at] for at in range(first.shape[2])))


def _spread(each: Round, links: Blocks, first: int, core: int, flip: bool) -> Float[Array, "rows columns"]:
    """The links to the core as a dense matrix."""
    pivots, width = len(each.blank), links.shape[1]
    table = add_at(pivots * core, each.pivots * core + each.later - first, links)
    matrix = table.reshape(pivots, core, width, width).swapaxes(1, 2).reshape(pivots * width, core * width)
    return matrix.T if flip else matrix


def _solve(matrix: Square, factors: tuple[Array, Array], right: Array) -> Array:
    return lax.custom_linear_solve(
        lambda x: product(matrix, x),
        right,
        lambda _, b: lu_solve(factors, b),
        lambda _, b: lu_solve(factors, b, 1),
    )


@jax.custom_jvp
def _log_determinant(matrix: Square, factors: tuple[Array, Array]) -> Float[Array, ""]:
    return jnp.log(abs(factors[0].diagonal())).sum()


@_log_determinant.defjvp
def _log_determinant_jvp(primals: tuple[Square, tuple[Array, Array]], tangents: tuple) -> tuple[Array, Array]:
    inverse = _solve(*primals, jnp.eye(len(primals[0])))
    return _log_determinant(*primals), (inverse.T * tangents[0]).sum()
