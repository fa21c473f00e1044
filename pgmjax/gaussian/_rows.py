"""Rows of evidence with a cell for every node, and what is known about their pattern before a query."""

from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.core import eval_context
from jaxtyping import Array, Bool, Float, Int

from .._errors import InputError
from .._xla import is_traced
from ._arrays import in_type, is_float_frame, named_columns, numbers, rounding_of, stack
from ._module import Module
from ._names import Names

Table = Any
"""An array whose last axis follows the nodes, a data frame, or a mapping from names to columns."""
Pattern = Literal["complete", "shared", "varied", "unknown"]
Cells = Float[Array | np.ndarray, "*batch nodes"]

FEWEST_TO_SHARE = 8
"""Fewer rows are not worth a second compilation for the case that they observe the same nodes."""


class Rows(Module):
    values: Cells
    pattern: Pattern = eqx.field(static=True)
    columns: bytes = eqx.field(static=True)  # a mask of the nodes that were given a column
    rounding: float = eqx.field(static=True)  # of the type that they were given in

    @property
    def is_shared(self) -> bool:
        is_many = self.values.size >= FEWEST_TO_SHARE * self.values.shape[-1]
        return self.pattern in ("complete", "shared") and is_many

    def ancestral(self, parents: np.ndarray, children: np.ndarray) -> Int[np.ndarray, " observed"] | None:
        """The observed nodes, if all rows are known to observe the same ones, and with each its parents."""
        if self.pattern not in ("complete", "shared"):
            return None
        is_missing = np.isnan(np.asarray(self.values[(0,) * (self.values.ndim - 1)]))
        return (
            None
            if (is_missing[parents] & ~is_missing[children]).any()
            else np.flatnonzero(~is_missing).astype(np.int32)
        )

    def for_draws(self, shape: tuple[int, ...], nodes: np.ndarray | slice = slice(None)) -> Cells:
        """Some columns, repeated for each draw."""
        values = self.values[..., nodes]
        return (jnp if is_traced(values) else np).broadcast_to(values, shape + values.shape)

    @property
    def observable(self) -> Bool[np.ndarray, " nodes"]:
        """The nodes that some row may observe."""
        if is_traced(self.values):
            return np.frombuffer(self.columns, bool)
        return ~np.asarray(np.isnan(self.values).reshape(-1, self.values.shape[-1]).all(0))


def as_cells(names: Names, table: Table, dtype: np.dtype) -> tuple[Cells, Bool[np.ndarray, " nodes"]]:
    """The cells in the order of the nodes, and which nodes have a column. An array keeps its own type."""
    is_in_order = is_float_frame(table) and tuple(table.columns) == names.as_tuple
    if is_in_order or (named := named_columns(table)) is None:
        values = numbers(table, "the rows")
        if values.shape[-1:] != (len(names),):
            raise InputError(
                f"each row needs {len(names):,} cell(s), one for each variable; found shape {values.shape}"
            )
        return values, np.ones(len(names), bool)
    if len(named) > len(names) and all(label in named for label in names.labels):  # so none is a misspelling
        named = {label: named[label] for label in names.labels}
    places = names.distinct_positions(list(named), "column")
    return stack(named, places, len(names), dtype), np.bincount(places, minlength=len(names)) > 0


def as_rows(names: Names, table: Table, dtype: np.dtype, rounding: float = 0.0) -> Rows:
    if isinstance(table, Rows):
        return table
    values, has_column = as_cells(names, table, dtype)
    rounding = max(rounding, rounding_of(values))
    if is_traced(values):
        values, pattern = values.astype(dtype), "unknown" if has_column.all() else "varied"
    else:
        with eval_context():
            values = in_type(np.asarray(values) if jax.default_backend() == "cpu" else values, dtype)
            pattern = _pattern(values.reshape(-1, len(names)))
    return Rows._assembled(values=values, pattern=pattern, columns=has_column.tobytes(), rounding=rounding)


def nothing_held(shape: tuple[int, ...], dtype: np.dtype) -> tuple[Int[np.ndarray, "0"], Cells]:
    """No nodes, and their values in each draw."""
    return np.zeros(0, np.int32), np.zeros((*shape, 0), dtype)


def _pattern(rows: Cells) -> Pattern:
    """Looks at all rows only if the first few agree."""
    if len(rows) == 0 or not ((head := np.isnan(rows[:FEWEST_TO_SHARE])) == head[0]).all():
        return "varied"
    if not head.any():
        return "varied" if np.isnan(rows.min()) else "complete"
    return "shared" if ((rows != rows) == head[0]).all() else "varied"
