"""Rows of evidence for a hybrid network, grouped by how many joint states they leave open."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Int

from .._errors import InputError
from .._schedule import Stored
from .._xla import is_traced
from ..gaussian._arrays import named_columns
from ..gaussian._bounds import Observations, is_interval
from ..gaussian._module import Module
from ..gaussian._rows import Cells, Rows, Table, as_rows
from ._structure import Structure

MOST_STATES = 2**16
MOST_CELLS = 2**27
"""Joint states times the numbers kept for each."""
SPREAD = 4
"""The rows of a group differ by up to this factor in their states, and each costs as much as the worst."""
FEWEST_TO_GROUP = 2**20
"""Rows times states times nodes. Each group is compiled on its own."""


class HybridRows(Module):
    rows: Rows
    members: tuple[Int[Stored, " group"], ...]  # none if there is one group
    counts: tuple[int, ...] = eqx.field(static=True)  # the joint states to enumerate in each group
    is_complete: bool = eqx.field(static=True)  # in its continuous nodes

    def by_group(self, function: Callable[[Cells, int], Any]) -> Any:
        """`function(rows, count)` for each group, with the results in the order of the rows."""
        values = self.rows.values
        if not self.members:
            return function(values, self.counts[0])
        flat = values.reshape(-1, values.shape[-1])
        results = [function(flat[rows], count) for rows, count in zip(self.members, self.counts, strict=True)]
        arrays = jnp if is_traced((results, self.members)) else np
        order = arrays.argsort(arrays.concatenate(self.members))

        def joined(*parts: Any) -> Any:
            return jax.device_put(
                arrays.concatenate(parts)[order].reshape(values.shape[:-1] + parts[0].shape[1:])
            )

        return jax.tree.map(joined, *results)


def encoded(structure: Structure, table: Table) -> Table:
    """With numbers in place of states."""
    if (named := named_columns(table)) is None:
        return table
    return {
        **named,
        **{own.node: own.encode(named[own.node]) for own in structure.states if own.node in named},
    }


def as_observations(structure: Structure, evidence: Observations) -> Observations:
    """`encoded`, for evidence that may hold intervals."""
    if (named := named_columns(evidence)) is None:
        return evidence
    intervals = {name: ends for name, ends in named.items() if is_interval(ends)}
    if worded := [own.node for own in structure.states if own.has_words and own.node in intervals]:
        raise InputError(
            f"{worded[0]!r} takes one state as evidence. An interval needs states that are numbers"
        )
    return encoded(structure, {name: x for name, x in named.items() if name not in intervals}) | intervals


def as_plain_rows(structure: Structure, table: Table, dtype: np.dtype) -> Rows:
    return as_rows(structure.names, encoded(structure, {} if table is None else table), dtype)


def as_hybrid_rows(structure: Structure, table: Table, dtype: np.dtype) -> HybridRows:
    if isinstance(table, HybridRows):
        return table
    table = encoded(structure, {} if table is None else table)
    rows = as_rows(structure.names, table, dtype)
    if is_traced(rows.values):
        is_missing, is_complete = _may_be_missing(structure, table)[None], False
    else:
        flat = np.asarray(rows.values).reshape(-1, len(structure.names))
        gaps = np.isnan(flat if rows.pattern == "varied" else flat[:1])
        is_missing, is_complete = gaps[:, structure.discrete], not gaps[:, structure.continuous].any()
    logs = is_missing @ np.log(structure.sizes)
    check_size(_count(structure, is_missing[logs.argmax()]) if len(logs) else 1, len(structure.names))
    is_worth_groups = len(logs) * math.exp(logs.max(initial=0)) * len(structure.names) > FEWEST_TO_GROUP
    groups = np.ceil(logs / math.log(SPREAD) - 1e-9) * is_worth_groups
    members = [np.flatnonzero(groups == group).astype(np.int32) for group in np.unique(groups)]
    counts = tuple(_count(structure, is_missing[rows[logs[rows].argmax()]]) for rows in members) or (1,)
    return HybridRows._assembled(
        rows=rows, members=tuple(members) if len(members) > 1 else (), counts=counts, is_complete=is_complete
    )


def _may_be_missing(structure: Structure, table: Table) -> Bool[np.ndarray, " discrete"]:
    """Under a trace only a column of integers, or one that is not itself traced, is known to have no NaN."""
    named = named_columns(table) or {}
    columns = [named.get(states.node, np.nan) for states in structure.states]
    return np.array(
        [
            jnp.issubdtype(jnp.result_type(x), jnp.floating) if is_traced(x) else np.isnan(x).any()
            for x in columns
        ]
    )


def _count(structure: Structure, is_missing: Bool[np.ndarray, " discrete"]) -> int:
    return math.prod(structure.sizes[is_missing].tolist())


def check_size(states: int, cells: int) -> None:
    if states > (most := min(MOST_STATES, MOST_CELLS // max(cells, 1))):
        shown = f"{states:,}" if states < 10**15 else f"about 10**{math.log10(states):.0f}"
        raise InputError(
            f"the discrete nodes that may be unobserved have {shown} joint states, and exact inference can "
            f"enumerate {most:,} here. Observe more of them, or use `likelihood_weighting`"
        )
