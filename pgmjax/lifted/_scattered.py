"""Inference when the evidence is scattered, and leaves no symmetry.

The prior says that a cell is its block's mean, plus one random effect for each subset of its objects. Only
the subsets that observed cells touch, the sites, take part. That sums out all other cells and objects.

An improper model is first pinned. Observing each pin again, with the negative of its variance, undoes that.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from .._xla import add_at, product, scatter_add, stored, take
from ..gaussian._batches import by_lanes
from ..gaussian._elimination.pivot import LOST
from ..gaussian._elimination.steps import Stored
from ..gaussian._equations import LOG_TAU
from ..gaussian._faults import Code, Fault, worst
from ._effects import Blocks, Effects, Vectors
from ._layout import Equations, Scales
from ._rounds import Schedule
from ._strata import Numbers, Strata

Rows = Float[Array, "rows cells"]
Lanes = Float[Array, "cells lanes"]

SOLVES = 2
"""The second repairs the first one's rounding, which grows with the values' distance from the prior."""


class Touches(NamedTuple):
    """The effects that some cells are made of. Padding points one past the last."""

    members: Int[Stored, " cells"]
    effects: Int[Stored, "subsets cells"]
    entries: Int[Stored, "pairs cells"] | None  # where each pair of them is in the precision


class Targets(NamedTuple):
    touches: Touches
    absent: Int[Stored, "subsets cells"]  # the stratum of each subset that is not a site
    observations: Int[Stored, " cells"]  # which one each cell is, or -1
    objects: Int[Stored, "domains cells"] | None


class Members(NamedTuple):
    """The blocks that are observed or asked for."""

    blocks: Int[Stored, " members"]
    strata: Int[Stored, " members"]  # the one with all its groups
    signs: Int[Stored, " members"]  # 1 if observed, -1 for a pin, and else 0
    is_sum: Bool[Stored, " members"]
    by_stratum: Int[Stored, "strata width"]  # padded with one past the last


class Components(NamedTuple):
    means: Float[Array, " members"]
    noises: Float[Array, " members"]  # the part of an observed cell's variance that is its own
    covariances: Float[Array, "strata members members"]  # the rest


class Scattered(NamedTuple):
    equations: Equations
    scales: Scales
    order: Int[Stored, " cells"] | None
    members: Members
    touches: Touches  # of the observed cells, and then the pins
    site_strata: Int[Stored, " sites"]
    schedule: Schedule

    def given(self, numbers: Numbers, seen: Bool[Array, " cells"] | None = None) -> "Posterior":
        return Posterior(self, numbers, seen)

    def components(self, numbers: Numbers) -> Components:
        strata, (blocks, own, signs, *_) = Strata(numbers, self.equations, self.scales), self.members
        covariances, each = strata.components(jnp.asarray(blocks)), jnp.arange(len(blocks))
        noises = jnp.where(signs > 0, covariances[own, each, each], 0)
        rest = covariances.at[own, each, each].add(-noises)
        return Components(strata.means[blocks], jnp.where(signs < 0, -numbers.pin_variance, noises), rest)

    def at_sites(self, covariances: Float[Array, "strata members members"]) -> Blocks:
        padded = jnp.pad(covariances, ((0, 0), (0, 1), (0, 1)))
        by_stratum = jax.vmap(lambda matrix, at: matrix[at[:, None], at])(padded, self.members.by_stratum)
        return take(by_stratum, jnp.asarray(self.site_strata))

    def pushed(self, touches: Touches, values: Lanes) -> Vectors:
        """Each value added to all of its cell's effects."""
        shape = len(self.site_strata), self.members.by_stratum.shape[1], values.shape[1]
        totals = sum(add_at(shape[0] * shape[1] + 1, effects, values) for effects in touches.effects)
        return jnp.asarray(totals)[:-1].reshape(shape)

    def pulled(self, touches: Touches, effects: Vectors) -> Lanes:
        """The sum of each cell's effects."""
        flat = jnp.pad(lax.collapse(effects, 0, 2), ((0, 1), (0, 0)))
        return jnp.asarray(sum(take(flat, each) for each in touches.effects))

    def covariance_times(self, components: Components, values: Lanes) -> Lanes:
        """The prior covariance of the observations, times these."""
        effects = product(self.at_sites(components.covariances), self.pushed(self.touches, values))
        return components.noises[self.touches.members, None] * values + self.pulled(self.touches, effects)


