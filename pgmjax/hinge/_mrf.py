"""The hinge-loss Markov random field."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from .._chains import Chains, Settings
from .._errors import InputError, numbers_expected
from .._precision import narrowed, narrowed_above_zero
from .._shapes import shape_of
from .._xla import is_traced, to_device
from ._batch import Result, batch_axis, over_batch
from ._layout import chunked, compact
from ._plan import Plan
from ._presolve import hard_rules_overlap, presolve
from ._sampling import Density, gibbs
from ._sparse import shifted
from ._term_arrays import TermArrays
from ._term_names import Namer, keep_namer
from ._terms import EQUALITY, Terms, check_unit_interval, check_weights, terms_from_arrays

State = Float[Array, "*batch targets"]
Inputs = Mapping[str, Float[ArrayLike, "*batch rows"]]


class HingeMRF(eqx.Module):
    """A density over the unit box, whose energy is a weighted sum of linear and squared hinges.

    Get one from `Program.ground(...).mrf` or `HingeMRF.from_arrays`. Weights, inputs and states may have a
    leading batch axis, which results then have too.

    Attributes:
        weights: One for each weighted rule, in program order.
        inputs: The replaceable values, by name, each in its table's row order.
    """

    weights: Float[Array, "*batch rules"]
    inputs: dict[str, Float[Array, "*batch rows"]]
    squared: Bool[Array, " rules"]
    terms: TermArrays
    variable: Int[Array, " targets"]
    plan: Plan
    powers: frozenset[int] = eqx.field(static=True)
    hard_rules_overlap: bool = eqx.field(static=True)

    @staticmethod
    def from_arrays(
        matrix: Any,
        offsets: ArrayLike,
        weights: ArrayLike,
        *,
        squared: ArrayLike = False,
        rules: ArrayLike | None = None,
        inequalities: tuple[Any, ArrayLike] | None = None,
        equalities: tuple[Any, ArrayLike] | None = None,
        inputs: Inputs | None = None,
    ) -> "HingeMRF":
        """The model whose term `j` costs `weight * max(0, matrix[j] @ y + offsets[j])`, perhaps squared.

        Args:
            matrix: Dense or SciPy sparse, with a row for each term and a column for each target.
            offsets: One for each term.
            weights: One for each rule.
            squared: One for each rule, or one for all.
            rules: The rule of each term. By default each term is its own rule.
            inequalities: `(G, h)` for the hard constraints `G @ y <= h`.
            equalities: `(E, f)` for the hard constraints `E @ y == f`.
            inputs: Named, replaceable values in [0, 1]. They follow the targets in `y`, in this order, so
                each matrix has a column for each of them too.
        """
        terms = terms_from_arrays(matrix, offsets, np.size(weights), squared, rules, inequalities, equalities)
        flat = {name: np.ravel(np.asarray(values, float)) for name, values in (inputs or {}).items()}
        terms = terms.split_inputs({name: len(values) for name, values in flat.items()})
        return build_mrf(terms, *presolve(terms, np.zeros(terms.atom_count)), weights, flat)

    @property
    def target_count(self) -> int:
        return self.variable.shape[-1]

    @property
    def is_stack(self) -> bool:
        return self.variable.ndim > 1

    @property
    def is_padding(self) -> Bool[Array, "*graphs targets"]:
        """The targets that `stack` added."""
        return self.variable == self.plan.initial.shape[-1] - 1

    def __repr__(self) -> str:
        terms, weights = self.terms.rule.shape[-1], self.weights.shape[-1]
        graphs = f"{len(self.variable):,} graphs of " if self.is_stack else ""
        inputs = f", inputs {', '.join(self.inputs)}" if self.inputs else ""
        return (
            f"HingeMRF({graphs}{self.target_count:,} targets, {terms:,} terms, {weights:,} weights{inputs})"
        )

    def with_weights(self, weights: Float[ArrayLike, "*batch rules"]) -> Self:
        """The same grounding under other weights."""
        if not is_traced(weights):
            weights = narrowed_above_zero(check_weights(weights), self.weights.dtype, "weight")
        weights = self._as_values(weights, self.weights.shape[-1], "weight(s), one for each weighted rule")
        return replace(self, weights=self._for_each_graph(weights))

    def with_inputs(self, inputs: Inputs) -> Self:
        """The same grounding with other values, in [0, 1], for some of its inputs."""
        names, changed = {name.upper(): name for name in self.inputs}, {}
        for given, values in inputs.items():
            if (name := given if given in self.inputs else names.get(given.upper())) is None:
                raise InputError(
                    f"{given} is not an input; this model has {', '.join(self.inputs) or 'none'}. "
                    f"Ground with inputs=[{given!r}] to make it one"
                )
            if not is_traced(values):
                check_unit_interval(values, f"the input {name}")
            values = self._as_values(
                values, self.inputs[name].shape[-1], f"value(s), one for each row of {name}"
            )
            changed[name] = self._for_each_graph(values)
        return replace(self, inputs=self.inputs | changed)

    def energy(self, y: Float[ArrayLike, "*batch targets"]) -> Float[Array, "*batch"]:
        """The weighted distance to satisfaction of all the weighted ground rules."""
        return self.each(_energy, self.as_state(y, "y"))

    def violation(self, y: Float[ArrayLike, "*batch targets"]) -> Float[Array, "*batch"]:
        """The most by which a hard ground rule is broken, or 0."""
        return self.each(_violation, self.as_state(y, "y"))

    def distances(self, y: Float[ArrayLike, "*batch targets"]) -> Float[Array, "*batch terms"]:
        """Each ground rule's distance to satisfaction, before any weight or square."""
        return self.each(_distances, self.as_state(y, "y"))

    def sample(
        self, key: PRNGKeyArray, shape: int | Sequence[int] = (), evidence: ArrayLike | None = None
    ) -> Float[Array, "*shape targets"]:
        """Nearly independent draws from the density, by `gibbs`. Any batch axis comes after `shape`."""
        shape = shape_of(shape)
        draws = self.gibbs(key, max(math.prod(shape), 1), evidence).flat[..., : math.prod(shape), :]
        return jnp.moveaxis(draws, -2, 0).reshape(*shape, *draws.shape[:-2], self.target_count)

    def gibbs(
        self,
        key: PRNGKeyArray,
        count: int = 1000,
        evidence: Float[ArrayLike, "*batch targets"] | None = None,
        *,
        chains: int | None = None,
        max_sweeps: int | None = None,
        throw: bool = True,
    ) -> Chains:
        """Markov chains on the density `exp(-energy)` inside the hard rules, with their diagnostics.

        Args:
            key: The source of randomness.
            count: The draws to keep, over all chains.
            evidence: Values at which to hold targets; NaN leaves a target free.
            chains: How many run side by side; by default 16, or more for a small model.
            max_sweeps: When to give up waiting for the chains to agree.
            throw: Whether to raise unless they do. If false, check `status`.
        """
        settings, evidence = Settings(count, chains, max_sweeps), self.as_evidence(evidence)
        batch = max(leaf.shape[:-1] for leaf in jax.tree.leaves((self.weights, self.inputs, evidence)))

        def member(mrf: HingeMRF, evidence: State | None, number: Int[Array, "1"]) -> Chains:
            density = Density(mrf.terms, mrf.offsets(), mrf.weights, mrf.squared, mrf.input_values())
            return gibbs(density, mrf.variable, evidence, jax.random.fold_in(key, number[0]), settings, throw)

        return self.each(member, evidence, np.arange(math.prod(batch)).reshape(*batch, 1))

    def pad(self, states: Sequence[Float[ArrayLike, " _"]]) -> Float[Array, "graphs targets"]:
        """One array for each graph of a stack, such as its truth or evidence, padded with NaN."""
        if not self.is_stack or len(states) != len(self.variable):
            raise InputError(f"expected an array for each graph of a stack; found {len(states)} for {self!r}")
        padded = np.full(self.variable.shape, np.nan, self.weights.dtype)
        for row, state, count in zip(padded, states, np.sum(~np.asarray(self.is_padding), 1), strict=True):
            if np.shape(state) != (count,):
                raise InputError(
                    f"expected a value for each of {count} targets; found shape {np.shape(state)}"
                )
            row[:count] = state
        return jax.device_put(padded)

    def as_state(self, values: ArrayLike, name: str) -> State:
        return self._as_values(values, self.target_count, f"value(s) in `{name}`, one for each target")

    def as_evidence(self, evidence: ArrayLike | None) -> State | None:
        if evidence is not None and not is_traced(evidence):
            check_unit_interval(evidence, "the evidence", allow_nan=True)
        return None if evidence is None else self.as_state(evidence, "evidence")

    def input_values(self) -> Float[Array, " inputs"]:
        """All the inputs, in the order of their columns."""
        return jnp.concatenate([jnp.zeros(0, self.weights.dtype), *jax.tree.leaves(self.inputs)])

    def offsets(self) -> Float[Array, " terms"]:
        """The ground rules' constants, under the current inputs."""
        return shifted(self.terms.offset, self.terms.inputs, self.input_values())

    def each(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """`function(self, *arguments)`, mapped over any batch. The arguments are states or solutions."""
        weights, inputs = jax.tree.map(batch_axis, (self.weights, self.inputs))
        if not jax.tree.leaves(axes := (weights, inputs, *map(batch_axis, arguments))):
            return function(self, *arguments)
        own = replace(
            jax.tree.map(lambda _: 0 if self.is_stack else None, self), weights=weights, inputs=inputs
        )
        return over_batch(function, (self, *arguments), (own, *axes[2:]))

    def _as_values(self, values: ArrayLike, count: int, what: str) -> Float[Array, "*batch count"]:
        with numbers_expected(what):
            array = to_device(values, self.weights.dtype)
        if array.shape[-1:] != (count,) or array.ndim > 2:
            raise InputError(f"expected {count} {what}, or a batch of such rows; found shape {array.shape}")
        return array

    def _for_each_graph(self, values: Float[Array, "*batch count"]) -> Float[Array, "*batch count"]:
        """Every leaf of a stack has the batch axis, so that `vmap` takes it whole."""
        return jnp.tile(values, (len(self.variable), 1)) if self.is_stack and values.ndim == 1 else values


def check_model(mrf: HingeMRF) -> None:
    if not isinstance(mrf, HingeMRF):
        raise InputError(f"expected a HingeMRF, such as `grounding.mrf`; found {type(mrf).__name__}")


@jax.jit
def _distances(mrf: HingeMRF, y: Float[Array, " targets"]) -> Float[Array, " terms"]:
    residual = mrf.terms.residuals(mrf.offsets(), y)
    return jnp.where(mrf.terms.rule == EQUALITY, abs(residual), jax.nn.relu(residual))


@jax.jit
def _violation(mrf: HingeMRF, y: Float[Array, " targets"]) -> Float[Array, ""]:
    return jnp.max(jnp.where(mrf.terms.rule < 0, _distances(mrf, y), 0), initial=0)


@jax.jit
def _energy(mrf: HingeMRF, y: Float[Array, " targets"]) -> Float[Array, ""]:
    return jnp.sum(mrf.terms.hinges(mrf.weights, mrf.squared).cost(_distances(mrf, y)))


def build_mrf(
    terms: Terms,
    variable: Int[np.ndarray, " targets"],
    plan: Plan,
    weights: ArrayLike,
    inputs: Mapping[str, Float[np.ndarray, " rows"]],
    namer: Namer | None = None,
) -> HingeMRF:
    """Move a problem to the device, in JAX's default precision. `namer` spells out a term for errors."""
    dtype, matrix = jnp.result_type(float), terms.matrix
    for name, values in inputs.items():
        check_unit_interval(values, f"the input {name}")
    arrays = TermArrays(
        term=np.repeat(np.arange(len(terms.rule), dtype=np.int32), np.diff(matrix.indptr)),
        atom=matrix.indices.astype(np.int32, copy=False),
        coefficient=compact(matrix.data),
        offset=terms.offset,
        inputs=None if terms.inputs is None else chunked(terms.inputs, [1]),
        rule=terms.rule,
    )
    weights = narrowed_above_zero(check_weights(weights, len(terms.squared)), dtype, "weight")
    with jax.ensure_compile_time_eval():  # a grounding keeps its model, even if first asked under a trace
        leaves = jax.tree.map(
            lambda x: jax.device_put(narrowed(x, dtype) if x.dtype == float else x),
            (weights, dict(inputs), terms.squared, arrays, variable, plan),
        )
    powers = frozenset((1 + terms.squared).tolist())
    mrf = HingeMRF(*leaves, powers=powers, hard_rules_overlap=hard_rules_overlap(terms, variable))
    if namer:
        keep_namer(mrf.terms.rule, namer)
    return mrf
