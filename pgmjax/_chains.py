"""Markov chains side by side: warmed up until they agree, then thinned until their draws are independent."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, DTypeLike, Float, Int, PRNGKeyArray

from ._random import Seeds, seeds, stream
from ._shapes import check_count
from ._status import Status
from ._xla import is_traced

Count = Int[Any, ""]

_NONE = np.int32(0)
BATCHES = 4
"""A window of warm-up is this many batches of sweeps. Each window is twice as long as the last."""
SHORTEST_BATCH = 4
AGREEMENT = 0.2
"""The share of a variable's variance that may lie between batches: one spans five autocorrelation times."""
CONSERVED = 0.01
"""A mean of scores with less than this share of the usual variance is held by an equality."""
THINNING = 0.6
"""Draws are this many autocorrelation times of the slowest variable apart, so each is worth about half."""
FEWEST_DRAWS = 4
"""In each chain, for its two halves to have a variance."""

UNMIXED = (
    "the chains did not come to agree, so their draws would not follow the distribution. Raise max_sweeps; "
    "variables that are tied closely to each other, and loosely to all else, need the most"
)


class Chains(eqx.Module):
    """Draws from Markov chains, with their diagnostics.

    Attributes:
        draws: By chain, and in order within each.
        warm_up: The sweeps that were run and discarded first.
        thinning: The sweeps from one draw to the next.
        status: A `Status`. It is `converged` if the warm-up ended with the chains in agreement.
    """

    draws: Float[Array, "*batch chains length n"]
    warm_up: Int[Array, "*batch"]
    thinning: Int[Array, "*batch"]
    status: Int[Array, "*batch"]

    @property
    def flat(self) -> Float[Array, "*batch draws n"]:
        """All the draws. Neighbours come from different chains."""
        return lax.collapse(self.draws.swapaxes(-2, -3), self.status.ndim, self.draws.ndim - 1)

    @property
    def mean(self) -> Float[Array, "*batch n"]:
        return _moments(self.draws)[0]

    @property
    def variance(self) -> Float[Array, "*batch n"]:
        return _moments(self.draws)[1]

    @property
    def r_hat(self) -> Float[Array, "*batch n"]:
        """Split R-hat, which falls to 1 as chains agree. It is 1 for a variable that is held."""
        return _r_hat(self.draws)

    @property
    def effective_size(self) -> Float[Array, "*batch n"]:
        """How many independent draws would estimate each mean as well."""
        return _effective_size(self.draws)

    def __repr__(self) -> str:
        if is_traced(self) or np.ndim(self.status):
            return f"Chains(draws={eqx.tree_pformat(self.draws)})"
        chains, length, size = self.draws.shape
        return (
            f"Chains({Status(int(self.status)).name}, {chains:,} chains of {length:,} draws of {size:,} "
            f"variables, warm_up={int(self.warm_up):,}, thinning={int(self.thinning):,})"
        )


