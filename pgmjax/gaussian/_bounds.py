"""Evidence for the samplers: a value or an interval for each node."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._errors import InputError
from .._xla import is_traced
from ._arrays import in_type, named_columns
from ._faults import Fault
from ._names import Names
from ._rows import as_cells

Observations = Any
"""A mapping from names to values or to pairs `(low, high)`, or one row in which NaN is not observed."""


class Bounds(NamedTuple):
    """Both ends are the value of an observed node, and infinite for a free one."""

    low: Float[Array, " nodes"]
    high: Float[Array, " nodes"]

    @property
    def is_point(self) -> Bool[Array, " nodes"]:
        return self.low == self.high

    def faults(self) -> dict[Fault, Bool[Array, " nodes"]]:
        return {Fault.infinite: self.is_point & jnp.isinf(self.low), Fault.empty: ~(self.low <= self.high)}

    def hold(self, values: Float[Array, "nodes lanes"]) -> Bool[Array, " lanes"]:
        return ((values >= self.low[:, None]) & (values <= self.high[:, None])).all(0)


def is_interval(observation: Any) -> bool:
    return isinstance(observation, tuple | list) and len(observation) == 2


def as_bounds(names: Names, evidence: Observations, dtype: np.dtype) -> tuple[Bounds, bool]:
    """Also whether there is an interval. An end that is NaN or `None` is open."""
    named = named_columns({} if evidence is None else evidence)
    pairs, ends = {name: pair for name, pair in (named or {}).items() if is_interval(pair)}, []
    for side, open_end in enumerate((-np.inf, np.inf)):
        row = evidence if named is None else {**named, **{name: pair[side] for name, pair in pairs.items()}}
        values, _ = as_cells(names, row, np.dtype(dtype if is_traced(row) else float))
        if values.ndim > 1:
            raise InputError(
                "this sampler takes one row of evidence, of values and pairs (low, high); for more, use "
                f"`jax.vmap`. Found shape {values.shape}"
            )
        arrays = jnp if is_traced(values) else np
        ends.append(arrays.where(arrays.isnan(values), open_end, values))
    bounds = Bounds(*(in_type(end, dtype) for end in ends))
    if not is_traced(ends) and len(lost := np.flatnonzero(bounds.is_point & (ends[0] < ends[1]))):
        raise InputError(
            f"the interval of {names.describe(lost)} is too narrow for {dtype}; set JAX_ENABLE_X64=1"
        )
    return bounds, bool(pairs)
