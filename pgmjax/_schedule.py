"""Updates that must take turns, arranged in steps within which they can all run at once.

Each item, such as a variable, touches some rows, such as ground rules. Items of one step share no row.
"""

from collections.abc import Callable
from typing import Any, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, DTypeLike, Float, Int
from scipy.sparse import coo_array, csr_array

State = TypeVar("State")
Stored = Any
"""A NumPy array as it is built, and a JAX array once it is in use."""

NARROWEST, WIDEST_ON_CPU, WIDEST = 8, 2**8, 2**20


def levels(uses: csr_array, count: int) -> Int[np.ndarray, " count"]:
    """A level for each of `count` columns, such that those in one row differ.

    Each row serves its items in one random order. A natural order would give a chain a level for each link.
    """
    rank = np.random.default_rng(0).permutation(count).astype(np.int32)
    entries = np.ones(uses.nnz, bool), rank[uses.indices], uses.indptr.copy()
    queues = csr_array(entries, (len(uses.indptr) - 1, count))
    queues.sum_duplicates()
    follows = np.ones(queues.nnz + 1, bool)
    follows[queues.indptr] = False
    links = queues.indices[follows[1:]], queues.indices[follows[:-1]]
    after = coo_array((np.ones(len(links[0]), bool), links), (count, count)).tocsr()

    waiting, level = np.bincount(after.indices, minlength=count), np.zeros(count, np.int32)
    ready, lengths, depth = np.flatnonzero(waiting == 0), np.diff(after.indptr), 0
    while len(ready):
        level[ready], depth = depth, depth + 1
        freed = after.indices[runs(after.indptr[ready], lengths[ready])]
        np.subtract.at(waiting, freed, 1)
        ready = np.unique(freed[waiting[freed] == 0])
    return level[rank]


def runs(starts: Int[np.ndarray, " runs"], lengths: Int[np.ndarray, " runs"]) -> Int[np.ndarray, " places"]:
    """The ranges with these starts and lengths, one after another."""
    return np.arange(lengths.sum()) + np.repeat(starts - lengths.cumsum() + lengths, lengths)


def in_turns(level: Int[np.ndarray, " items"], most: int) -> tuple[np.ndarray, Int[np.ndarray, " steps+1"]]:
    """The items in order, and where each step of at most `most` of them begins."""
    counts = np.bincount(level)
    firsts = np.flatnonzero(runs(0 * counts, counts) % most == 0)
    return np.argsort(level, kind="stable"), np.append(firsts, len(level)).astype(np.int32)


def width_for(size: int, steps: int) -> int:
    """How much to work on at once: a typical step, unless that would outgrow a CPU's cache."""
    most = WIDEST_ON_CPU if jax.default_backend() == "cpu" else WIDEST
    return min(max(1 << int(size // max(steps, 1)).bit_length(), NARROWEST), most)


class Tape(eqx.Module):
    """The entries of a sparse matrix of items by rows, step after step.

    It is read in slabs of one width, so that neither a hub nor a long row costs more than its entries.
    """

    starts: Int[Stored, " steps+1"]
    item: Int[Stored, " entries"]
    row: Int[Stored, " entries"]
    coefficient: Float[Stored, " entries"]
    width: int = eqx.field(static=True)

    @classmethod
    def of(cls, matrix: csr_array, firsts: np.ndarray, dtype: DTypeLike, width: int | None = None) -> Self:
        """The matrix has its items in order, and each step begins at one of `firsts`."""
        width = width or width_for(matrix.nnz, len(firsts) - 1)
        item = np.repeat(np.arange(len(matrix.indptr) - 1, dtype=np.int32), np.diff(matrix.indptr))
        columns = item, matrix.indices.astype(np.int32, copy=False), matrix.data.astype(dtype)
        return cls(
            matrix.indptr[firsts].astype(np.int32), *(np.pad(x, (0, width)) for x in columns), width=width
        )

    @classmethod
    def room(cls, steps: int, entries: int, dtype: DTypeLike, width: int) -> Self:
        """The shapes of a tape of at most these sizes."""
        columns = (jax.ShapeDtypeStruct((entries + width,), kind) for kind in (np.int32, np.int32, dtype))
        return cls(jax.ShapeDtypeStruct((steps + 1,), np.int32), *columns, width=width)

    def fold(self, step: Array, body: Callable[[State, Array, Array, Array], State], state: State) -> State:
        """`body(state, item, row, coefficient)` on each slab. Padding has the coefficient 0."""
        first, end = self.starts[step], self.starts[step + 1]

        def slab(start: Array, state: State) -> tuple[Array, State]:
            item, row, coefficient = (
                lax.dynamic_slice_in_dim(column, start, self.width, allow_negative_indices=False)
                for column in (self.item, self.row, self.coefficient)
            )
            is_real = lax.iota(np.int32, self.width) < end - start
            item, coefficient = jnp.where(is_real, item, item[0]), jnp.where(is_real, coefficient, 0)
            return start + self.width, body(state, item, row, coefficient[:, None])

        return lax.while_loop(lambda carry: carry[0] < end, lambda carry: slab(*carry), (first, state))[1]
