"""A hybrid network with rows to fit it to: the closed form, or else a problem and its starting point."""

import warnings
from collections import defaultdict

import jax
import numpy as np
from jaxtyping import Bool, Int
from scipy.sparse import csr_array

from .._errors import InputError, SolveError, warn
from .._learnable import Learn
from .._schedule import runs
from ..gaussian import _estimation as gaussian
from ..gaussian._equations import LOG_TAU
from ..gaussian._graph import Graph
from ..gaussian._learnable import Chosen, Units
from ..gaussian._names import Names
from ..gaussian._network import GaussianNetwork
from ..gaussian._regression import Data, Estimates, regressions
from ..gaussian._rows import Table
from ._learnable import HybridFrom, chosen_in
from ._network import HybridNetwork
from ._rows import HybridRows, as_hybrid_rows, encoded
from ._structure import Structure
from ._tables import Tables

Positions = Int[np.ndarray, "rows discrete"]


COLLAPSED = 1e-9
"""A variance that falls to this share of its start is on its way to 0."""


class Sample:
    def __init__(self, network: HybridNetwork, table: Table, learn: Learn):
        self.network, self.learn, self.structure = network, learn, (structure := network.structure)
        self.chosen, self.counted = chosen_in(structure, learn)
        self.data = gaussian.whole_rows(network, structure.names, encoded(structure, table))
        if not any(mask.any() for mask in (*self.chosen, self.counted)):
            raise InputError("there is nothing to learn: `learn` leaves no parameter free")
        self.values = self.data[:, structure.continuous]
        self.needed = self.chosen.counts(structure.graph)
        gaussian.check_cells(structure.graph.names, self.values, self.needed)
        self.positions = np.stack([self._positions(place) for place in range(len(structure.states))], 1)
        self.is_complete = not np.isnan(self.data).any()

    def closed_form(self) -> tuple[HybridNetwork, float]:
        """The network of greatest likelihood for complete rows, and its loss."""
        tables, loss = _Estimator(self, self.positions, self.values, is_final=True).estimates()
        return HybridNetwork._of(self.structure, tables, self.network.variances.dtype), loss

    def problem(self, from_data: bool) -> tuple[HybridFrom, HybridRows]:
        """In float64, which must be enabled. It starts `from_data`, unless the given network is likelier."""
        structure, wide = self.structure, np.dtype(float)
        rows = as_hybrid_rows(structure, self.data, wide)
        filled = gaussian.filled(GaussianNetwork._of(structure.graph, (0.0, 0.0, 1.0)), self.values)
        network, pooled = HybridNetwork._of(structure, self.network.precise_parameters, wide), None
        likelihoods = np.asarray(network.log_prob(rows))
        if len(impossible := np.flatnonzero(np.isneginf(likelihoods))):
            raise InputError(
                f"row {impossible[0]}: the network gives its states probability 0, and with missing cells "
                "that stays 0. Start from `HybridNetwork.from_edges`"
            )
        if from_data:
            estimator = _Estimator(self, self._guessed(filled), filled, is_final=False)
            start, pooled = estimator.estimates()[0], estimator.is_pooled
            if (
                not _is_symmetric(network)
                and likelihoods.sum() > HybridNetwork._of(structure, start, wide).log_prob(rows).sum()
            ):
                start = _where(structure, pooled, start, network.precise_parameters)
            network = HybridNetwork._of(structure, start, wide)
        self._least_variances = COLLAPSED * network.precise_parameters.variances

        children = structure.graph.children
        parents, has_intercept = (
            np.repeat(x, structure.continuous_cases[children])
            for x in (structure.graph.parents, self.chosen.intercepts[children])
        )
        noise = np.sqrt(network.precise_parameters.variances)
        units = Units.of(filled, noise, parents, structure.coefficient_cases, has_intercept)
        return HybridFrom.of(network, self.learn, units, pooled), jax.device_put(rows)

    def as_given(self, fitted: HybridNetwork) -> HybridNetwork:
        """In the precision of the given network."""
        if len(lost := np.flatnonzero(fitted.precise_parameters.variances < self._least_variances)):
            raise SolveError(
                f"{self.structure.describe_entry(lost[0])} has collapsed onto a few rows, where the "
                "likelihood has no maximum. Use fewer states, or fix its variance with `learn`"
            )
        return HybridNetwork._of(self.structure, fitted.precise_parameters, self.network.variances.dtype)

    def _positions(self, place: int) -> Int[np.ndarray, " rows"]:
        states, column = self.structure.states[place], self.data[:, self.structure.discrete[place]]
        numbers, column = states.numbers.astype(np.float32), column.astype(np.float32)
        order = np.argsort(numbers)
        found = order[np.minimum(np.searchsorted(numbers[order], column), len(order) - 1)]
        if len(wrong := np.flatnonzero((numbers[found] != column) & ~np.isnan(column))):
            raise InputError(
                f"row {wrong[0]}: {column[wrong[0]]:g} is not the number of a state of {states.node!r}"
            )
        return np.where(np.isnan(column), -1, found)

    def _guessed(self, filled: Data) -> Positions:
        """A missing state is the one whose rows have the nearest children. A latent node's are clusters."""
        from scipy.cluster.vq import kmeans2, vq

        structure, random, guessed = self.structure, np.random.default_rng(0), self.positions.copy()
        scores = (filled - filled.mean(0)) / np.where((spread := filled.std(0)) > 0, spread, 1)
        for place in np.flatnonzero((guessed < 0).any(0)):
            children = structure.switches.children[structure.switches.parents == place] - len(
                structure.states
            )
            size, known = structure.sizes[place], np.flatnonzero(guessed[:, place] >= 0)
            near = scores[:, children[children >= 0]]
            near = np.column_stack([near, random.normal(0, 1e-3, len(near))])
            if len(np.unique(guessed[known, place])) == size:
                members = csr_array((np.ones(len(known)), (guessed[known, place], known)), (size, len(near)))
                nearest, _ = vq(near, members @ near / members.sum(1)[:, None])
            else:
                with warnings.catch_warnings(action="ignore"):  # of an empty cluster
                    centres = [
                        kmeans2(near, min(size, len(near)), minit="++", rng=random)[0] for _ in range(4)
                    ]
                nearest, _ = min(
                    (vq(near, each) for each in centres), key=lambda found: (found[1] ** 2).sum()
                )
            guessed[:, place] = np.where(guessed[:, place] < 0, nearest, guessed[:, place])
        return guessed


