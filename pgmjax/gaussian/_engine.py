"""A network's numbers with its graph: picks the plan and the compiled query, and explains any fault."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from .._errors import EXAMPLES_SHOWN, InputError
from .._random import seeds
from .._xla import is_traced, reshaped
from . import _inference as inference
from ._arrays import rounding_of
from ._dense import Moments
from ._elimination.ordering import TooWideError
from ._elimination.remaining import Nodes
from ._equations import Parameters
from ._faults import Code, Describe, Fault, checked, checked_moments
from ._graph import Graph, Wiring, on_device
from ._inference import Question
from ._names import Positions
from ._rows import Cells, Rows, nothing_held

Row = tuple[int, ...]

MOST_ASKED = 10_000
"""A query's covariance is dense: 0.8 GB at this size, and a few times that while it is computed."""
ASKED_SIZES = 1, 4, 16, 64
"""Single queries are padded to one of these sizes, so that most of them share a compilation."""
SMALL = 256
"""So many nodes cost little beside a call: their evidence may be padded, or their factors computed again."""
MOST_ENTRIES_A_THREAD = 2**22
"""Larger factors are not made on several cores at once, for the memory that would take."""
FEWEST_FOR_A_SHORTCUT = 2**14
"""With fewer traced cells, a second branch for complete rows is not worth compiling."""


