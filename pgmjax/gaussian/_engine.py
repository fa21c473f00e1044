"""A network's numbers with its graph: picks the plan and the compiled query, and explains any fault."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from .._errors import InputError
from .._xla import is_traced
from . import _inference as inference
from ._dense import Moments
from ._equations import Parameters
from ._faults import Code, Fault, checked
from ._graph import Graph, Wiring
from ._names import Positions
from ._ordering import Nodes, TooWideError
from ._rows import Rows

MOST_ASKED = 10_000
"""A query's covariance is dense: 0.8 GB at this size, and a few times that while it is computed."""
FEW_ASKED = 64
"""Queries up to this size are padded, so that most of them share one compilation."""
FEWEST_FOR_A_SHORTCUT = 2**14
"""With fewer traced cells, a second branch for complete rows is not worth compiling."""


class Engine(NamedTuple):
    graph: Graph
    parameters: Parameters
    exact: Nodes

    def marginals(self, rows: Rows, throw: bool) -> tuple[tuple[Array, Array], Code | None]:
        result = inference.marginals(self.parameters, self._wiring(rows), rows.values, shared=rows.is_shared)
        return self._checked_rows(*result, rows, throw)

    def log_prob(self, rows: Rows, throw: bool) -> tuple[Array, Code | None]:
        def complete() -> tuple[Array, Code]:
            return inference.complete_log_prob(self.parameters, self.graph.edges, rows.values)

        def general() -> tuple[Array, Code]:
            return inference.log_prob(self.parameters, self._wiring(rows), rows.values, shared=rows.is_shared)

        if rows.pattern == "complete" or (rows.pattern == "unknown" and not self._can_plan(rows)):
            return self._checked_rows(*complete(), rows, throw)
        if rows.pattern == "unknown" and rows.values.size >= FEWEST_FOR_A_SHORTCUT:
            return self._checked_rows(
                *jax.lax.cond(jnp.isnan(rows.values).any(), general, complete), rows, throw
            )
        return self._checked_rows(*general(), rows, throw)

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...], rows: Rows | None) -> Array:
        if rows is None:
            draws, code = inference.sample(
                self.parameters, self.graph.edges, self.graph.generations, key, shape
            )
            return self._checked(draws, code, True, lambda _: np.zeros(0, int))[0]
        shared = rows.values.ndim == 1 or rows.is_shared
        result = inference.posterior_sample(
            self.parameters, self._wiring(rows), rows.values, key, shape=shape, shared=shared
        )
        return self._checked_rows(*result, rows, True)[0]

    def query(
        self, asked: Positions, given: Positions, values: Float[Any, "given *batch"], throw: bool
    ) -> tuple[Moments, Code | None]:
        if not 0 < len(asked) <= MOST_ASKED:
            raise InputError(
                f"a query takes 1 to {MOST_ASKED:,} variables, as its covariance is dense; found {len(asked):,}. "
                "`marginals` gives every mean and variance"
            )
        wiring, count, places = self.graph.wiring(self.exact, lambda: given), len(asked), given
        if values.ndim == 1 and count <= FEW_ASKED and not is_traced((values, self.parameters)):
            asked = _padded(asked, 4 if count <= 4 else 16 if count <= 16 else FEW_ASKED, asked[0])
            size = min(self.graph.size, max(256, 1 << len(given).bit_length()))
            places, values = _padded(given, size, self.graph.size), _padded(values, size, 0)
        moments, code = inference.query(self.parameters, wiring, asked, places, values)
        moments = moments if len(asked) == count else _first(moments, count)
        mean, status = self._checked(moments.mean, code, throw, lambda _: given)
        if is_traced(code) or not throw:
            moments = Moments(mean, *_guarded(moments[1:], code, throw))
        return moments, status

    def _wiring(self, rows: Rows) -> Wiring:
        return self.graph.wiring(self.exact, lambda: np.flatnonzero(np.frombuffer(rows.observable, bool)))

    def _can_plan(self, rows: Rows) -> bool:
        try:
            self._wiring(rows)
        except TooWideError:
            return False
        return True

    def _checked_rows(self, answer: Any, code: Code, rows: Rows, throw: bool) -> Any:
        return self._checked(answer, code, throw, lambda row: np.flatnonzero(~jnp.isnan(rows.values[row])))

    def _checked(
        self, answer: Any, code: Code, throw: bool, observed: Callable[[tuple[int, ...]], Nodes]
    ) -> Any:
        def describe(fault: Fault, node: int, row: tuple[int, ...]) -> str:
            nodes = self._tied(node, observed(row)) if fault == Fault.contradiction else [node]
            return self.graph.names.describe(nodes)

        return checked(answer, code, throw, describe)

    def _tied(self, node: int, observed: Nodes) -> Nodes:
        """The observed nodes that share equations without noise with this one, through unobserved nodes."""
        graph, is_observed = self.graph, self.graph.mask(observed)
        is_exact = np.asarray(self.parameters.variances == 0)
        binds = is_exact[graph.children] & np.asarray(self.parameters.coefficients != 0)
        parents, children = graph.parents[binds], graph.children[binds]
        free = ~is_observed[parents]
        ends = np.append(children[free], parents[free]), np.append(parents[free], children[free])
        is_tied = graph.reached(np.array([node]), *ends) & is_exact
        is_tied[parents[is_tied[children]]] = True
        others = np.setdiff1d(np.flatnonzero(is_tied & is_observed), [node])
        return np.append(node, others) if len(others) > 3 else np.append(others, node)


def _padded(values: np.ndarray, size: int, fill: Any) -> np.ndarray:
    result = np.full(size, fill, values.dtype)
    result[: len(values)] = values
    return result


@jax.jit(static_argnums=1)
def _first(moments: Moments, count: int) -> Moments:
    return Moments(moments.mean[:count], *(matrix[:count, :count] for matrix in moments[1:]))


def _guarded(matrices: Any, code: Code, throw: bool) -> Any:
    """A shared covariance fails with any row under `throw`, and otherwise only with all of them."""
    verdict = code.max(initial=0) if throw or not code.size else code.min()
    return checked(matrices, verdict, throw, lambda *_: "")[0]
