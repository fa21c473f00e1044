"""Sparse matrices in the padded form that XLA multiplies fastest. Built on the host."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array

Stored = Any
"""A NumPy array as it is built, and a JAX array once it is in a model."""

SMALLEST_SIZE = 64
NARROW, WIDE = 4, 8
"""Products are unrolled along the width. Wider blocks measured slower, to compile and to run."""
FREE_PADDING = 4096
"""This many wasted entries cost less than compiling and launching one more block."""


class Block(NamedTuple):
    """Rows of one width. Padding has the coefficient 0."""

    columns: Int[Stored, "width rows"]
    coefficients: Float[Stored, "width rows"]


class Chunks(NamedTuple):
    """Rows of any length, cut into chunks of one width, so that a hub costs no more than its entries."""

    block: Block
    row: Int[Stored, " chunks"]


def rounded_up(size: int) -> int:
    """At most a sixteenth larger, so that problems of similar size share a compilation."""
    unit = max(1 << max(size.bit_length() - 5, 0), SMALLEST_SIZE)
    return max(-(-size // unit), 1) * unit


def padded(array: np.ndarray, fill: object = 0) -> np.ndarray:
    result = np.full(rounded_up(len(array)), fill, array.dtype)
    result[: len(array)] = array
    return result


def block_of(
    matrix: csr_array, starts: Int[np.ndarray, " rows"], lengths: Int[np.ndarray, " rows"], width: int
) -> Block:
    """Runs of the matrix's entries, as padded rows."""
    shape = width, rounded_up(len(starts))
    block = Block(np.zeros(shape, np.int32), np.zeros(shape, matrix.dtype))
    for place in range(min(width, lengths.max(initial=0))):
        entries, present = starts + place, lengths > place
        for target, source in zip(block, (matrix.indices, matrix.data), strict=True):
            np.multiply(source.take(entries, mode="clip"), present, out=target[place, : len(starts)])
    return block


def compact(coefficients: Float[np.ndarray, " entries"]) -> np.ndarray:
    """Bytes, if they hold the same numbers, as they do for logical rules. Small problems keep one type."""
    whole = np.clip(coefficients, -127, 127).astype(np.int8)
    return whole if len(whole) > FREE_PADDING and np.array_equal(whole, coefficients) else coefficients


def block_widths(lengths: Int[np.ndarray, " rows"]) -> Int[np.ndarray, " rows"]:
    """The width of the block that each row joins. Rows wider than `WIDE` are left for chunks."""
    lengths = np.minimum(lengths, WIDE + 1)
    counts, widths = np.bincount(lengths, minlength=WIDE + 2), np.arange(WIDE + 2)
    # Small problems all get one shape, and so one compilation.
    width = NARROW if len(lengths) * NARROW <= FREE_PADDING else 1
    width, waste = max(width, *np.flatnonzero(counts[: WIDE + 1]), 1), 0
    for length in range(WIDE, -1, -1):
        waste += counts[length] * (width - length)
        if waste > FREE_PADDING and counts[length]:
            width, waste = max(length, 1), 0
        widths[length] = width
    return widths[lengths]


def chunked(matrix: csr_array, widths: Sequence[int] = (NARROW, WIDE)) -> Chunks:
    lengths = np.diff(matrix.indptr)
    # A chunk's own scatter costs about as much as two entries.
    width = min(widths, key=lambda width: (-(-lengths // width)).sum() * (width + 2))
    width = width if matrix.nnz > FREE_PADDING else widths[0]
    counts = -(-lengths // width)
    rows = np.repeat(np.arange(len(lengths), dtype=np.int32), counts)
    starts = (matrix.indptr[:-1] - width * (np.cumsum(counts) - counts))[rows] + width * np.arange(len(rows))
    return Chunks(block_of(matrix, starts, matrix.indptr[rows + 1] - starts, width), padded(rows))
