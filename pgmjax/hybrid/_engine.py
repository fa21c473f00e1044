"""A hybrid network's tables with its structure: picks the compiled query, and explains any fault."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from .._random import seeds
from .._shapes import check_count
from .._xla import is_traced
from ..gaussian._approximate import verdict
from ..gaussian._bounds import Observations, as_bounds
from ..gaussian._faults import Code, Fault, checked
from ..gaussian._names import Positions
from ..gaussian._rows import Cells, Table, nothing_held
from ..gaussian._weighted import pick
from . import _ancestral as ancestral
from . import _inference as inference
from ._ancestral import Ancestry
from ._inference import Links
from ._mixture import HybridDraws, HybridMarginals, Mixture, by_node
from ._rows import as_hybrid_rows, as_observations, as_plain_rows, check_size
from ._structure import Structure
from ._tables import Tables


class Engine(NamedTuple):
    structure: Structure
    tables: Tables

    def marginals(self, table: Table, throw: bool) -> HybridMarginals:
        (mean, variance, flat), status = self._by_group(inference.marginals, table, throw)
        return HybridMarginals(mean, variance, by_node(self.structure.states, flat), status)

    def log_prob(self, table: Table, throw: bool) -> tuple[Array, Code | None]:
        return self._by_group(inference.log_prob, table, throw)

    def query(self, asked: Positions, table: Table, throw: bool) -> Mixture:
        structure, rows = self.structure, as_hybrid_rows(self.structure, table, self._dtype)
        places = structure.place[asked] - len(structure.states)
        places, count, values = places[places >= 0].astype(np.int32), max(rows.counts), rows.rows.values
        check_size(count, math.prod(values.shape[:-1]) * (len(places) ** 2 + len(structure.states)))
        model = self.tables, self._links(rows.is_complete and not len(places)), places
        result, _ = inference.query(model, values, cells=self._cells(count), count=count)
        arrays, status = self._checked(result, throw)
        return Mixture(
            *arrays, status=status, names=structure.graph.names.at(places), _states=tuple(structure.states)
        )

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...], table: Table | None) -> Array:
        if table is None:
            held, values = nothing_held(shape, self._dtype)
            return self._checked(self._ancestral(ancestral.sample, held, values, seeds(key, shape)), True)[0]
        rows, whole = as_plain_rows(self.structure, table, self._dtype), self.structure.whole
        own_seeds = seeds(key, shape + rows.values.shape[:-1])
        if (held := rows.ancestral(whole.parents, whole.children)) is not None:
            draws, code = self._ancestral(ancestral.sample, held, rows.for_draws(shape, held), own_seeds)
        else:
            tables = (
                rows.for_draws(shape),
                self._states(jax.random.fold_in(key, 1), shape, table)[..., None],
                own_seeds,
            )
            model = self.tables, self._links(False)
            (draws, code), _ = inference.posterior_sample(model, *tables, cells=self._cells(1))
        if not is_traced(code):  # so that an error names the row of the evidence, and not the draw
            code = np.asarray(code).max(tuple(range(len(shape))), initial=0)
        return self._checked((draws, code), True)[0]

    def likelihood_weighting(
        self, key: PRNGKeyArray, count: int, evidence: Observations, throw: bool
    ) -> HybridDraws:
        check_count(count, "the number of draws")
        bounds, _ = as_bounds(self.structure.names, as_observations(self.structure, evidence), self._dtype)
        (draws, log_weights), codes = self._ancestral(ancestral.weighted_sample, bounds, seeds(key, (count,)))
        (draws, log_weights), status = self._checked(
            ((draws, log_weights), verdict(codes, log_weights)), throw
        )
        states = tuple(zip(self.structure.discrete.tolist(), self.structure.states, strict=True))
        return HybridDraws(draws, log_weights, status, states)

    @property
    def _dtype(self) -> np.dtype:
        return self.tables.variances.dtype

    def _links(self, is_complete: bool) -> Links:
        nothing = np.zeros(0, np.int32)
        return Links(
            self.structure.lookup,
            None if is_complete else self.structure.graph.wiring(nothing, lambda: nothing),
        )

    def _cells(self, count: int) -> int:
        return 4 * len(self.structure.names) * count

    def _by_group(self, function: Any, table: Table, throw: bool) -> tuple[Any, Code | None]:
        rows = as_hybrid_rows(self.structure, table, self._dtype)
        model = self.tables, self._links(rows.is_complete)

        def each(values: Cells, count: int) -> tuple[Any, Code]:
            return function(model, values, cells=self._cells(count), count=count)[0]

        return self._checked(rows.by_group(each), throw)

    def _states(self, key: PRNGKeyArray, shape: tuple[int, ...], table: Table) -> Array:
        """The number of a joint state for each draw."""
        rows = as_hybrid_rows(self.structure, table, self._dtype)
        count, values, model = (
            max(rows.counts),
            rows.rows.values,
            (self.tables, self._links(rows.is_complete)),
        )
        check_size(count, math.prod(values.shape[:-1]))
        result, _ = inference.state_weights(model, values, cells=self._cells(count), count=count)
        return pick(key, self._checked(result, True)[0], shape)

    def _ancestral(self, function: Any, evidence: Any, *tables: Any) -> tuple[Any, Code]:
        structure = self.structure
        ancestry = Ancestry(structure.lookup, structure.discrete_generations, structure.graph.generations)
        options = {"cells": len(structure.names), "most_states": int(structure.sizes.max())}
        return function((self.tables, ancestry, evidence), *tables, **options)[0]

    def _checked(self, result: tuple[Any, Code], throw: bool) -> tuple[Any, Code | None]:
        def describe(fault: Fault, node: int, _: tuple[int, ...]) -> str:
            if fault not in (Fault.table, Fault.empty):  # the others number the nodes of one kind
                node = (
                    self.structure.discrete if fault == Fault.unknown_state else self.structure.continuous
                )[node]
            return self.structure.names.describe([node])

        return checked(*result, throw, describe)