def _is_symmetric(network: HybridNetwork) -> bool:
    """As from `from_edges`. States that start alike would stay alike, however likely that is."""
    return all(len(np.unique(table)) <= 1 for table in network.precise_parameters[:3])


def _where(structure: Structure, cases: Bool[np.ndarray, " cases"], first: Tables, second: Tables) -> Tables:
    return Tables(*map(np.where, (cases, cases[structure.coefficient_cases], cases, False), first, second))


class _Estimator:
    """Counts and regressions on complete rows. Unless it `is_final`, it only needs to be a fair start."""

    def __init__(self, sample: Sample, positions: Positions, values: Data, is_final: bool):
        self.sample, self.structure, self.is_final = sample, sample.structure, is_final
        self.positions, self.values = positions, values
        self.tables, self.loss = Tables(*map(np.array, sample.network.precise_parameters)), 0.0
        self.is_pooled = np.zeros(len(self.tables.variances), bool)

    def estimates(self) -> tuple[Tables, float]:
        structure, groups = self.structure, defaultdict(list)
        for place in range(len(structure.states)):
            self._count(place)
        for node, selectors in enumerate(structure.selectors[len(structure.states) :]):
            groups[tuple(selectors)].append(node)
        for members in groups.values():
            self._regress(np.array(members))
        if len(pooled := np.flatnonzero(self.is_pooled)):
            warn(
                f"{len(pooled):,} case(s) have fewer rows than parameters, such as "
                f"{structure.describe_entry(pooled[0])}. Each gets its node's fit to all the rows"
            )
        return self.tables, self.loss / len(self.values)

    def _cases(self, place: int) -> Int[np.ndarray, " rows"]:
        selectors = self.structure.selectors[place]
        return self.positions[:, selectors] @ np.cumprod([1, *self.structure.sizes[selectors]])[:-1]

    def _count(self, place: int) -> None:
        size, cases = self.structure.sizes[place], self.structure.discrete_cases[place]
        table = self.tables.probabilities[self.structure.host.first_probability[place] :][: size * cases]
        table = table.reshape(cases, size)
        counts = np.bincount(self._cases(place) * size + self.positions[:, place], minlength=table.size)
        counts = counts.reshape(table.shape)
        if self.sample.counted[place]:
            shares = counts if self.is_final else counts * (table > 0) + table
            is_seen = shares.any(1)
            table[is_seen] = shares[is_seen] / shares[is_seen].sum(1, keepdims=True)
        with np.errstate(divide="ignore"):
            self.loss -= float(counts[counts > 0] @ np.log(table[counts > 0]))

    def _regress(self, members: Int[np.ndarray, " nodes"]) -> None:
        """Nodes that have the same discrete parents."""
        family, cases = _Family(self, members), self._cases(len(self.structure.states) + members[0])
        data, is_latent = self.values[:, family.nodes], np.isnan(self.sample.values[:, members]).all(0)
        counts = np.bincount(cases, minlength=self.structure.continuous_cases[members[0]])
        for case, rows in enumerate(np.split(np.argsort(cases, kind="stable"), counts.cumsum()[:-1])):
            observed = (
                len(rows) if self.is_final else (~np.isnan(self.sample.values[np.ix_(rows, members)])).sum(0)
            )
            has_enough = (observed >= self.sample.needed[members]) | is_latent
            if not has_enough.all():
                family.fit(data, case, ~has_enough)
                self.is_pooled[self.structure.host.first_case[members] + case] = ~has_enough
            if len(rows):
                residuals = family.fit(data[rows] if len(rows) < len(data) else data, case, has_enough)
                variances = self.tables.variances[self.structure.host.first_case[members] + case]
                self.loss += (
                    len(rows) * float(np.sum(np.log(variances) + LOG_TAU + residuals / variances)) / 2
                )


