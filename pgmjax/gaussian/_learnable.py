"""A Gaussian network's numbers as unconstrained parameters."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._errors import InputError
from .._learnable import Fixed, Free, Learn
from .._xla import add_at
from ._equations import Parameters
from ._graph import Graph
from ._names import Names, listed
from ._network import GaussianNetwork

LARGEST_LOG_FACTOR = 25.0
"""How far a variance can move. Much further down, it would be lost in the rounding of its neighbours'."""


class Chosen(NamedTuple):
    """Masks of the parameters to learn."""

    intercepts: Bool[np.ndarray, " nodes"]
    coefficients: Bool[np.ndarray, " edges"]
    variances: Bool[np.ndarray, " nodes"]

    @classmethod
    def of(cls, graph: Graph, learn: Learn) -> Self:
        learn = dict.fromkeys(cls._fields, True) if learn is None else learn
        if not isinstance(learn, Mapping) or learn.keys() - set(cls._fields):
            raise InputError(
                'a GaussianNetwork learns "intercepts", "coefficients" and "variances", '
                f'as in learn={{"intercepts": ["A"], "variances": True}}; found {learn!r}'
            )
        named = any(not isinstance(item, bool) for item in listed(learn.get("coefficients", False)))
        edges = Names(graph.named_edges if named else range(len(graph.parents)))  # naming a million is slow
        owners = zip(cls._fields, (graph.names, edges, graph.names), strict=True)
        return cls(*(mask_of(names, kind, learn.get(kind, False)) for kind, names in owners))

    @property
    def places(self) -> tuple[Int[np.ndarray, " chosen"], ...]:
        return tuple(np.flatnonzero(mask).astype(np.int32) for mask in self)

    def counts(self, graph: Graph) -> Int[np.ndarray, " nodes"]:
        """How many parameters each node has to learn."""
        slopes = np.bincount(graph.children, self.coefficients, graph.size).astype(int)
        return slopes + self.intercepts + self.variances

    def without_exact(self, network: GaussianNetwork) -> "Chosen":
        """Any step in the parameters of a node of variance 0 would contradict its observations."""
        is_noisy = ~network.graph.mask(network.exact)
        return Chosen(*map(np.logical_and, self, (is_noisy, is_noisy[network.graph.children], is_noisy)))


def mask_of(owners: Names, kind: str, choice: Any) -> Bool[np.ndarray, " all"]:
    size, items = len(owners), listed(choice)
    if items and all(isinstance(item, bool) for item in items):
        if np.shape(choice) not in ((), (size,)):
            raise InputError(f"`learn` needs a mask of {size:,} {kind}; found {len(items):,}")
        return np.broadcast_to(np.array(items), size)
    items = [tuple(item) if isinstance(item, list) else item for item in items]
    places = owners.positions(items, "edge" if kind == "coefficients" else "node")
    return np.bincount(places, minlength=size) > 0


class Changes(Free):
    """What is added to each learned intercept and coefficient, and to each learned variance's logarithm."""

    intercepts: Float[Array, " intercepts"]
    coefficients: Float[Array, " coefficients"]
    variances: Float[Array, " variances"]

    @classmethod
    def none(cls, chosen: Sequence[Array], dtype: np.dtype) -> Self:
        return cls(*(jax.device_put(np.zeros(len(part), dtype)) for part in chosen))

    def spread(self, parameters: Sequence[Array], chosen: Sequence[Array]) -> list[Array]:
        """For all the parameters, with 0 for those that are not chosen."""
        parts = zip(parameters, chosen, jax.tree.leaves(self), strict=True)
        return [add_at(len(whole), places, part.astype(whole.dtype)) for whole, places, part in parts]


def scaled_variances(variances: Array, logs: Array) -> Array:
    limits, factors = (
        jnp.finfo(variances.dtype),
        jnp.exp(jnp.clip(logs, -LARGEST_LOG_FACTOR, LARGEST_LOG_FACTOR)),
    )
    return jnp.where(variances > 0, jnp.clip(variances * factors, limits.tiny, limits.max), 0)


class Units(NamedTuple):
    """Scales from data, in which the likelihood curves about equally along every change."""

    intercepts: Float[Array | np.ndarray, " nodes"]
    coefficients: Float[Array | np.ndarray, " edges"]
    pivots: Float[Array | np.ndarray, " edges"]  # the parent's value that a change of slope turns about

    @classmethod
    def of(
        cls,
        data: np.ndarray,
        noise: np.ndarray,
        parents: np.ndarray,
        children: np.ndarray,
        has_intercept: np.ndarray,
    ) -> Self:
        """From each node's deviation, and each edge's ends and whether its child's intercept is learned."""
        means = data.mean(0)[parents]
        spread = np.sqrt(data.var(0)[parents] + (means * ~has_intercept) ** 2)
        return cls(noise, noise[children] / np.where(spread > 0, spread, 1), means * has_intercept)


class NetworkFrom(Fixed):
    network: GaussianNetwork
    chosen: tuple[Int[Array, " chosen"], ...]
    units: Units | None

    @classmethod
    def of(cls, network: GaussianNetwork, learn: Learn, units: Units | None = None) -> Self:
        chosen = Chosen.of(network.graph, learn).without_exact(network)
        return cls(network, *jax.device_put((chosen.places, units)))

    def origin(self) -> Changes:
        return Changes.none(self.chosen, self.network.variances.dtype)

    def combine(self, params: Changes) -> GaussianNetwork:
        return _changed(self, params)


@eqx.filter_jit
def _changed(rest: NetworkFrom, changes: Changes) -> GaussianNetwork:
    network, before = rest.network, jax.tree.leaves(rest.network)
    after = moved(before, changes.spread(before, rest.chosen), network.graph.edges.children, rest.units)
    return network.with_parameters(**after._asdict())


def moved(
    parameters: Sequence[Array], changes: Sequence[Array], children: Any, units: Units | None
) -> Parameters:
    (intercepts, coefficients, variances), (shift, slope, logs) = parameters, changes
    if units:
        slope *= units.coefficients
        shift = shift * units.intercepts - add_at(len(shift), children, slope * units.pivots)
    return Parameters(intercepts + shift, coefficients + slope, scaled_variances(variances, logs))
