"""Rows of evidence with a cell for every node, and what is known about their pattern before a query."""

from typing import Any, Literal

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from .._errors import InputError
from .._xla import is_traced, to_device
from ._arrays import named_columns, numbers, stack
from ._names import Names

Table = Any
"""An array whose last axis follows the nodes, a data frame, or a mapping from names to columns."""
Pattern = Literal["complete", "shared", "varied", "unknown"]

FEWEST_TO_SHARE = 8
"""Fewer rows are not worth a second compilation for the case that they observe the same nodes."""


class Rows(eqx.Module):
    values: Float[Array, "*batch nodes"]
    pattern: Pattern = eqx.field(static=True)
    observable: bytes = eqx.field(static=True)  # a mask of the nodes that some row may observe

    @property
    def is_shared(self) -> bool:
        return (
            self.pattern in ("complete", "shared")
            and self.values.size >= FEWEST_TO_SHARE * self.values.shape[-1]
        )


def as_array(
    names: Names, table: Table, dtype: np.dtype, needs_all: bool = False
) -> tuple[Float[Array | np.ndarray, "*batch nodes"], Bool[np.ndarray, " nodes"]]:
    """The cells in the order of the nodes, and which nodes have a column. An array keeps its own type."""
    has_column = np.ones(len(names), bool)
    is_plain_frame = hasattr(table, "iloc") and table.ndim == 2 and set(table.dtypes) <= {np.dtype(float)}
    if (is_plain_frame and list(table.columns) == list(names.labels)) or (
        named := named_columns(table)
    ) is None:
        values = numbers(table, "the rows")
        if values.shape[-1:] != (len(names),):
            raise InputError(
                f"each row needs {len(names):,} cell(s), one for each node; found shape {values.shape}"
            )
        return values, has_column
    if all(label in named for label in names.labels):  # so no other column can be a misspelling
        named = {label: named[label] for label in names.labels}
    places = names.distinct_positions(list(named), "column")
    has_column = np.bincount(places, minlength=len(names)) > 0
    if needs_all and not has_column.all():
        absent = names.describe(np.flatnonzero(~has_column))
        raise InputError(f"there is no column for {absent}. A latent node needs a column of NaN")
    values = stack(dict(zip(places.tolist(), named.items(), strict=True)), len(names), dtype)
    return values.transpose(*range(1, values.ndim), 0), has_column


def as_rows(names: Names, table: Table, dtype: np.dtype) -> Rows:
    if isinstance(table, Rows):
        return table
    values, observable = as_array(names, table, dtype)
    if is_traced(values):
        return Rows(
            to_device(values, dtype), "unknown" if observable.all() else "varied", observable.tobytes()
        )
    # A value that overflows is reported by the query, with its name.
    with jax.ensure_compile_time_eval(), np.errstate(over="ignore"):
        values = to_device(values, dtype)
        sometimes, always = map(np.asarray, _survey(values))
    pattern = "complete" if always.all() else "shared" if (sometimes == always).all() else "varied"
    return Rows(values, pattern, (sometimes | always).tobytes())


@jax.jit
def _survey(values: Float[Array, "*batch nodes"]) -> tuple[Bool[Array, " nodes"], Bool[Array, " nodes"]]:
    """Which nodes are observed in some row, and which in all."""
    count = (values == values).reshape(-1, values.shape[-1]).sum(0, dtype=np.int32)
    return count > 0, count == values.size // values.shape[-1]
