"""A hybrid network with rows to fit it to: the closed form, or else a problem and its starting point."""

import warnings

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array

from .._errors import InputError, SolveError
from .._learnable import Learn
from ..gaussian import _estimation as gaussian
from ..gaussian._learnable import Units
from ..gaussian._network import GaussianNetwork
from ..gaussian._regression import Data
from ..gaussian._rows import Table
from ._learnable import HybridFrom, Learned
from ._network import HybridNetwork
from ._regression import Columns, Estimator
from ._rows import HybridRows, as_hybrid_rows, encoded
from ._states import States
from ._tables import Tables

COLLAPSED = 1e-9
"""A variance that falls to this share of its start is on its way to 0."""
CLUSTERINGS = 4


class Sample:
    def __init__(self, network: HybridNetwork, table: Table, learn: Learn):
        self.network, self.structure = network, (structure := network.structure)
        self.learned = Learned.of(structure, learn)
        self.data = gaussian.whole_rows(network, structure.names, encoded(structure, table))
        if not any(mask.any() for mask in (*self.learned.continuous, self.learned.discrete)):
            raise InputError("there is nothing to learn: `learn` leaves no parameter free")
        values, needed = self.data[:, structure.continuous], self.learned.continuous.counts(structure.graph)
        gaussian.check_cells(structure.graph.names, values, needed)
        positions = list(map(_positions, structure.states, self.data[:, structure.discrete].T))
        self.columns, self.is_complete = (
            Columns(np.stack(positions, 1), values),
            not np.isnan(self.data).any(),
        )
        self._least_variances = 0.0

    def closed_form(self) -> tuple[HybridNetwork, float]:
        """The network of greatest likelihood for complete rows, and its loss."""
        estimator = Estimator(self.network, self.learned, self.columns)
        return self._network(estimator.tables, self.network.variances.dtype), estimator.loss

    def problem(self, from_data: bool) -> tuple[HybridFrom, HybridRows]:
        """In float64, which must be enabled. It starts `from_data`, unless the given network is likelier."""
        structure, start, pooled = self.structure, self.network.precise_parameters, None
        rows = as_hybrid_rows(structure, self.data, np.dtype(float))
        filled = gaussian.filled(GaussianNetwork._of(structure.graph, (0.0, 0.0, 1.0)), self.columns.values)
        likelihoods = np.asarray(self._network(start).log_prob(rows))
        if len(impossible := np.flatnonzero(np.isneginf(likelihoods))):
            raise InputError(
                f"row {impossible[0]}: the network gives its states probability 0, and with missing cells "
                "that stays 0. Start from `HybridNetwork.from_edges`"
            )
        if from_data:
            estimator = Estimator(
                self.network, self.learned, Columns(self._guessed(filled), filled), self.columns
            )
            guess, pooled = estimator.tables, estimator.is_pooled
            is_likelier = (
                not _is_blank(start) and likelihoods.sum() > self._network(guess).log_prob(rows).sum()
            )
            start = self._where(pooled, guess, start) if is_likelier else guess
        self._least_variances = COLLAPSED * start.variances
        rest = HybridFrom.of(self._network(start), self.learned, self._units(filled, start), pooled)
        return rest, jax.device_put(rows)

    def as_given(self, fitted: HybridNetwork) -> HybridNetwork:
        """In the precision of the given network."""
        if len(lost := np.flatnonzero(fitted.precise_parameters.variances < self._least_variances)):
            raise SolveError(
                f"{self.structure.describe_entry(lost[0])} has collapsed onto a few rows, where the "
                "likelihood has no maximum. Use fewer states, or fix its variance with `learn`"
            )
        return self._network(fitted.precise_parameters, self.network.variances.dtype)

    def _network(self, tables: Tables, dtype: np.dtype | None = None) -> HybridNetwork:
        return HybridNetwork._of(self.structure, tables, dtype or np.dtype(float))

    def _where(self, cases: Bool[np.ndarray, " cases"], first: Tables, second: Tables) -> Tables:
        masks = cases, cases[self.structure.coefficient_cases], cases, False
        return Tables(*map(np.where, masks, first, second))

    def _units(self, filled: Data, start: Tables) -> Units:
        graph, cases = self.structure.graph, self.structure.coefficient_cases
        by_edge = graph.parents, self.learned.continuous.intercepts[graph.children]
        parents, has_intercept = (
            np.repeat(x, self.structure.continuous_cases[graph.children]) for x in by_edge
        )
        return Units.of(filled, np.sqrt(start.variances), parents, cases, has_intercept)

    def _guessed(self, filled: Data) -> Int[np.ndarray, "rows discrete"]:
        """The missing states, each from its node's continuous children."""
        (parents, children), count = self.structure.switches, len(self.structure.states)
        random, guessed = np.random.default_rng(0), self.columns.positions.copy()
        scores = (filled - filled.mean(0)) / np.where((spread := filled.std(0)) > 0, spread, 1)
        for place in np.flatnonzero((guessed < 0).any(0)):
            near = scores[:, children[(parents == place) & (children >= count)] - count]
            near = np.column_stack([near, random.normal(0, 1e-3, len(near))])
            nearest = _nearest(near, guessed[:, place], self.structure.sizes[place], random)
            guessed[:, place] = np.where(guessed[:, place] < 0, nearest, guessed[:, place])
        return guessed


def _positions(states: States, column: Float[np.ndarray, " rows"]) -> Int[np.ndarray, " rows"]:
    numbers, column = states.numbers.astype(np.float32), column.astype(np.float32)
    order = np.argsort(numbers)
    found = order[np.minimum(np.searchsorted(numbers[order], column), len(order) - 1)]
    if len(wrong := np.flatnonzero((numbers[found] != column) & ~np.isnan(column))):
        raise InputError(
            f"row {wrong[0]}: {column[wrong[0]]:g} is not the number of a state of {states.node!r}"
        )
    return np.where(np.isnan(column), -1, found)


def _nearest(
    points: Data, known: np.ndarray, size: int, random: np.random.Generator
) -> Int[np.ndarray, " rows"]:
    """The state whose rows lie nearest or, unless every state has some, the cluster."""
    from scipy.cluster.vq import kmeans2, vq  # slow to import, and seldom needed

    rows = np.flatnonzero(known >= 0)
    if len(np.unique(known[rows])) == size:
        members = csr_array((np.ones(len(rows)), (known[rows], rows)), (size, len(points)))
        return vq(points, members @ points / members.sum(1)[:, None])[0]
    with warnings.catch_warnings(action="ignore"):  # of an empty cluster
        centres = [
            kmeans2(points, min(size, len(points)), minit="++", rng=random)[0] for _ in range(CLUSTERINGS)
        ]
    return min((vq(points, each) for each in centres), key=lambda found: (found[1] ** 2).sum())[0]


def _is_blank(tables: Tables) -> bool:
    """As from `from_edges`. States that start alike would stay alike, however likely that is."""
    return all(len(np.unique(table)) <= 1 for table in tables[:3])
