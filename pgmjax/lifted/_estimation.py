"""A lifted model with evidence to fit it to: its loss, with the slope and the curvature."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._errors import InputError
from .._learnable import Learn
from .._status import Status
from .._xla import is_traced, take
from ..gaussian._arrays import limits_of, numbers
from ..gaussian._equations import Parameters
from ..gaussian._faults import Code
from ._chart import Chart
from ._columns import is_frame
from ._inference import Options, by_row, rows_of
from ._learnable import chosen_in
from ._model import Evidence, LiftedModel
from ._newton import Local, Problem, Vector, minimise
from ._planning import Question
from ._programs import bounded_jit
from ._scattered import Posterior, Scattered
from ._strata import Numbers
from ._symmetric import Contrasts, Symmetric


def needs_planning(model: LiftedModel, data: Any) -> bool:
    """Whether the data of a user's own loss are evidence with gaps or positions, which `jit` would hide."""
    names = {atom.name for atom in model._structure.atoms}
    if not isinstance(data, Mapping) or any(str(key).partition("(")[0].strip() not in names for key in data):
        return False
    return any(
        isinstance(entry, tuple) or is_frame(entry) or np.isnan(numbers(entry, f"the values of {key}")).any()
        for key, entry in data.items()
    )


class Observations:
    """In float64, which must be enabled while it lasts."""

    def __init__(self, model: LiftedModel, evidence: Evidence, learn: Learn):
        if is_traced((model, list(evidence.values()) if isinstance(evidence, Mapping) else evidence)):
            raise InputError(
                "`fit` runs on the host, outside `jit`, `vmap` and `grad`; inside, use `log_prob`"
            )
        self._given, self._start = model, model.precise_parameters
        self.model = model._rebuilt(self._start, np.dtype(float))
        self._call = self.model._call(evidence)
        self.evidence = self._call.evidence
        if not (self.evidence.pattern.count and np.prod(self.evidence.batch)):
            raise InputError("there is nothing to learn from: no cell is observed")
        observed = {cells.quantity.name for cells in self.evidence.pattern.observed}
        self._chart = Chart(model._structure, model._extent, self._start, chosen_in(model, learn), observed)
        if not len(self._chart.start):
            raise InputError("there is nothing to learn: the evidence bears on no parameter in `learn`")
        self._planned = self._call.density()
        self._may_contradict = self._planned.has_sums or not self._start[2].all()
        # A step could only report these faults as a loss that is not finite.
        if self._may_contradict or not self.evidence.is_usable():
            self.model.log_prob(self.evidence)

    def as_given(self, parameters: Sequence[np.ndarray]) -> LiftedModel:
        """In the precision of the given model."""
        return self._given._rebuilt(parameters)

    def most_likely(
        self, max_steps: int, tolerance: float, patience: int
    ) -> tuple[list[Any], list[float], Status]:
        chart = self._chart
        measure, rows = self._measure(self._planned.question), np.prod(self.evidence.batch)

        def local(values: Vector) -> Local:
            directions = chart.directions(values)
            totals = measure(Parameters(*chart.parameters(values)), directions)
            loss, slopes, curvature = jax.tree.map(lambda total: np.asarray(total) / rows, totals)
            return Local(float(loss), directions @ slopes, curvature)

        if not np.isfinite((first := local(chart.start)).loss):
            self.model.log_prob(self.evidence)
        problem = Problem(
            local, chart.is_offset, chart.is_variance, chart.of_variances(self._resolutions() ** 2)
        )
        best, losses, status = minimise(problem, chart.start, first, max_steps, tolerance, patience)
        if self._may_contradict:
            self.model._rebuilt(chart.parameters(best)).log_prob(self.evidence)
        return chart.parameters(best), losses, status

    def _resolutions(self) -> Vector:
        """The rounding in the values that each factor sees."""
        pattern = self.evidence.pattern
        sizes = np.fmax.reduce(abs(self.evidence.table()).reshape(-1, pattern.given))
        largest = {
            cells.quantity: sizes[places].max()
            for cells, places in zip(pattern.observed, pattern.places, strict=True)
        }
        by_factor = [
            max(largest.get(term.quantity, 0) for term in each.terms)
            for each in self.model._structure.factors
        ]
        return 2.0**-50 * np.maximum(np.array(by_factor, float), 1e-30)

    def _measure(self, question: Question) -> Callable[[Parameters, np.ndarray], Any]:
        sizes, method, evidence = self.model._sizes, question.method, self.evidence
        if isinstance(method, Scattered):
            options = Options(evidence.batch, evidence.pattern.varies, False, limits_of(self.model.variances))
            values = evidence.on_device().values
            return lambda at, directions: _by_sites(
                Numbers(at, sizes), question, values, directions, options=options
            )
        table = evidence.table().reshape(-1, evidence.pattern.given).astype(float, copy=False)
        ordered = table if method.order is None else table[:, np.asarray(method.order)]
        data = jax.device_put(
            (list(map(_compressed, method.shapes.contrasts(ordered, np))), np.float64(len(table)))
        )
        return lambda at, _: _by_strata(Numbers(at, sizes), method, *data)


