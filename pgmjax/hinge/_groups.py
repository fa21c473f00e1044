"""Hard terms that share no variable, seen from their variables, where they can be projected onto exactly."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .._xla import add_at, beside, take
from ._pieces import Variables
from ._plan import Couplings
from ._problem import PerTerm
from ._sparse import multiply_chunks

PerGroup = Float[Array, " groups"]


class Groups(NamedTuple):
    term: Int[Array, " groups"]
    is_real: Bool[Array, " groups"]  # not padding
    of_variable: Int[Array, " variables"]
    coefficient: Variables  # 0 outside any group

    def total(self, values: Variables) -> PerGroup:
        return add_at(len(self.term), self.of_variable, values)

    def to_variables(self, values: PerGroup) -> Variables:
        return take(values, self.of_variable)

    def of_terms(self, values: PerTerm) -> PerGroup:
        return jnp.where(beside(self.is_real, values), take(values, self.term), 0)


def find_groups(couplings: Couplings, variable_count: int) -> Groups | None:
    """For a problem whose only kinks are those of disjoint hard terms."""
    if couplings.kinks is None:
        return None
    term, is_real = jnp.maximum(couplings.kinks, 0), couplings.kinks >= 0
    # Each variable is in one hard term at most, so a product with the transpose reads off which, and how.
    labels = jnp.where(is_real[:, None], jnp.vander(jnp.arange(len(term), dtype=jnp.float64), 2), 0)
    by_term = add_at(len(couplings.offset), term, labels)
    numbered, coefficient = multiply_chunks(couplings.transposed, by_term, variable_count).T
    of_variable = jnp.where(coefficient != 0, jnp.round(numbered / coefficient), 0).astype(jnp.int32)
    return Groups(term, is_real, of_variable, coefficient)
