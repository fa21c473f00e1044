"""A network with rows to fit it to: the closed form, or else a problem and its starting point."""

import jax
import numpy as np
from jaxtyping import Int
from scipy.sparse import csr_array

from .._errors import InputError
from .._learnable import Learn
from .._xla import is_traced
from ._arrays import rounding_of
from ._equations import LOG_TAU
from ._learnable import Chosen, NetworkFrom, Units
from ._names import Names
from ._network import GaussianNetwork
from ._regression import Data, Estimates, regressions
from ._rows import Rows, Table, as_cells, as_rows


class Sample:
    def __init__(self, network: GaussianNetwork, table: Table, learn: Learn):
        self.network, self.graph, self.learn = network, network.graph, learn
        self.chosen, self._rounding = Chosen.of(self.graph, learn), rounding_of(network.variances)
        self.data = whole_rows(network, self.graph.names, table)
        if not any(mask.any() for mask in self.chosen):
            raise InputError("there is nothing to learn: `learn` leaves no parameter free")
        self.is_complete = check_cells(self.graph.names, self.data, self.chosen.counts(self.graph))

    def closed_form(self) -> tuple[GaussianNetwork, float]:
        """The network of greatest likelihood for complete rows, and its loss."""
        intercepts, slopes, residuals = self._regressions(None)
        variances = np.where(self.chosen.variances, residuals, self.network.precise_parameters[2])
        if len(broken := np.flatnonzero((variances == 0) & (residuals > 0))):
            raise InputError(f"the data contradict the variance of 0 of {self.graph.names.describe(broken)}")
        noise, errors = variances[variances > 0], residuals[variances > 0]
        loss = (np.log(noise) + LOG_TAU + errors / noise).sum() / 2
        return self._network((intercepts, slopes, variances), self.network.variances.dtype), float(loss)

    def problem(self, from_data: bool) -> tuple[NetworkFrom, Rows]:
        """In float64, which must be enabled. It starts `from_data`, or else from the given network."""
        start, guesses = self.network.precise_parameters, filled(self.network, self.data)
        if from_data:
            self.chosen = self.chosen.without_exact(self.network)
            intercepts, slopes, residuals = self._regressions(guesses)
            start = intercepts, slopes, np.where(self.chosen.variances, residuals, start[2])
        network = self._network(start, np.dtype(float))
        rows = as_rows(self.graph.names, self.data, np.dtype(float), self._rounding)
        network.log_prob(rows)  # raises what a step could only report as a loss that is not finite
        parents, children = self.graph.parents, self.graph.children
        units = Units.of(guesses, np.sqrt(start[2]), parents, children, self.chosen.intercepts[children])
        return NetworkFrom.of(network, self.learn, units), jax.device_put(rows)

    def as_given(self, fitted: GaussianNetwork) -> GaussianNetwork:
        """In the precision of the given network."""
        return self._network(fitted.precise_parameters, self.network.variances.dtype)

    def _network(self, parameters: Estimates, dtype: np.dtype) -> GaussianNetwork:
        return GaussianNetwork._of(self.graph, parameters, dtype=dtype)

    def _regressions(self, filled: Data | None) -> Estimates:
        return regressions(
            self.graph, self.data, self.network.precise_parameters, self.chosen, filled, self._rounding
        )


def whole_rows(network: object, names: Names, table: Table) -> Data:
    """Rows with a column for every node."""
    values, has_column = as_cells(names, table, np.dtype(float))
    if not has_column.all():
        absent = names.describe(np.flatnonzero(~has_column))
        raise InputError(f"there is no column for {absent}. A latent node needs a column of NaN")
    if is_traced((network, values)):
        raise InputError("`fit` runs on the host, outside `jit`, `vmap` and `grad`; inside, use `log_prob`")
    return np.asarray(values).reshape(-1, len(names))


def check_cells(names: Names, data: Data, needed: Int[np.ndarray, " nodes"]) -> bool:
    """Whether the rows are complete. Each node needs as many observations as it has parameters to learn."""
    with np.errstate(all="ignore"):
        is_complete = bool(np.isfinite(np.ones(len(data), data.dtype) @ data).all())
    counts = np.full(len(names), len(data))
    if not is_complete:
        if len(cells := np.argwhere(np.isinf(data))):
            raise InputError(f"row {cells[0, 0]}: the value of {names.describe(cells[0, 1:])} is infinite")
        counts = (~np.isnan(data)).sum(0)
    if not counts.any():
        raise InputError("there is nothing to learn from: no cell is observed")
    if len(short := np.flatnonzero((counts > 0) & (counts < needed))):
        raise InputError(
            f"{names.describe(short[:1])} has {needed[short[0]]} parameter(s) to learn, "
            f"but is observed in only {counts[short[0]]} row(s)"
        )
    return is_complete


def filled(network: GaussianNetwork, data: Data) -> Data:
    """Means in missing cells. A latent node follows what its neighbours share, scaled as its noise."""
    is_seen, random = ~np.isnan(data), np.random.default_rng(0)
    means = np.where(is_seen, data, 0).sum(0, dtype=float) / np.maximum(is_seen.sum(0), 1)
    result = np.where(is_seen, data, means)
    scores = (result - means) / np.where((spread := result.std(0)) > 0, spread, 1)
    intercepts, coefficients, variances = network.precise_parameters
    ends = network.graph.parents, network.graph.children
    links = csr_array((coefficients + (coefficients == 0), ends), (network.graph.size,) * 2)
    links = (links + links.T).tocsr()
    for node in np.flatnonzero(~is_seen.any(0)):
        own = slice(*links.indptr[node : node + 2])
        near, guess = scores[:, links.indices[own]], random.normal(size=len(scores))
        shared = near @ (near.T @ (near @ (links.data[own] + random.normal(size=near.shape[1]) / 2)))
        guess = guess / 2 + shared / (shared.std() or 1)
        result[:, node] = intercepts[node] + np.sqrt(variances[node] or 1) * guess
    return result