def _compressed(contrasts: Float[Any, "rows blocks copies"]) -> Float[np.ndarray, "1 blocks blocks"]:
    """A few copies with the same sums of squares and products."""
    count = contrasts.shape[1]
    tall = contrasts.swapaxes(1, 2).reshape(-1, count)
    root: Any = np.linalg.qr(tall, mode="r")
    return np.pad(root, ((0, count - len(root)), (0, 0))).T[None]


@bounded_jit
def _by_strata(
    numbers: Numbers, method: Symmetric, contrasts: Contrasts, rows: Array
) -> tuple[Array, Array, None]:
    """This is so quick that differences of slopes can stand in for the curvature."""

    def loss(parameters: Parameters) -> Array:
        posterior = method.given(numbers._replace(parameters=parameters))
        return (rows * posterior.log_volume + posterior.distance(contrasts).sum()) / 2

    value, slopes = jax.value_and_grad(loss)(numbers.parameters)
    return value, jnp.concatenate(slopes), None


@bounded_jit
def _by_sites(
    numbers: Numbers, question: Question, values: Sequence[Array], directions: Array, *, options: Options
) -> tuple[Array, Array, Array]:
    """The curvature is the average information, which takes one more solve for each parameter."""
    method: Any = question.method
    ends = np.cumsum([len(part) for part in numbers.parameters])[:-1]

    def components(parameters: Parameters) -> Any:
        return method.components(numbers._replace(parameters=parameters))

    def change(direction: Array) -> Any:
        tangent = Parameters(*jnp.split(direction, ends))
        return jax.jvp(components, (numbers.parameters,), (tangent,))[1]

    changes = jax.vmap(change)(directions)

    def answer(posterior: Posterior, rows: Array) -> tuple[tuple[Array, Array], Code]:
        strains = jax.lax.stop_gradient(posterior.strains(deviations := posterior.deviations(rows)))
        weighted = posterior.weighted(deviations, strains)
        spreads = jax.vmap(method.covariance_times, (0, None), 2)(changes, weighted) / np.sqrt(2)
        shifts = take(changes.means.T, method.touches.members)[:, None] * np.sqrt(len(rows))
        moves = jnp.concatenate([spreads, shifts], 1)
        lanes = moves.reshape(len(moves), -1)
        solved = posterior.weighted(lanes, posterior.strains(lanes)).reshape(moves.shape)
        information = jax.lax.stop_gradient(jnp.einsum("cri,crj->ij", moves, solved, precision="highest"))
        return (-posterior.log_prob(rows, strains), information[None]), jnp.zeros((), np.int32)

    def loss(parameters: Parameters) -> tuple[Array, Array]:
        rows = rows_of(question, values, options.batch)
        (each, information), code = by_row(
            answer, numbers._replace(parameters=parameters), question, rows, options
        )
        return jnp.where(code.any(), jnp.nan, each.sum()), information.sum(0)

    (value, information), slopes = jax.value_and_grad(loss, has_aux=True)(numbers.parameters)
    return value, jnp.concatenate(slopes), information
