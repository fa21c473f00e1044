"""A network with rows to fit it to: the closed form, or else a problem and its starting point."""

import jax
import numpy as np
from scipy.sparse import csr_array

from .._errors import InputError
from .._learnable import Learn
from .._xla import is_traced
from ._arrays import rounding_of
from ._equations import LOG_TAU
from ._learnable import Chosen, NetworkFrom, Units
from ._network import GaussianNetwork
from ._regression import Data, Estimates, regressions
from ._rows import Rows, Table, as_cells, as_rows


class Sample:
    def __init__(self, network: GaussianNetwork, table: Table, learn: Learn):
        self.network, self.graph, self.learn = network, network.graph, learn
        self.chosen, self._rounding = Chosen.of(self.graph, learn), rounding_of(network.variances)
        values, has_column = as_cells(self.graph.names, table, np.dtype(float))
        if not has_column.all():
            absent = self.graph.names.describe(np.flatnonzero(~has_column))
            raise InputError(f"there is no column for {absent}. A latent node needs a column of NaN")
        if is_traced((network, values)):
            raise InputError(
                "`fit` runs on the host, outside `jit`, `vmap` and `grad`; inside, use `log_prob`"
            )
        if not any(mask.any() for mask in self.chosen):
            raise InputError("there is nothing to learn: `learn` leaves no parameter free")
        self.data: Data = np.asarray(values).reshape(-1, self.graph.size)
        with np.errstate(all="ignore"):
            self.is_complete = bool(np.isfinite(np.ones(len(self.data), self.data.dtype) @ self.data).all())
        self._check_cells()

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
        start, filled = self.network.precise_parameters, self._filled()
        if from_data:
            self.chosen = self.chosen.without_exact(self.network)
            intercepts, slopes, residuals = self._regressions(filled)
            start = intercepts, slopes, np.where(self.chosen.variances, residuals, start[2])
        network = self._network(start, np.dtype(float))
        rows = as_rows(self.graph.names, self.data, np.dtype(float), self._rounding)
        network.log_prob(rows)  # raises what a step could only report as a loss that is not finite
        (parents, children), noise = (self.graph.parents, self.graph.children), np.sqrt(start[2])
        pivots = filled.mean(0)[parents] * self.chosen.intercepts[children]
        spread = np.sqrt(filled.var(0)[parents] + (filled.mean(0)[parents] - pivots) ** 2)
        units = Units(noise, noise[children] / np.where(spread > 0, spread, 1), pivots)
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

    def _check_cells(self) -> None:
        describe, counts = self.graph.names.describe, np.full(self.graph.size, len(self.data))
        if not self.is_complete:
            if len(cells := np.argwhere(np.isinf(self.data))):
                raise InputError(f"row {cells[0, 0]}: the value of {describe(cells[0, 1:])} is infinite")
            counts = (~np.isnan(self.data)).sum(0)
        if not counts.any():
            raise InputError("there is nothing to learn from: no cell is observed")
        needed = np.bincount(self.graph.children, self.chosen.coefficients, self.graph.size).astype(int)
        needed += self.chosen.intercepts + self.chosen.variances.astype(int)
        if len(short := np.flatnonzero((counts > 0) & (counts < needed))):
            raise InputError(
                f"{describe(short[:1])} has {needed[short[0]]} parameter(s) to learn, "
                f"but is observed in only {counts[short[0]]} row(s)"
            )

    def _filled(self) -> Data:
        """Means in missing cells. A latent node follows what its neighbours share, scaled as its noise."""
        is_seen, random = ~np.isnan(self.data), np.random.default_rng(0)
        means = np.where(is_seen, self.data, 0).sum(0, dtype=float) / np.maximum(is_seen.sum(0), 1)
        filled = np.where(is_seen, self.data, means)
        scores = (filled - means) / np.where((spread := filled.std(0)) > 0, spread, 1)
        intercepts, coefficients, variances = self.network.precise_parameters
        ends = self.graph.parents, self.graph.children
        links = csr_array((coefficients + (coefficients == 0), ends), (self.graph.size,) * 2)
        links = (links + links.T).tocsr()
        for node in np.flatnonzero(~is_seen.any(0)):
            own = slice(*links.indptr[node : node + 2])
            near, guess = scores[:, links.indices[own]], random.normal(size=len(scores))
            shared = near @ (near.T @ (near @ (links.data[own] + random.normal(size=near.shape[1]) / 2)))
            guess = guess / 2 + shared / (shared.std() or 1)
            filled[:, node] = intercepts[node] + np.sqrt(variances[node] or 1) * guess
        return filled
