"""The hinge-loss Markov random field."""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from .._errors import InputError
from ._layout import Stored, compact
from ._plan import Plan
from ._presolve import presolve
from ._terms import EQUALITY, Terms, check_weights, terms_from_arrays
from ._xla import add_at, take


class TermArrays(NamedTuple):
    """The ground rules as they were given, one entry for each atom of each."""

    term: Int[Stored, " entries"]
    atom: Int[Stored, " entries"]
    coefficient: Float[Stored, " entries"]
    offset: Float[Stored, " terms"]
    rule: Int[Stored, " terms"]


class HingeMRF(eqx.Module):
    """A density over the unit box, whose energy is a weighted sum of linear and squared hinges.

    Get one from `Program.ground(...).mrf` or `HingeMRF.from_arrays`.

    Attributes:
        weights: One for each weighted rule, in program order.
    """

    weights: Float[Array, " rules"]
    squared: Bool[Array, " rules"]
    terms: TermArrays
    variable: Int[Array, " targets"]
    plan: Plan
    powers: frozenset[int] = eqx.field(static=True)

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
        """
        terms = terms_from_arrays(matrix, offsets, np.size(weights), squared, rules, inequalities, equalities)
        return build_mrf(terms, *presolve(terms, np.zeros(terms.atom_count)), weights)

    @property
    def target_count(self) -> int:
        return self.variable.shape[-1]

    def __repr__(self) -> str:
        terms, weights = self.terms.rule.shape[-1], self.weights.shape[-1]
        return f"HingeMRF({self.target_count:,} targets, {terms:,} terms, {weights:,} weights)"

    def with_weights(self, weights: Float[ArrayLike, " rules"]) -> Self:
        """The same grounding under other weights."""
        if not any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(weights)):
            weights = _checked_weights(weights, len(self.weights), self.weights.dtype)
        weights = jnp.asarray(weights, self.weights.dtype)
        if weights.shape != self.weights.shape:
            raise InputError(f"expected {len(self.weights)} weight(s); found shape {weights.shape}")
        return eqx.tree_at(lambda mrf: mrf.weights, self, weights)

    def energy(self, y: Float[ArrayLike, " targets"]) -> Float[Array, ""]:
        """The weighted distance to satisfaction of all the weighted ground rules."""
        return _energy(self.terms, self.weights, self.squared, self.as_state(y, "y"))

    def violation(self, y: Float[ArrayLike, " targets"]) -> Float[Array, ""]:
        """The most by which a hard ground rule is broken, or 0."""
        return jnp.max(jnp.where(self.terms.rule < 0, self.distances(y), 0), initial=0)

    def distances(self, y: Float[ArrayLike, " targets"]) -> Float[Array, " terms"]:
        """Each ground rule's distance to satisfaction, before any weight or square."""
        return _distances(self.terms, self.as_state(y, "y"))

    def as_state(self, values: ArrayLike, name: str) -> Float[Array, " targets"]:
        state = jnp.asarray(values, self.weights.dtype)
        if state.shape != (self.target_count,):
            raise InputError(
                f"`{name}` needs a value for each of {self.target_count} targets; found shape {state.shape}"
            )
        return state


@jax.jit
def _distances(terms: TermArrays, y: Float[Array, " targets"]) -> Float[Array, " terms"]:
    residual = terms.offset
    if len(terms.atom):
        residual += add_at(len(residual), terms.term, terms.coefficient.astype(y.dtype) * take(y, terms.atom))
    return jnp.where(terms.rule == EQUALITY, abs(residual), jax.nn.relu(residual))


@jax.jit
def _energy(
    terms: TermArrays,
    weights: Float[Array, " rules"],
    squared: Bool[Array, " rules"],
    y: Float[Array, " targets"],
) -> Float[Array, ""]:
    distance = _distances(terms, y)
    # Hard terms have negative rule numbers, which reach the padding.
    weight, is_squared = jnp.pad(weights, (0, 2))[terms.rule], jnp.pad(squared, (0, 2))[terms.rule]
    return jnp.sum(weight * distance * jnp.where(is_squared, distance, 1))


def build_mrf(
    terms: Terms,
    variable: Int[np.ndarray, " targets"],
    plan: Plan,
    weights: ArrayLike,
    namer: Callable[[int], str] | None = None,
) -> HingeMRF:
    """Move a problem to the device, in JAX's default precision. `namer` spells out a term for errors."""
    dtype, matrix = jnp.result_type(float), terms.matrix
    term = np.repeat(np.arange(len(terms.rule), dtype=np.int32), np.diff(matrix.indptr))
    arrays = TermArrays(
        term, matrix.indices.astype(np.int32, copy=False), compact(matrix.data), terms.offset, terms.rule
    )
    leaves = _checked_weights(weights, len(terms.squared), dtype), terms.squared, arrays, variable, plan
    with jax.ensure_compile_time_eval():  # a grounding keeps its model, even if first asked under a trace
        leaves = jax.tree.map(
            lambda x: jax.device_put(_representable(x, dtype) if x.dtype == float else x), leaves
        )
    mrf = HingeMRF(*leaves, powers=frozenset((1 + terms.squared).tolist()))
    if namer:
        _NAMERS[id(mrf.terms.rule)] = namer
        weakref.finalize(mrf.terms.rule, _NAMERS.pop, id(mrf.terms.rule))
    return mrf


def _checked_weights(weights: ArrayLike, count: int, dtype: np.dtype) -> Float[np.ndarray, " rules"]:
    values = check_weights(weights, count)
    if len(lost := values[(values > 0) & (values < np.finfo(dtype).tiny)]):
        raise InputError(
            f"the weight {lost[0]:g} is too small for {dtype}; make it 0 or set JAX_ENABLE_X64=1"
        )
    return _representable(values, dtype)


def _representable(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    try:
        with np.errstate(over="raise"):
            return values.astype(dtype, copy=False)
    except FloatingPointError:
        raise InputError(
            f"{abs(values).max():g} is too large for {dtype}; scale it down or set JAX_ENABLE_X64=1"
        ) from None


# Names stay out of the module, where they would become part of every compilation's key. They are found again
# through an array that `with_weights` shares.
_NAMERS: dict[int, Callable[[int], str]] = {}


def term_namer(mrf: HingeMRF) -> Callable[[int], str]:
    def by_position(term: int) -> str:
        rule = np.asarray(mrf.terms.rule)
        return f"{'equality' if rule[term] == EQUALITY else 'inequality'} {np.sum(rule[:term] == rule[term])}"

    return _NAMERS.get(id(mrf.terms.rule), by_position)
