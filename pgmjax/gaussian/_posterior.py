"""Posterior moments and densities for a few rows of evidence, side by side in lanes. NaN is unobserved."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from .._xla import stored, take
from ._elimination.factors import PerNode, factor, invert, solve, variance_terms
from ._elimination.pivot import LOST
from ._equations import LOG_TAU, Parameters, from_children, in_lanes, is_invalid, noise, term_sizes
from ._faults import Code, Fault, overflows, unusable, worst
from ._graph import Edges, Wiring

Mask = Bool[Array, "nodes lanes"]
Found = dict[Fault, Mask]

SHAKE, PROBES = 2.0**-24, 4
"""Four probes all but rule out that each of them cancels by chance."""


class Pattern:
    """A network, given which nodes are observed. It lasts for one trace, and computes only what is asked."""

    def __init__(self, parameters: Parameters, wiring: Wiring, observed: Mask):
        self.parameters, self.wiring = parameters, wiring
        seen = stored(observed.astype(parameters.variances.dtype))
        self.observed = seen > 0
        links = in_lanes(parameters.coefficients) * (take(seen, wiring.edges.parents) - 1)
        self.factors = factor(wiring.plan, seen, in_lanes(parameters.variances), links)
        self.is_exact, self.is_void = in_lanes(parameters.variances) == 0, self.factors.pivots.is_void

    def solve(self, forces: PerNode, offsets: PerNode) -> tuple[PerNode, PerNode]:
        """The unobserved values, and each noise over its variance."""
        return solve(self.wiring.plan, self.factors, forces, offsets)

    def variance(self) -> tuple[PerNode, Mask]:
        plan = self.wiring.plan
        inverse = invert(plan, self.factors, "variances")
        return self.settled(take(inverse, plan.diagonal), terms=variance_terms(plan, self.factors, inverse))

    def settled(
        self, variance: PerNode, nodes: Array | slice = slice(None), terms: PerNode | None = None
    ) -> tuple[PerNode, Mask]:
        """These nodes' variances with any that cancelled set to 0, and those that cannot truly be 0."""
        observed, terms = self.observed[nodes], self.factors.own[0][nodes] if terms is None else terms
        cancelled = ~observed & (variance <= LOST * terms)
        may_be_zero = self.is_exact[nodes]
        if self.wiring.held is not None:
            may_be_zero |= (self.is_exact & self.observed & ~self.is_void).any(0, keepdims=True)
        variance -= jnp.where(cancelled, lax.stop_gradient(variance), 0)
        return jnp.where(observed, 0, variance), cancelled & ~may_be_zero

    def faults(self) -> Found:
        held = self.wiring.held
        return {
            Fault.unplanned_zero: self.is_void & self.is_exact & (True if held is None else ~held[:, None]),
            Fault.cancellation: (self.is_void | self.factors.pivots.is_lost) & ~self.is_exact,
        }


class Posterior:
    """A network given values. The pattern has a lane for each row, or one that they share."""

    def __init__(self, pattern: Pattern, values: PerNode, shocks: PerNode | float = 0):
        """`shocks` are added to the intercepts. A draw of the noise makes the mean a posterior draw."""
        self.pattern, self.values, self.known = pattern, values, _known(values)
        self._offsets = shocks - noise(pattern.parameters, pattern.wiring.edges, self.known)
        free, self.scaled_noise = pattern.solve(jnp.zeros_like(self._offsets), self._offsets)
        self.mean = jnp.where(pattern.observed, self.known, free)

    def log_prob(self) -> Float[Array, " lanes"]:
        pattern = self.pattern
        volume = jnp.log(jnp.where(pattern.is_void, 1, pattern.factors.pivots.determinant))
        volume += LOG_TAU * (pattern.observed & ~pattern.is_void)
        return -(volume.sum(0) + (in_lanes(pattern.parameters.variances) * self.scaled_noise**2).sum(0)) / 2

    def faults(self) -> Found:
        pattern, (edges, _, held, rounding) = self.pattern, self.pattern.wiring
        found = pattern.faults() | {Fault.infinite: jnp.isinf(self.values)}
        if held is not None and rounding is not None:
            errors = noise(pattern.parameters, edges, self.mean)
            is_broken = _is_broken(errors, self._error_scale(errors), rounding)
            found[Fault.contradiction] = pattern.is_void & pattern.is_exact & is_broken
        return found

    def _error_scale(self, errors: PerNode) -> PerNode:
        """What rounding in the inputs and the factors does to each equation, for each unit of it.

        It is measured by shaking them. A bound from absolute values would grow exponentially along a chain.
        """
        (edges, plan, *_), observed = self.pattern.wiring, self.pattern.observed
        parameters, factors, known, mean, offsets, errors = lax.stop_gradient(
            (self.pattern.parameters, self.pattern.factors, self.known, self.mean, self._offsets, errors)
        )
        sizes = term_sizes(parameters, edges, abs(mean))

        def probe(largest: PerNode, number: Array) -> tuple[PerNode, None]:
            parts = enumerate(jax.tree.leaves(factors))
            shaken = jax.tree.structure(factors).unflatten(
                x * (1 + _shake(x, number + at / 97)) for at, x in parts
            )
            free, _ = solve(plan, shaken, 0 * offsets, offsets + sizes * _shake(sizes, -number))
            moved = noise(parameters, edges, jnp.where(observed, known, free)) - errors
            return jnp.maximum(largest, abs(moved) / SHAKE), None

        return sizes + 4 * lax.scan(probe, 0 * sizes, jnp.arange(1.0, PROBES + 1))[0]


