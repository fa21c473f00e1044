"""The posterior of random effects: a small vector at each site, with a covariance `C` of its own.

Observations give the effects a sparse precision `G`. Their posterior covariance is `C (I + G C)^-1`, which
needs no inverse of `C`, so that may be singular or indefinite. In this order a vague prior does not cancel.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import lu_factor, lu_solve
from jaxtyping import Array, Bool, Float, Int

from .._xla import add_at, product, scatter_add, stored, take
from ._pivoting import invert
from ._rounds import Round, Schedule

Blocks = Float[Array, "blocks width width"]
Vectors = Float[Array, "sites width lanes"]
Square = Float[Array, "core core"]

SINGULAR = 2.0**-36
"""The effects are in units of the observations' noise, so a determinant this small has cancelled."""


class Step(NamedTuple):
    sites: slice
    inverses: Blocks  # of each pivot's `I + G C`
    links: Blocks


class Effects:
    """It lasts for one trace. Only the entries of `precision` on and above the diagonal are read."""

    def __init__(self, schedule: Schedule, covariances: Blocks, precision: Float[Array, " entries"]):
        self._schedule, self._steps, self._width = schedule, [], covariances.shape[1]
        self._covariances = covariances
        self.log_determinant, self.is_singular = jnp.zeros(()), jnp.zeros((), bool)
        site, link, size, coupled = 0, schedule.pivot_count, len(schedule.core), jnp.zeros(())
        for each in schedule.rounds:
            sites = slice(site, site := site + len(each.blank))
            inverses = self._pivots(covariances[sites], self._blocks(precision, sites.start, sites.stop))
            links = self._blocks(precision, link, link := link + len(each.later))
            gains = stored(_times(take(_times(covariances[sites], inverses), each.pivots), links))
            self._steps.append(Step(sites, inverses, links))
            if each.pairs is None:
                coupled = product(self._dense(each, links).T, self._dense(each, gains))
                continue
            first, second, corners = each.pairs
            strides = jnp.where(corners < schedule.core_start * self._width**2, self._width, size)
            updates = _times(take(links, first).mT, take(gains, second))
            precision = scatter_add(precision, self._entries(corners, strides), -updates.ravel())
        upper = precision[link * self._width**2 :][: size**2].reshape(size, size)
        self._core = take(lax.collapse(covariances, 0, 2), schedule.core)
        self._matrix = jnp.eye(size) + self._by_core(_symmetric(upper) - coupled.T).T
        self._factors = lu_factor(lax.stop_gradient(self._matrix))
        self.log_determinant += _log_determinant(self._matrix, self._factors)
        self.is_singular |= (abs(self._factors[0].diagonal()) <= SINGULAR).any()

    def solve(self, forces: Vectors) -> Vectors:
        """`(I + G C)^-1` times these: the part of each force that its prior bears."""
        rounds, core = list(zip(self._schedule.rounds, self._steps, strict=True)), self._schedule.core
        for each, (sites, inverses, links) in rounds:
            moved = stored(_times(self._covariances[sites], _times(inverses, forces[sites])))
            forces = scatter_add(forces, each.later, -_times(links.mT, take(moved, each.pivots)))
        flat = lax.collapse(forces, 0, 2)
        strains = add_at(len(flat), core, _solve(self._matrix, self._factors, take(flat, core))).reshape(
            forces.shape
        )
        for each, (sites, inverses, links) in reversed(rounds):
            later = _times(take(self._covariances, each.later), take(strains, each.later))
            left = forces[sites] - add_at(len(each.blank), each.pivots, _times(links, later))
            strains = strains.at[sites].set(_times(inverses, left))
        return strains

    def of(self, strains: Vectors) -> Vectors:
        """The effects at which the priors bear these."""
        return _times(self._covariances, strains)

    def _pivots(self, covariances: Blocks, precision: Blocks) -> Blocks:
        inverses, logarithms = _inverses(jnp.eye(self._width) + _times(_symmetric(precision), covariances))
        self.log_determinant += logarithms.sum()
        self.is_singular |= (logarithms <= np.log(SINGULAR)).any()
        return inverses

    def _blocks(self, entries: Array, start: int, stop: int) -> Blocks:
        return entries[start * self._width**2 : stop * self._width**2].reshape(-1, self._width, self._width)

    def _entries(self, corners: Int[Array, " blocks"], strides: Array | int) -> Int[Array, " entries"]:
        """The core has no padding. A block's own spills into its neighbours', but holds only zeros."""
        lanes = lax.iota(np.int32, self._width)
        return (corners[:, None, None] + jnp.reshape(strides, (-1, 1, 1)) * lanes[:, None] + lanes).ravel()

    def _dense(self, each: Round, links: Blocks) -> Float[Array, "effects core"]:
        rows, size = len(each.blank) * self._width, len(self._schedule.core)
        columns = take(self._schedule.starts, each.later - self._schedule.pivot_count)
        entries = self._entries(each.pivots * (self._width * size) + columns, size)
        return add_at(rows * size + self._width, entries, links.ravel())[: rows * size].reshape(rows, size)

    def _by_core(self, columns: Float[Array, "core lanes"]) -> Float[Array, "core lanes"]:
        """The core's own covariance times these."""
        if self._width == 1:
            return self._core * columns
        starts = take(self._schedule.starts, self._schedule.core // self._width - self._schedule.pivot_count)
        rows = (take(columns, jnp.minimum(starts + lane, len(columns) - 1)) for lane in range(self._width))
        return jnp.asarray(sum(self._core[:, lane, None] * each for lane, each in enumerate(rows)))


def _symmetric(upper: Array) -> Array:
    return jnp.where(jnp.tri(upper.shape[-1], dtype=bool), upper.mT, upper)


def _inverses(matrices: Blocks) -> tuple[Blocks, Float[Array, " blocks"]]:
    """With the logarithms of the determinants' sizes."""
    if (width := matrices.shape[1]) == 1:
        return 1 / matrices, jnp.log(abs(matrices[:, 0, 0]))
    if width == 2:
        determinants = matrices[:, 0, 0] * matrices[:, 1, 1] - matrices[:, 0, 1] * matrices[:, 1, 0]
        adjugates = matrices[:, ::-1, ::-1].mT * np.array([[1, -1], [-1, 1]], float)
        return adjugates / determinants[:, None, None], jnp.log(abs(determinants))
    found = jax.vmap(lambda each: invert(each, jnp.ones(width), width))(matrices)
    is_regular: Bool[Array, " blocks"] = found.is_pivot.all(1)
    return found.matrix, jnp.where(is_regular, found.log_determinant, -jnp.inf)


def _times(first: Blocks, second: Array) -> Array:
    """Many small products are quicker as one fused loop."""
    if first.shape[2] > 4:
        return product(first, second)
    return jnp.asarray(sum(first[:, :, at, None] * second[:, None, at] for at in range(first.shape[2])))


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