class Engine(NamedTuple):
    graph: Graph
    parameters: Parameters
    exact: Nodes

    def marginals(self, rows: Rows, throw: bool) -> tuple[tuple[Array, Array], Code | None]:
        result, _ = inference.marginals(
            self._model(rows), rows.values, cells=self._cells(rows, rows.is_shared), shared=rows.is_shared
        )
        return self._checked_rows(result, rows, throw)

    def log_prob(self, rows: Rows, throw: bool) -> tuple[Array, Code | None]:
        def complete(values: Cells) -> tuple[Array, Code]:
            model = self.parameters, self.graph.edges, self._rounding(rows.rounding)
            return inference.complete_log_prob(model, values, cells=self.graph.size)[0]

        def general(values: Cells) -> tuple[Array, Code]:
            return inference.log_prob(
                self._model(rows), values, cells=self._cells(rows, rows.is_shared), shared=rows.is_shared
            )[0]

        if rows.pattern == "complete" or (rows.pattern == "unknown" and not self._can_plan(rows)):
            result = complete(rows.values)
        elif rows.pattern == "unknown" and rows.values.size >= FEWEST_FOR_A_SHORTCUT:
            result = jax.lax.cond(jnp.isnan(rows.values).any(), general, complete, rows.values)
        else:
            result = general(rows.values)
        return self._checked_rows(result, rows, throw)

    def sample(self, key: PRNGKeyArray, shape: Row, rows: Rows | None) -> Array:
        if rows is None:
            draws, code = self._ancestral_sample(
                *nothing_held(shape, self.parameters.variances.dtype), seeds(key, shape)
            )
            return self._checked(draws, code, True, lambda _: self.exact)[0]
        batch, count, is_noisy = rows.values.shape[:-1], math.prod(shape), not len(self.exact)
        if is_noisy and not batch and self.graph.size <= min(SMALL, count):
            return reshaped(self._dense_sample(key, count, rows), (*shape, self.graph.size))
        own_seeds, shared = seeds(key, shape + batch), not batch or rows.is_shared
        if is_noisy and (held := rows.ancestral(self.graph.parents, self.graph.children)) is not None:
            draws, code = self._ancestral_sample(held, rows.for_draws(shape, held), own_seeds)
        else:
            (draws, code), _ = inference.posterior_sample(
                self._model(rows),
                rows.for_draws(shape),
                own_seeds,
                cells=self._cells(rows, shared),
                shared=shared,
            )
        if not is_traced(code):  # so that an error names the row of the evidence, and not the draw
            code = np.asarray(code).max(tuple(range(len(shape))), initial=0)
        return self._checked_rows((draws, code), rows, True)[0]

    def query(
        self, asked: Positions, given: Positions, values: Float[Any, "*batch given"], throw: bool
    ) -> tuple[Moments, Code | None]:
        if not 0 < (count := len(asked)) <= MOST_ASKED:
            raise InputError(
                f"a query takes 1 to {MOST_ASKED:,} variables, as its covariance is dense; found {count:,}. "
                "`marginals` gives every mean and variance"
            )
        question, size = Question(asked, given), self.graph.size
        is_small = values.ndim == 1 and count <= ASKED_SIZES[-1] and len(given) <= MOST_ASKED
        if is_small and not is_traced((values, self.parameters)):
            question = _padded_question(asked.tobytes(), given.tobytes(), size)
            values = _padded(values, len(question.given), 0)
        model = self.parameters, self._wiring(lambda: given, 0.0), question
        (mean, code), matrices = inference.query(
            model, values, cells=max(count, len(given)) // 2 + 1 if size <= SMALL else 0
        )
        if len(question.asked) > count:
            mean, *matrices = _first(Moments(mean, *matrices), count)
        mean, matrices, status = checked_moments(
            mean, matrices, code, throw, self._describer(lambda _: given)
        )
        return Moments(mean, *matrices), status

    def _ancestral_sample(self, held: Nodes, *tables: Any) -> tuple[Array, Code]:
        model = self.parameters, self.graph.edges, self.graph.generations, held
        return inference.sample(model, *tables, cells=self.graph.size)[0]

    def _dense_sample(self, key: PRNGKeyArray, count: int, row: Rows) -> Array:
        """For many draws of a small network, one product beats a solve for each."""
        result, (root,) = inference.posterior_root(self._model(row), row.values, cells=0)
        mean, group = self._checked_rows(result, row, True)[0], math.gcd(count, 32)
        groups = seeds(key, (count // group,))
        return inference.from_root((mean, None, root), groups, cells=group * self.graph.size, group=group)[0]

    def _model(self, rows: Rows) -> tuple[Parameters, Wiring]:
        return self.parameters, self._wiring(lambda: np.flatnonzero(rows.observable), rows.rounding)

    def _wiring(self, observable: Callable[[], Nodes], rounding: float) -> Wiring:
        edges, plan, held, _ = self.graph.wiring(self.exact, observable)
        return Wiring(edges, plan, held, self._rounding(rounding))

    def _cells(self, rows: Rows, shared: bool) -> int:
        """Rows that are each factored go in smaller blocks, which divide more evenly between cores."""
        is_huge = self._model(rows)[1].plan.entry_count > MOST_ENTRIES_A_THREAD
        return 0 if is_huge else self.graph.size * (1 if shared else 4)

    def _rounding(self, of_evidence: float) -> np.float32 | None:
        """Only a variance of 0 needs it."""
        return (
            np.float32(max(of_evidence, rounding_of(self.parameters.variances))) if len(self.exact) else None
        )

    def _can_plan(self, rows: Rows) -> bool:
        try:
            self._model(rows)
        except TooWideError:
            return False
        return True

    def _checked_rows(self, result: tuple[Any, Code], rows: Rows, throw: bool) -> Any:
        answer, code = result
        return self._checked(answer, code, throw, lambda row: np.flatnonzero(~jnp.isnan(rows.values[row])))

    def _checked(self, answer: Any, code: Code, throw: bool, observed: Callable[[Row], Nodes]) -> Any:
        return checked(answer, code, throw, self._describer(observed))

    def _describer(self, observed: Callable[[Row], Nodes]) -> Describe:
        def describe(fault: Fault, node: int, row: Row) -> str:
            nodes = self._tied(node, observed(row)) if fault == Fault.contradiction else [node]
            return self.graph.names.describe(nodes)

        return describe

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
        return np.insert(others, min(len(others), EXAMPLES_SHOWN - 1), node)


@lru_cache(maxsize=256)
def _padded_question(asked_bytes: bytes, given_bytes: bytes, size: int) -> Question:
    """Kept on the device, since moving it there is a good part of a small query."""
    asked, given = (np.frombuffer(positions, np.int32) for positions in (asked_bytes, given_bytes))
    asked = _padded(asked, next(fit for fit in ASKED_SIZES if fit >= len(asked)), asked[0])
    length = min(size, max(SMALL, 1 << len(given).bit_length()))
    return on_device(Question(asked, _padded(given, length, size)))


def _padded(values: np.ndarray, size: int, fill: Any) -> np.ndarray:
    result = np.empty(size, values.dtype)
    result[: len(values)], result[len(values) :] = values, fill
    return result


@jax.jit(static_argnums=1)
def _first(moments: Moments, count: int) -> Moments:
    return Moments(moments.mean[:count], *(matrix[:count, :count] for matrix in moments[1:]))
