"""Sparse matrices in the padded form that XLA multiplies fastest. Built on the host."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array

SMALLEST_SIZE = 64
SMALLEST_WIDTH = 4
FREE_PADDING = 4096
"""This many wasted entries cost less than compiling and launching one more block."""


class Block(NamedTuple):
    """Rows of one width. Padding has the coefficient 0."""

    columns: Int[np.ndarray, "width rows"]
    coefficients: Float[np.ndarray, "width rows"]


def rounded_up(size: int) -> int:
    """At most a sixteenth larger, so that problems of similar size share a compilation."""
    unit = max(1 << max(size.bit_length() - 5, 0), SMALLEST_SIZE)
    return max(-(-size // unit), 1) * unit


def padded(array: np.ndarray, fill: object = 0, size: int | None = None) -> np.ndarray:
    """Extended along its last axis."""
    result = np.full((*array.shape[:-1], size or rounded_up(array.shape[-1])), fill, array.dtype)
    result[..., : array.shape[-1]] = array
    return result


def block_of(
    matrix: csr_array, starts: Int[np.ndarray, " rows"], lengths: Int[np.ndarray, " rows"], width: int
) -> Block:
    """Runs of the matrix's entries, as rows."""
    places = np.arange(width, dtype=np.int32)[:, None]
    present = places < lengths
    if matrix.nnz == 0:
        return Block(np.zeros(present.shape, np.int32), np.zeros(present.shape))
    entries = starts + places
    columns, coefficients = matrix.indices.take(entries, mode="clip"), matrix.data.take(entries, mode="clip")
    if not present.all():
        columns *= present
        coefficients *= present
    return Block(columns.astype(np.int32, copy=False), coefficients)


def group_by_width(lengths: Int[np.ndarray, " rows"]) -> Iterator[tuple[Int[np.ndarray, " members"], int]]:
    """Sets of rows with a width for each. Their number grows with the logarithm of the longest row."""
    counts = np.bincount(lengths, minlength=1)
    if len(lengths) * SMALLEST_WIDTH <= FREE_PADDING or not len(lengths):
        counts = padded(counts, size=max(len(counts), SMALLEST_WIDTH + 1))
    width = narrowest = len(counts) - 1
    members = waste = 0
    for length in np.flatnonzero(counts)[::-1].tolist():
        waste += counts[length] * (width - length)
        if members and waste > FREE_PADDING and (length < SMALLEST_WIDTH or 2 * length < width):
            yield np.flatnonzero((lengths >= narrowest) & (lengths <= width)), width
            width, waste, members = max(length, 1), 0, 0
        narrowest = length
        members += counts[length]
    yield np.flatnonzero(lengths <= width), max(width, 1)


def chunked(matrix: csr_array) -> tuple[Block, Int[np.ndarray, " chunks"]]:
    """Each row cut into chunks of one width, and the row of each chunk. Hubs cost no more than their entries."""
    lengths = np.diff(matrix.indptr)
    # A chunk's own scatter costs about as much as three entries.
    width = min((2, 4, 8, 16, 32), key=lambda width: (-(-lengths // width)).sum() * (width + 3))
    width = width if matrix.nnz > FREE_PADDING else SMALLEST_WIDTH
    counts = -(-lengths // width)
    rows = np.repeat(np.arange(len(lengths), dtype=np.int32), counts)
    starts = (matrix.indptr[:-1] - width * (np.cumsum(counts) - counts))[rows] + width * np.arange(len(rows))
    block = block_of(matrix, padded(starts), padded(matrix.indptr[rows + 1] - starts), width)
    return block, padded(rows, len(lengths) - 1)
