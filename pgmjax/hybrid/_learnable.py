"""A hybrid network's tables as unconstrained parameters."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._errors import InputError
from .._learnable import Fixed, Learn
from .._xla import add_at, take
from ..gaussian._learnable import LARGEST_LOG_FACTOR, Changes, Chosen, Units, mask_of, moved
from ..gaussian._names import Names
from ._network import HybridNetwork
from ._structure import Structure
from ._tables import Tables


class TableChanges(Changes):
    """Also what is added to each learned probability's logarithm, before they are scaled to a sum of 1."""

    probabilities: Float[Array, " probabilities"]


class Learned(NamedTuple):
    """The nodes and edges to learn, each in all its cases."""

    continuous: Chosen
    discrete: Bool[np.ndarray, " discrete"]

    @classmethod
    def of(cls, structure: Structure, learn: Learn) -> Self:
        learn = dict.fromkeys(Tables._fields, True) if learn is None else learn
        if not isinstance(learn, Mapping) or learn.keys() - set(Tables._fields):
            raise InputError(
                'a HybridNetwork learns "intercepts", "coefficients", "variances" and "probabilities", '
                f'as in learn={{"probabilities": ["A"], "variances": True}}; found {learn!r}'
            )
        continuous = {kind: choice for kind, choice in learn.items() if kind != "probabilities"}
        names, choice = Names(structure.names.at(structure.discrete)), learn.get("probabilities", False)
        return cls(Chosen.of(structure.graph, continuous), mask_of(names, "probabilities", choice))


class HybridFrom(Fixed):
    network: HybridNetwork
    chosen: tuple[Int[Array, " chosen"], ...]
    units: Units | None

    @classmethod
    def of(
        cls,
        network: HybridNetwork,
        learned: Learned,
        units: Units | None = None,
        pooled: np.ndarray | None = None,
    ) -> Self:
        """The `pooled` cases stay fixed."""
        structure, (continuous, discrete) = network.structure, learned
        cases = structure.continuous_cases
        counts = cases, cases[structure.graph.children], cases, structure.discrete_cases * structure.sizes
        is_own = np.ones(cases.sum(), bool) if pooled is None else ~pooled
        allowed = is_own, is_own[structure.coefficient_cases], is_own, True
        masks = map(np.logical_and, map(np.repeat, (*continuous, discrete), counts), allowed)
        return cls(
            network, *jax.device_put((tuple(np.flatnonzero(x).astype(np.int32) for x in masks), units))
        )

    def origin(self) -> TableChanges:
        return TableChanges.none(self.chosen, self.network.variances.dtype)

    def combine(self, params: TableChanges) -> HybridNetwork:
        return _changed(self, params)


@eqx.filter_jit
def _changed(rest: HybridFrom, changes: TableChanges) -> HybridNetwork:
    network, structure = rest.network, rest.network.structure
    *linear, logs = changes.spread(tables := jax.tree.leaves(network), rest.chosen)
    parameters = moved(tables[:3], linear, structure.coefficient_cases.astype(np.int32), rest.units)
    chances = network.probabilities * jnp.exp(jnp.clip(logs, -LARGEST_LOG_FACTOR, LARGEST_LOG_FACTOR))
    cases = structure.lookup.probability_case
    return network.with_parameters(
        **parameters._asdict(), probabilities=chances / take(add_at(len(cases), cases, chances), cases)
    )
