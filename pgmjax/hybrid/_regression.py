"""A hybrid network's tables from complete rows: shares of counts, and least squares in each case."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from .._errors import InputError, warn
from .._schedule import runs
from ..gaussian._equations import LOG_TAU
from ..gaussian._graph import Graph
from ..gaussian._learnable import Chosen
from ..gaussian._names import Names
from ..gaussian._regression import Data, regressions
from ._learnable import Learned
from ._network import HybridNetwork
from ._tables import Tables


class Columns(NamedTuple):
    """Rows, with -1 for a missing state and NaN for a missing value."""

    positions: Int[np.ndarray, "rows discrete"]
    values: Data


class Estimator:
    """Where `rows` were filled in from `original` ones with gaps, its tables need only be a fair start.

    Attributes:
        tables: The estimates.
        loss: Their mean negative log-likelihood.
        is_pooled: The cases with too few rows for estimates of their own.
    """

    def __init__(
        self, network: HybridNetwork, learned: Learned, rows: Columns, original: Columns | None = None
    ):
        self.structure, self.learned, self.rows, self.original = network.structure, learned, rows, original
        self.tables, self.loss = Tables(*map(np.array, network.precise_parameters)), 0.0
        self.is_pooled = np.zeros(len(self.tables.variances), bool)
        count, groups = len(self.structure.states), defaultdict(list)
        for place in range(count):
            self._count(place)
        for node, selectors in enumerate(self.structure.selectors[count:]):
            groups[tuple(selectors)].append(node)
        needed = learned.continuous.counts(self.structure.graph)
        for selectors, members in groups.items():
            self._regress(list(selectors), np.array(members), needed[members])
        if len(pooled := np.flatnonzero(self.is_pooled)):
            warn(
                f"{len(pooled):,} case(s) have fewer rows than parameters, such as "
                f"{self.structure.describe_entry(pooled[0])}. Each gets its node's fit to all the rows"
            )

    def _cases(self, selectors: list[int]) -> Int[np.ndarray, " rows"]:
        return self.rows.positions[:, selectors] @ np.cumprod([1, *self.structure.sizes[selectors]])[:-1]

    def _count(self, place: int) -> None:
        size, cases = self.structure.sizes[place], self.structure.discrete_cases[place]
        table = self.tables.probabilities[self.structure.host.first_probability[place] :][: size * cases]
        entries = self._cases([place, *self.structure.selectors[place]])
        counts, table = (
            np.bincount(entries, minlength=table.size).reshape(cases, size),
            table.reshape(cases, size),
        )
        if self.learned.discrete[place]:
            shares = counts * (table > 0) + table if self.original else counts
            is_seen = shares.any(1)
            table[is_seen] = shares[is_seen] / shares[is_seen].sum(1, keepdims=True)
        with np.errstate(divide="ignore"):
            self.loss -= float(counts[counts > 0] @ np.log(table[counts > 0])) / len(entries)

    def _regress(
        self, selectors: list[int], members: Int[np.ndarray, " members"], needed: np.ndarray
    ) -> None:
        """Nodes that have the same discrete parents."""
        family, cases = _Family(self, members), self._cases(selectors)
        data, counts = self.rows.values[:, family.nodes], np.bincount(cases, minlength=family.case_count)
        self.is_pooled[family.places] = is_pooled = self._support(selectors, members, cases, counts) < needed
        for case, rows in enumerate(np.split(np.argsort(cases, kind="stable"), counts.cumsum()[:-1])):
            if (is_short := is_pooled[case] | (len(rows) < needed)).any():
                family.fit(data, case, is_short)
            if len(rows):
                residuals = family.fit(data[rows] if len(rows) < len(data) else data, case, ~is_short)
                variances = self.tables.variances[family.places[case]]
                surprises = (np.log(variances) + LOG_TAU + residuals / variances) / 2
                self.loss += float(surprises.sum()) * len(rows) / len(data)

    def _support(
        self, selectors: list[int], members: np.ndarray, cases: np.ndarray, counts: np.ndarray
    ) -> Float[np.ndarray, "cases #members"]:
        """How many rows may be in each case, and observe each member unless that is latent."""
        if self.original is None:
            return counts[:, None]
        is_seen = ~np.isnan(self.original.values[:, members])
        is_seen |= ~is_seen.any(0)
        is_sure, support = (
            (self.original.positions[:, selectors] >= 0).all(1),
            np.zeros((len(counts), len(members))),
        )
        np.add.at(support, cases[is_sure], is_seen[is_sure])
        return support + is_seen[~is_sure].sum(0)


class _Family:
    """Some continuous nodes with their parents, as a Gaussian network."""

    def __init__(self, estimator: Estimator, members: Int[np.ndarray, " members"]):
        self.estimator, structure = estimator, estimator.structure
        graph, self.case_count = structure.graph, int(structure.continuous_cases[members[0]])
        starts, ends = (np.searchsorted(graph.children, x.astype(np.int32)) for x in (members, members + 1))
        self.edges = runs(starts, ends - starts)
        self.nodes = np.union1d(members, graph.parents[self.edges])
        self.own = np.searchsorted(self.nodes, members)
        self.places = structure.host.first_case[members] + np.arange(self.case_count)[:, None]
        ends = (np.searchsorted(self.nodes, end[self.edges]) for end in (graph.parents, graph.children))
        self.graph = Graph(Names(graph.names.at(self.nodes)), *ends)

    def fit(
        self, data: Data, case: int, is_fitted: Bool[np.ndarray, " members"]
    ) -> Float[np.ndarray, " members"]:
        """Writes the members' estimates for one case, and returns their mean squared residuals."""
        structure, tables, is_final = (
            self.estimator.structure,
            self.estimator.tables,
            not self.estimator.original,
        )
        places, slopes = self.places[case], structure.host.first_coefficient[self.edges] + case
        given = np.zeros(len(self.nodes)), tables.coefficients[slopes], np.ones(len(self.nodes))
        given[0][self.own], chosen = tables.intercepts[places], self._chosen(is_fitted)
        try:
            intercepts, coefficients, residuals = regressions(self.graph, data, given, chosen, None, 0)
        except InputError as error:
            if not is_final:
                return np.ones(len(places))
            states = structure.describe_entry(places[0]).partition(" given ")[2]
            raise InputError(f"{error}{f' (given {states})' * bool(states)}") from None
        residuals, is_learned = residuals[self.own], chosen.variances[self.own]
        if is_final and len(exact := places[is_learned & (residuals == 0)]):
            raise InputError(
                f"the data determine {structure.describe_entry(exact[0])} exactly, but its variance must be "
                "positive. Fix that with `learn`"
            )
        tables.intercepts[places], tables.coefficients[slopes] = intercepts[self.own], coefficients
        tables.variances[places] = np.where(is_learned & (residuals > 0), residuals, tables.variances[places])
        return residuals

    def _chosen(self, is_fitted: Bool[np.ndarray, " members"]) -> Chosen:
        is_free, chosen = self.graph.mask(self.own[is_fitted]), self.estimator.learned.continuous
        return Chosen(
            chosen.intercepts[self.nodes] & is_free,
            chosen.coefficients[self.edges] & is_free[self.graph.children],
            chosen.variances[self.nodes] & is_free,
        )
