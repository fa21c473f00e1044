"""How a query runs over many rows: in lanes inside a program, and in blocks across a CPU's cores."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Lock
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import eval_context
from jaxtyping import Array

from .._xla import ONE_THREAD, is_traced
from ._arrays import aligned

CPU_ENTRIES, MOST_CPU_LANES = 2**18, 256
"""The most entries times lanes that a CPU works on at once, which then stay in its cache."""
FEWEST_CPU_LANES = 8
"""Even beyond the cache, this many lanes share the cost of an index."""
MOST_ENTRIES = 2**25
"""The same for any device, which bounds the working memory."""
BLOCK_CELLS = 2**18
MOST_THREADS = 8


def most_lanes(entries: int) -> int:
    most = max(MOST_ENTRIES // entries, 1)
    if jax.default_backend() != "cpu":
        return most
    return min(max(_power_below(CPU_ENTRIES // entries), FEWEST_CPU_LANES), MOST_CPU_LANES, most)


def by_lanes(function: Callable[..., Any], entries: int, *tables: Array) -> Any:
    """`function`, which wants the batch in its last axis, over the tables' rows in equal chunks."""
    batch = tables[0].shape[:-1]
    count, most = math.prod(batch), most_lanes(entries)
    # Lanes that divide the rows save copying them, and the results.
    options = range(min(most, max(count, 1)), min(most, count) // 2, -1)
    lanes = min(options, key=lambda lanes: (count % lanes > 0, lanes % 4 > 0))

    def chunked(table: Array) -> Array:
        padded = jnp.pad(table.reshape(count, table.shape[-1]), ((0, -count % lanes), (0, 0)))
        return padded.reshape(len(padded) // lanes, lanes, table.shape[-1])

    def each(chunks: list[Array]) -> Any:
        return jax.tree.map(jnp.transpose, function(*(chunk.T for chunk in chunks)))

    if count == lanes:
        results = jax.tree.map(lambda part: part[None], each([chunked(table)[0] for table in tables]))
    else:
        results = lax.map(each, list(map(chunked, tables)))
    return jax.tree.map(
        lambda part: lax.collapse(part, 0, 2)[:count].reshape((*batch, *part.shape[2:])), results
    )


class Batched:
    """Jits `function(model, *tables)`, which returns its results by row, and then those that all rows share.

    On a CPU, concrete rows go in blocks of a few sizes. That spares a compilation for each number of rows,
    uses every core, and avoids XLA's large buffers, whose page faults cost more than most queries.
    """

    def __init__(self, function: Callable[..., tuple[Any, Any]], static: tuple[str, ...]):
        def on_block(model: Any, *tables: Array, flipped: bool = False, **options: Any) -> Any:
            return function(model, *(table.T if flipped else table for table in tables), **options)

        self._traced = jax.jit(function, static_argnames=static)
        self._on_block = jax.jit(on_block, static_argnames=(*static, "flipped"), compiler_options=ONE_THREAD)

    def __call__(self, model: Any, *tables: Any, cells: int, **options: Any) -> tuple[Any, Any]:
        """The model's second part, which is its wiring, is never traced.

        `cells` is about the size of one row with its results, and 0 if the rows must stay together.
        """
        if is_traced((model[0], model[2:], tables)) or jax.default_backend() != "cpu":
            return self._traced(model, *tables, **options)
        with eval_context():  # a jit with options cannot be part of another
            if not cells or tables[0].ndim == 1 or not math.prod(tables[0].shape[:-1]):
                return self._on_block(model, *tables, **options)
            return self._in_blocks(model, list(map(np.asarray, tables)), cells, options)

    def _in_blocks(
        self, model: Any, tables: list[np.ndarray], cells: int, options: dict[str, Any]
    ) -> tuple[Any, Any]:
        batch, is_wide = tables[0].shape[:-1], jax.enable_x64.value
        count = math.prod(batch)
        size = min(max(_power_below(BLOCK_CELLS // cells), FEWEST_CPU_LANES), _power_below(2 * count - 1))
        tables = [table.reshape(count, table.shape[-1]) for table in tables]
        flipped = count > size and tables[0].strides[0] < tables[0].strides[1]  # as a data frame lies

        outputs, lock = [], Lock()

        def run(start: int) -> tuple[Any, Any]:
            with jax.enable_x64(is_wide):  # each thread has its own setting
                blocks = (_block(table[start : start + size], size, flipped) for table in tables)
                by_row, shared = self._on_block(model, *blocks, flipped=flipped, **options)
            parts, structure = jax.tree.flatten(by_row)
            with lock:
                outputs[:] = outputs or [aligned((count, *part.shape[1:]), part.dtype) for part in parts]
            for whole, part in zip(outputs, parts, strict=True):
                whole[start : start + size] = np.asarray(part)[: count - start]
            return structure, shared if start == 0 else None

        with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS)) as pool:
            (structure, shared), *_ = (pool.map if count > size else map)(run, range(0, count, size))
        results = jax.device_put([whole.reshape((*batch, *whole.shape[1:])) for whole in outputs])
        return structure.unflatten(results), shared


def _block(rows: np.ndarray, size: int, flipped: bool) -> np.ndarray:
    """Filled up with its last row, which keeps any pattern that the rows share."""
    block = aligned((rows.shape[1], size) if flipped else (size, rows.shape[1]), rows.dtype)
    view = block.T if flipped else block
    view[: len(rows)], view[len(rows) :] = rows, rows[-1]
    return block


def _power_below(number: int) -> int:
    """The greatest power of two that is no larger, and at least 1."""
    return 1 << max(number.bit_length() - 1, 0)
