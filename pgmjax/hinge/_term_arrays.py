"""A model's ground rules as they were given, before any presolve."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy.sparse import coo_array, csr_array

from .._xla import add_at, beside, spread, take
from ._layout import Chunks, Stored
from ._terms import EQUALITY

PerTerm = Float[Array, "terms *lanes"]


class Hinges(NamedTuple):
    weight: Float[Array, " terms"]  # 0 for a hard rule
    squared: Bool[Array, " terms"]

    def cost(self, residual: PerTerm) -> PerTerm:
        distance = jax.nn.relu(residual)
        weight, squared = (beside(part, residual) for part in self)
        return weight * distance * jnp.where(squared, distance, 1)

    def change(self, residual: PerTerm, shift: PerTerm) -> PerTerm:
        """What a shift adds to the cost, without taking one large square from another."""
        before, after = jax.nn.relu(residual), jax.nn.relu(residual + shift)
        quadratic = beside(self.weight * self.squared, residual)
        return (after - before) * (beside(self.weight, residual) - quadratic + quadratic * (after + before))

    def at(self, terms: Int[Array, " k"]) -> "Hinges":
        return Hinges(take(self.weight, terms), take(self.squared, terms))


class TermArrays(NamedTuple):
    """One entry for each target of each ground rule."""

    term: Int[Stored, " entries"]
    atom: Int[Stored, " entries"]
    coefficient: Float[Stored, " entries"]
    offset: Float[Stored, " terms"]
    inputs: Chunks | None
    rule: Int[Stored, " terms"]

    def total(self, entries: Float[Array, "entries *lanes"]) -> PerTerm:
        if not len(entries):
            return jnp.zeros((len(self.rule), *entries.shape[1:]), entries.dtype)
        return add_at(len(self.rule), self.term, entries)

    def of_atoms(self, y: Float[Array, "targets *lanes"]) -> Float[Array, "entries *lanes"]:
        return take(y, self.atom) if len(self.atom) else y[:0]

    def residuals(self, offsets: Float[Array, " terms"], y: Float[Array, "targets *lanes"]) -> PerTerm:
        return beside(offsets, y) + self.total(beside(self.coefficient.astype(y.dtype), y) * self.of_atoms(y))

    def hinges(self, weights: Float[Array, " rules"], squared: Bool[Array, " rules"]) -> Hinges:
        rule = self.rule - EQUALITY  # the two kinds of hard term come first
        return Hinges(spread(jnp.pad(weights, (2, 0)), rule), take(jnp.pad(squared, (2, 0)), rule))

    def matrix(self, target_count: int) -> csr_array:
        """On the host, without the entries that are 0."""
        entries = np.asarray(self.coefficient, float), (np.asarray(self.term), np.asarray(self.atom))
        matrix = coo_array(entries, (len(self.rule), target_count)).tocsr()
        matrix.eliminate_zeros()
        return matrix