class Posterior:
    """It lasts for one trace. Each member is measured in a unit that makes its observations' weight 1."""

    def __init__(self, plan: Scattered, numbers: Numbers, seen: Bool[Array, " cells"] | None):
        self._plan, self._is_exact = plan, (numbers.parameters.variances == 0).any()
        self.components = _, noises, covariances = plan.components(numbers)
        signs, members = plan.members.signs, plan.touches.members
        self._spreads = lax.stop_gradient(abs(jnp.diagonal(covariances, 0, 1, 2)).sum(0) + abs(noises))
        squares = jnp.where(signs != 0, abs(noises), self._spreads)
        self._units = jnp.sqrt(jnp.where(squares > 0, squares, 1))
        self._own_units = take(self._units, members)[:, None]
        self._weights = take(signs, members).astype(noises.dtype)
        if seen is not None:
            self._weights *= jnp.pad(seen, (0, len(members) - len(seen)), constant_values=True)
        self._covariances = plan.at_sites(covariances / self._units / self._units[:, None])
        self._precision = self._assembled(plan.touches, self._weights)
        self._effects = Effects(plan.schedule, self._covariances, self._precision)

    def _assembled(self, touches: Touches, weights: Float[Array, " cells"]) -> Float[Array, " entries"]:
        precision = jnp.zeros(self._plan.schedule.entry_count(self._covariances.shape[1]))
        for entries in jnp.asarray(touches.entries):
            precision = scatter_add(precision, entries, weights)
        return precision

    def strains(self, deviations: Lanes) -> Vectors:
        """What each effect's prior bears, in the posterior."""

        def refine(_: int, strains: Vectors) -> Vectors:
            forces = self._plan.pushed(self._plan.touches, self._errors(deviations, strains))
            return strains + self._effects.solve(forces - strains)

        start = jnp.zeros((*self._covariances.shape[:2], deviations.shape[1]))
        return lax.fori_loop(0, SOLVES, refine, start)

    def _errors(self, deviations: Lanes, strains: Vectors) -> Lanes:
        """Each observation's own noise, in units, times its weight."""
        fitted = self._plan.pulled(self._plan.touches, stored(self._effects.of(strains)))
        return stored(self._weights[:, None] * (deviations / self._own_units - fitted))

    def weighted(self, deviations: Lanes, strains: Vectors) -> Lanes:
        """The inverse of the observations' covariance, times the deviations."""
        return self._errors(deviations, strains) / self._own_units

    def deviations(self, values: Rows) -> Lanes:
        members = self._plan.touches.members
        own = values.T - take(self.components.means, members[: values.shape[1]])[:, None]
        return jnp.pad(own, ((0, len(members) - len(own)), (0, 0)))

    def mean(self, values: Rows, targets: Targets) -> Rows:
        members, effects = targets.touches.members, self._effects.of(self.strains(self.deviations(values)))
        moved = self._plan.pulled(targets.touches, effects).T * self._units[members]
        means = self.components.means[members] + moved
        return jnp.where(self._is_seen(targets), values[:, targets.observations], means)

    def variance(self, targets: Targets) -> tuple[Float[Array, " cells"], Code]:
        """An observation of no weight changes the log determinant at the rate of its cell's variance."""
        if targets.touches.entries is None:
            covariance, code = self.covariance(targets)
            return covariance.diagonal(), code

        def log_determinant(weights: Array) -> Array:
            precision = self._precision + self._assembled(targets.touches, weights)
            return Effects(self._plan.schedule, self._covariances, precision).log_determinant

        members = targets.touches.members
        shared = jax.grad(log_determinant)(jnp.zeros(len(members))) * self._units[members] ** 2
        priors = jnp.pad(jnp.diagonal(self.components.covariances, 0, 1, 2), ((0, 1), (0, 0)))
        variance = shared + priors[targets.absent, members].sum(0) + self.components.noises[members]
        is_known, code = self._settled(variance, targets)
        return jnp.where(self._is_seen(targets), 0, variance - is_known * lax.stop_gradient(variance)), code

    def covariance(self, targets: Targets) -> tuple[Float[Array, "cells cells"], Code]:
        plan, members = self._plan, targets.touches.members
        is_same = jnp.asarray(targets.objects)[..., None] == jnp.asarray(targets.objects)[:, None]

        def columns(cells: Int[Array, "1 lanes"]) -> Lanes:
            units = (jnp.arange(len(members))[:, None] == cells).astype(self._units.dtype)
            strains = self._effects.solve(plan.pushed(targets.touches, units))
            return plan.pulled(targets.touches, self._effects.of(strains))

        def add(total: Array, stratum: tuple[Array, ...]) -> tuple[Array, None]:
            number, covariance, groups = stratum
            is_shared = (is_same | (groups == 0)[:, None, None]).all(0) & (targets.absent == number).any(0)
            return total + covariance[members[:, None], members] * is_shared, None

        entries = self._covariances.size + plan.schedule.core_start
        total = by_lanes(columns, entries, jnp.arange(len(members))[:, None]) * self._units[members]
        total *= self._units[members, None]
        total += self.components.noises[members] * (is_same.all(0) & (members[:, None] == members))
        covariances = self.components.covariances
        total = lax.scan(add, total, (jnp.arange(len(covariances)), covariances, plan.equations.groups))[0]
        (is_known, code), is_seen = self._settled(total.diagonal(), targets), self._is_seen(targets)
        total -= lax.stop_gradient(total) * (is_known | is_known[:, None])
        return jnp.where(is_seen | is_seen[:, None], 0, total), code

    def _is_seen(self, targets: Targets) -> Bool[Array, " cells"]:
        return (targets.observations >= 0) & (self._weights[targets.observations] != 0)

    def _settled(self, variance: Array, targets: Targets) -> tuple[Bool[Array, " cells"], Code]:
        """Which variances are 0, and a fault for one that noisy observations alone could make that small."""
        members, is_seen = targets.touches.members, self._is_seen(targets)
        is_gone = ~is_seen & (variance <= LOST * self._spreads[members])
        shrinkage = (self._weights * take(self._spreads / self._units**2, self._plan.touches.members)).sum()
        may_be_zero = (self._is_exact | self._plan.members.is_sum[members]) & (LOST * shrinkage < 1 / 2)
        is_lost = is_gone & ~may_be_zero
        return is_seen | is_gone, worst({Fault.cancellation: is_lost}, self._plan.members.blocks[members])

    def log_prob(self, values: Rows, strains: Vectors | None = None) -> Float[Array, " rows"]:
        """It is stationary in the strains. Their errors enter squared, and a slope may hold them fixed."""
        deviations = self.deviations(values)
        strains = self.strains(deviations) if strains is None else strains
        errors = self._errors(deviations, strains)
        distance = (self._weights[:, None] * errors**2).sum(0)
        distance += (strains * self._effects.of(strains)).sum((0, 1))
        each = take(2 * jnp.log(self._units) + LOG_TAU, self._plan.touches.members)
        return -((self._weights * each).sum() + self._effects.log_determinant + distance) / 2

    def faults(self, values: Rows, rounding: float | None) -> Code:
        members, noises = self._plan.members, self.components.noises
        is_observed = members.signs > 0
        found = {
            Fault.cancellation: is_observed & (noises <= LOST * self._spreads),
            Fault.singular: is_observed & self._effects.is_singular,
            Fault.noiseless: is_observed & (noises == 0),
        }
        return worst(found, jnp.asarray(members.blocks))