def _shake(like: Array, seed: Array) -> Array:
    """Small numbers in no pattern, the same in every lane."""
    places = jnp.arange(1.0, math.prod(like.shape[:-1]) + 1).reshape(*like.shape[:-1], 1)
    return SHAKE * jnp.sin((places % 8191 + 1) ** 2 * (seed + math.pi))


def _is_broken(error: PerNode, sizes: PerNode, rounding: Array) -> Mask:
    """Whether an exact equation fails by more than the rounding of its inputs, or of the solve."""
    return abs(error) > jnp.maximum(4 * rounding, 16 * LOST) * sizes


def marginals(
    pattern: Pattern, spread: tuple[PerNode, Mask], values: PerNode, precision: jnp.finfo
) -> tuple[tuple[PerNode, PerNode], Code]:
    """`spread` is the pattern's `variance()`."""
    posterior, (variance, cancelled) = Posterior(pattern, values), spread
    found = posterior.faults() | {Fault.overflow: overflows(precision, posterior.mean, variance)}
    found[Fault.cancellation] |= cancelled
    return (posterior.mean, jnp.broadcast_to(variance, values.shape)), worst(found)


def given(
    parameters: Parameters, wiring: Wiring, values: PerNode, shared: bool, shocks: PerNode | float = 0
) -> Posterior:
    return Posterior(
        Pattern(parameters, wiring, ~jnp.isnan(values[:, :1] if shared else values)), values, shocks
    )


@partial(jax.custom_jvp, nondiff_argnums=(3, 4))
def log_prob(
    parameters: Parameters, wiring: Wiring, values: PerNode, shared: bool, precision: jnp.finfo
) -> tuple[Float[Array, " lanes"], Code]:
    return _log_prob(given(parameters, wiring, values, shared), precision)


def _log_prob(posterior: Posterior, precision: jnp.finfo) -> tuple[Float[Array, " lanes"], Code]:
    value = posterior.log_prob()
    return value, worst(posterior.faults() | {Fault.overflow: overflows(precision, value)[None]})


@log_prob.defjvp
def _log_prob_jvp(
    shared: bool, precision: jnp.finfo, primals: tuple[Parameters, Wiring, PerNode], tangents: tuple
) -> tuple[tuple[Array, Code], tuple[Array, np.ndarray]]:
    """The slopes are posterior moments, so the loops need not be recorded and reversed."""
    (parameters, (edges, plan, *_), values), (changes, _, moves) = primals, tangents
    posterior = given(*primals, shared)
    scaled, inverse = posterior.scaled_noise, invert(plan, posterior.pattern.factors, "slopes")
    by_variance = (scaled**2 + take(inverse, plan.diagonal + 3)) / 2
    by_coefficient = take(scaled, edges.children) * take(posterior.mean, edges.parents)
    by_coefficient += take(inverse, plan.edge_entries)
    by_value = from_children(edges, parameters.coefficients, scaled) - scaled
    slopes = scaled, by_coefficient, by_variance
    change = sum(
        jnp.matmul(part, slope, precision="highest") if part.ndim == 1 else (part * slope).sum(0)
        for part, slope in zip(changes, slopes, strict=True)
    )
    change += (by_value * jnp.where(jnp.isfinite(values), moves, 0)).sum(0)
    return _log_prob(posterior, precision), (change, np.zeros(change.shape, jax.dtypes.float0))


def complete_log_prob(
    parameters: Parameters, edges: Edges, rounding: Array | None, values: PerNode, precision: jnp.finfo
) -> tuple[Float[Array, " lanes"], Code]:
    """With every node observed there is nothing to eliminate."""
    known, is_exact = _known(values), parameters.variances == 0
    errors, variances = noise(parameters, edges, known), jnp.where(is_exact, 1, parameters.variances)
    volume = (jnp.log(variances) + LOG_TAU * ~is_exact).sum()
    value = -(volume + jnp.matmul(~is_exact / variances, errors**2, precision="highest")) / 2
    found = {Fault.overflow: overflows(precision, value)[None], **unusable(values)}
    if rounding is not None:
        sizes = term_sizes(parameters, edges, abs(known))
        found[Fault.contradiction] = is_exact[:, None] & _is_broken(errors, sizes, rounding)
    else:
        found[Fault.unplanned_zero] = is_exact[:, None]
    return value, worst(found)


def _known(values: PerNode) -> PerNode:
    return stored(jnp.where(jnp.isfinite(values), values, 0))


def usable(parameters: Parameters, edges: Edges) -> tuple[Parameters, Code]:
    """The parameters, or harmless ones if any is invalid, so that no NaN reaches a batch's gradient."""
    code = worst({Fault.parameter: is_invalid(parameters, edges)})
    return jax.tree.map(lambda part: jnp.where(code > 0, 1, part), parameters), code
