"""Rounds of independent work, packed in equal steps for one loop. Compile time then ignores their number."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

Stored = Any
"""A NumPy array as it is built, and a JAX array once it is in use."""


def packed(counts: Int[np.ndarray, " rounds"], overhead: float) -> tuple[int, int, Int[np.ndarray, " items"]]:
    """The number of steps, their size, and where each item lies. A step costs as much as `overhead` items."""
    options = np.unique(np.minimum(1 << np.arange(12), counts.max(initial=1))).tolist()
    size = min(options, key=lambda size: np.ceil(counts / size).sum() * (size + overhead))
    padding = -counts % size
    places = np.arange(counts.sum()) + np.repeat(np.cumsum(padding) - padding, counts)
    return int((counts + padding).sum()) // size, size, places


def in_steps(
    counts: Int[np.ndarray, " rounds"], columns: Iterable[np.ndarray], padding: Sequence[int], nodes: int
) -> list[Int[np.ndarray, "steps size"]]:
    """A table for each column of indices."""
    # A small network comes with many rows, which fill a step; a large one needs many items to.
    steps, size, places = packed(counts, np.clip(nodes / 200, 4, 256))
    tables = [np.full(steps * size, fill, np.int32) for fill in padding]
    for table, column in zip(tables, columns, strict=True):
        table[places] = column
    return [table.reshape(steps, size) for table in tables]


def places_in_runs(lengths: Int[np.ndarray, " runs"]) -> Int[np.ndarray, " items"]:
    """0, 1, 2 and so on, from the start of each run."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