@dataclass(frozen=True)
class Settings:
    count: int
    chains: int | None
    max_sweeps: int | None

    def __post_init__(self) -> None:
        check_count(self.count, "the number of draws")
        if self.chains is not None:
            check_count(self.chains, "the number of chains", 2)
        if self.max_sweeps is not None:
            check_count(self.max_sweeps, "max_sweeps")

    def for_sweeps_of(self, entries: int) -> tuple[int, int, np.int32]:
        """The chains, their length and the most sweeps. Small models get more of both, for little time."""
        room = min(2**14 // max(entries, 1), self.count // 64, 256)
        chains = self.chains or 1 << max(room.bit_length() - 1, 4)
        max_sweeps = self.max_sweeps or min(max(2**31 // max(entries, 1), 2**13), 2**19)
        return chains, max(-(-self.count // chains), FEWEST_DRAWS), np.int32(min(max_sweeps, 2**30))


class Kernel(NamedTuple):
    """`sweep` takes a state, seeds, its own number and whether to tune, and returns the next state."""

    sweep: Callable[[Any, Seeds, Array, Bool[Array, ""]], Any]
    values: Callable[[Any], Float[Array, "n chains"]]
    is_held: Bool[Array, " n"]


def run_chains(
    kernel: Kernel, state: Any, key: PRNGKeyArray, length: int, max_sweeps: Array, dtype: DTypeLike
) -> tuple[Chains, Int[Array, ""]]:
    """Also the slowest variable. The first sweep must scatter the chains, or they would agree too soon."""
    size, chains = (first := kernel.values(state)).shape
    own_seeds = seeds(key, (chains,)).T
    zeros = jnp.zeros((size + 2, chains), first.dtype)

    # One loop serves both phases, so that the sweep is compiled once.
    def sweep(run: _Run, number: Array, carry: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
        state = kernel.sweep(carry[0], stream(own_seeds, number), number, run.thinning == 0)
        deviation = run.window.deviations(kernel.values(state))
        return state, carry[1] + deviation, carry[2] + deviation**2

    def batch(run: _Run) -> _Run:
        end = run.sweeps + jnp.where(run.thinning > 0, run.thinning, run.batch_length)
        state, sums, squares = lax.fori_loop(run.sweeps, end, partial(sweep, run), (run.state, zeros, zeros))
        values, window = kernel.values(state), run.window.plus(sums, squares, run.batch_length)
        draws = lax.dynamic_update_index_in_dim(run.draws, values.T.astype(dtype), run.kept, 1)
        run = run._replace(state=state, sweeps=end, draws=draws, kept=run.kept + (run.thinning > 0))
        return _reviewed(run._replace(window=window), values, kernel.is_held, max_sweeps)

    run = _Run(
        state, _Window.at(first, first[:, 0], 0 * first[:, 0]), jnp.zeros((chains, length, size), dtype)
    )
    run = lax.while_loop(lambda run: run.kept < length, batch, run)
    return Chains(run.draws, run.warm_up, run.thinning, run.status), run.slowest


class _Window(NamedTuple):
    """Sums over its batches, of averages over the chains.

    It watches each variable, and then the mean and the mean square of their standard scores. Those two show
    what passes quickly from one variable to the next, but is slow to fade.
    """

    location: Float[Array, " n"]
    inverse_scale: Float[Array, " n"]
    centre: Float[Array, " n+2"]  # the sums are taken about it, lest they cancel
    means: Float[Array, " n+2"]
    squared_means: Float[Array, " n+2"]
    squares: Float[Array, " n+2"]
    batches: Int[Array, ""]

    @staticmethod
    def at(values: Float[Array, "n chains"], location: Array, inverse_scale: Array) -> "_Window":
        zeros = jnp.zeros(len(values) + 2, values.dtype)
        window = _Window(location, inverse_scale, zeros, zeros, zeros, zeros, jnp.int32(0))
        return window._replace(centre=window.deviations(values).mean(1))

    def next(self, values: Float[Array, "n chains"]) -> "_Window":
        mean, variance = (self.centre + self.means / BATCHES)[:-2], self._spread(self.squares)[:-2]
        return _Window.at(values, mean, jnp.where(variance > 0, lax.rsqrt(variance), 0))

    def deviations(self, values: Float[Array, "n chains"]) -> Float[Array, "n+2 chains"]:
        scores = (values - self.location[:, None]) * self.inverse_scale[:, None]
        overall = jnp.stack([scores.sum(0), (scores**2).sum(0)]) / max(len(values), 1)
        return jnp.concatenate([values, overall]) - self.centre[:, None]

    def plus(self, sums: Array, squares: Array, sweeps: Int[Array, ""]) -> "_Window":
        means = sums / sweeps
        return self._replace(
            means=self.means + means.mean(1),
            squared_means=self.squared_means + (means**2).mean(1),
            squares=self.squares + squares.mean(1) / sweeps,
            batches=self.batches + 1,
        )

    def share_between(self) -> Float[Array, " n+2"]:
        """Of the variance. It is 1 for what has not moved at all."""
        between, whole = self._spread(self.squared_means), self._spread(self.squares)
        whole = whole.at[-2:].add(CONSERVED / len(whole))
        return jnp.where(whole <= 0, 1, between / whole)

    def _spread(self, squares: Array) -> Array:
        return squares / BATCHES - (self.means / BATCHES) ** 2


class _Run(NamedTuple):
    state: Any
    window: _Window
    draws: Float[Array, "chains length n"]
    kept: Count = _NONE
    sweeps: Count = _NONE
    batch_length: Count = _NONE + SHORTEST_BATCH
    warm_up: Count = _NONE
    thinning: Count = _NONE  # 0 during the warm-up
    status: Count = _NONE
    slowest: Count = _NONE


def _reviewed(run: _Run, values: Float[Array, "n chains"], is_held: Array, max_sweeps: Array) -> _Run:
    """After a whole window, the warm-up ends or doubles."""
    shares = jnp.where(jnp.pad(is_held, (0, 2)), 0, run.window.share_between())
    share, is_due = shares.max(), (run.window.batches == BATCHES) & (run.thinning == 0)
    agree = share <= AGREEMENT
    gives_up = jnp.isnan(share) | (run.sweeps + 2 * BATCHES * run.batch_length > max_sweeps)
    thinning = jnp.maximum(jnp.ceil(THINNING * share * run.batch_length), 1).astype(np.int32)
    changes = {
        "batch_length": 2 * run.batch_length,
        "window": run.window.next(values),
        "warm_up": run.sweeps,
        "thinning": jnp.where(agree, thinning, gives_up),
        "status": jnp.where(agree, Status.converged, Status.out_of_steps).astype(np.int32),
        "slowest": shares.at[-2:].set(0).argmax().astype(np.int32),
    }
    current = {name: getattr(run, name) for name in changes}
    return run._replace(**jax.tree.map(lambda new, old: jnp.where(is_due, new, old), changes, current))


@jax.jit
def _moments(draws: Float[Array, "*batch chains length n"]) -> tuple[Array, Array]:
    deviations = draws - draws[..., :1, :1, :]  # so that a variable that is held comes out exact
    return draws[..., 0, 0, :] + deviations.mean((-3, -2)), deviations.var((-3, -2))


def _diagnosed(statistic: Callable[[Array], Array], draws: Array, if_held: int) -> Float[Array, "*batch n"]:
    """A statistic of the chains' halves, for some variables at a time, which bounds its memory."""
    *batch, chains, length, size = draws.shape
    halves = jnp.moveaxis(draws[..., : length // 2 * 2, :], -1, -3).reshape(
        math.prod(batch) * size, 2 * chains, length // 2
    )

    def each(halves: Float[Array, "halves length"]) -> Array:
        deviations = halves - halves[0, 0]
        scale = abs(deviations).max()
        return jnp.where(scale == 0, if_held, statistic(deviations / scale))

    return lax.map(each, halves, batch_size=max(2**18 // (chains * length), 1)).reshape(*batch, size)


@jax.jit
def _r_hat(draws: Float[Array, "*batch chains length n"]) -> Float[Array, "*batch n"]:
    from blackjax.diagnostics import potential_scale_reduction  # slow to import

    return _diagnosed(potential_scale_reduction, draws, 1)


@jax.jit
def _effective_size(draws: Float[Array, "*batch chains length n"]) -> Float[Array, "*batch n"]:
    from blackjax.diagnostics import effective_sample_size

    return _diagnosed(effective_sample_size, draws, draws.shape[-3] * draws.shape[-2])