class _Family:
    """Some continuous nodes with their parents, as a Gaussian network."""

    def __init__(self, estimator: _Estimator, members: Int[np.ndarray, " members"]):
        self.estimator, self.members, graph = estimator, members, estimator.structure.graph
        starts, ends = (np.searchsorted(graph.children, x.astype(np.int32)) for x in (members, members + 1))
        self.edges = runs(starts, ends - starts)
        self.nodes = np.union1d(members, graph.parents[self.edges])
        self.own = np.searchsorted(self.nodes, members)
        ends = (np.searchsorted(self.nodes, end[self.edges]) for end in (graph.parents, graph.children))
        self.graph = Graph(Names(graph.names.at(self.nodes)), *ends)

    def fit(self, data: Data, case: int, is_fitted: np.ndarray) -> np.ndarray:
        """Writes the members' estimates for one case, and returns their mean squared residuals."""
        estimator, host, tables = self.estimator, self.estimator.structure.host, self.estimator.tables
        places, slopes = host.first_case[self.members] + case, host.first_coefficient[self.edges] + case
        given: Estimates = np.zeros(len(self.nodes)), tables.coefficients[slopes], np.ones(len(self.nodes))
        given[0][self.own] = tables.intercepts[places]
        is_free, (intercepts, coefficients, variances) = (
            self.graph.mask(self.own[is_fitted]),
            estimator.sample.chosen,
        )
        chosen = Chosen(
            intercepts[self.nodes] & is_free,
            coefficients[self.edges] & is_free[self.graph.children],
            variances[self.nodes] & is_free,
        )
        try:
            fitted, tables.coefficients[slopes], residuals = regressions(
                self.graph, data, given, chosen, None, 0
            )
        except InputError as error:
            if not estimator.is_final:
                return np.ones(len(self.members))
            case_of = estimator.structure.describe_entry(places[0]).partition(" given ")[2]
            raise InputError(f"{error}{f' (given {case_of})' * bool(case_of)}") from None
        residuals, is_learned = residuals[self.own], chosen.variances[self.own]
        if estimator.is_final and len(exact := places[is_learned & (residuals == 0)]):
            raise InputError(
                f"the data determine {estimator.structure.describe_entry(exact[0])} exactly, but its "
                "variance must be positive. Fix that with `learn`"
            )
        tables.intercepts[places] = fitted[self.own]
        tables.variances[places] = np.where(is_learned & (residuals > 0), residuals, tables.variances[places])
        return residuals
