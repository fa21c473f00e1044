"""Ground rules as a sparse matrix on the host."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike
from scipy.sparse import coo_array, csr_array, eye_array, issparse, vstack

from .._errors import InputError, numbers_expected

INEQUALITY, EQUALITY = -1, -2
"""What a hard term has in place of a rule number."""


class Terms(NamedTuple):
    """Term `j` is at distance `max(0, matrix[j] @ state + inputs[j] @ values + offset[j])`."""

    matrix: csr_array  # with sorted, distinct columns in each row
    offset: Float[np.ndarray, " terms"]
    rule: Int[np.ndarray, " terms"]
    squared: Bool[np.ndarray, " rules"]
    inputs: csr_array | None = None  # a column for each input value, in the order of the inputs' names

    @property
    def atom_count(self) -> int:
        return column_count(self.matrix)

    def split_inputs(self, sizes: Mapping[str, int]) -> "Terms":
        """Takes the last columns for those of inputs, which come in the order of `sizes`."""
        first = self.atom_count - sum(sizes.values())
        if first < 0:
            raise InputError(f"`matrix` needs a column for each of {sum(sizes.values())} input values")
        if first == self.atom_count:
            return self
        columns = np.split(np.arange(first, self.atom_count), np.cumsum(list(sizes.values())))
        by_name = dict(zip(sizes, columns, strict=False))
        inputs = self.matrix[:, np.concatenate([by_name[name] for name in sorted(sizes)])]
        inputs.sort_indices()
        return self._replace(matrix=self.matrix[:, :first], inputs=inputs)


def column_count(matrix: csr_array) -> int:
    return cast(tuple[int, int], matrix.shape)[1]


def stack_rows(matrices: Sequence[csr_array]) -> csr_array:
    return cast(csr_array, vstack(matrices, "csr"))


def identity(size: int) -> csr_array:
    return csr_array(eye_array(size))


def row_maxima(matrix: csr_array) -> Float[np.ndarray, " rows"]:
    """Of the absolute values, for rows that are not empty."""
    return np.maximum.reduceat(abs(matrix.data), matrix.indptr[:-1]) if matrix.nnz else np.zeros(0)


def components(matrix: csr_array) -> list[np.ndarray]:
    """A label for each row and for each column, the same for those that entries connect."""
    from scipy.sparse.csgraph import connected_components  # slow to import, and seldom needed

    rows, (row, column) = len(matrix.indptr) - 1, matrix.tocoo().coords
    links = coo_array((np.ones(matrix.nnz, bool), (row, rows + column)), (rows + column_count(matrix),) * 2)
    return np.split(connected_components(links, directed=False)[1], [rows])


def positive_sums(matrix: csr_array) -> Float[np.ndarray, " rows"]:
    positive = csr_array((np.maximum(matrix.data, 0), matrix.indices, matrix.indptr), matrix.shape)
    return positive @ np.ones(column_count(matrix))


def only_columns(matrix: csr_array, kept: Bool[np.ndarray, " columns"]) -> csr_array:
    """The same shape, with the other columns empty."""
    entries = matrix.data * kept[matrix.indices], matrix.indices, matrix.indptr
    result = csr_array(entries, matrix.shape, copy=True)
    result.eliminate_zeros()
    return result


def check_weights(weights: ArrayLike, count: int | None = None) -> Float[np.ndarray, "*batch rules"]:
    with numbers_expected("the weights"):
        values = np.asarray(weights, float)
    if count is not None and values.shape != (count,):
        raise InputError(
            f"expected {count} weight(s), one for each weighted rule; found shape {values.shape}"
        )
    if len(bad := np.flatnonzero(~np.isfinite(values) | (values < 0))):
        raise InputError(
            f"a weight must be finite and not negative; weight {bad[0]} is {values.flat[bad[0]]}"
        )
    return values


def check_unit_interval(values: ArrayLike, name: str, allow_nan: bool = False) -> None:
    with numbers_expected(name):
        values = np.asarray(values, float)
    if len(bad := np.argwhere((values < 0) | (values > 1) | (np.isnan(values) & (not allow_nan)))):
        raise InputError(
            f"{name} must lie in [0, 1]{' or be NaN' * allow_nan}; "
            f"found {values[tuple(bad[0])]:.9g} at {bad[0].tolist()}"
        )


def terms_from_arrays(
    matrix: Any,
    offsets: ArrayLike,
    rule_count: int,
    squared: ArrayLike,
    rules: ArrayLike | None,
    inequalities: tuple[Any, ArrayLike] | None,
    equalities: tuple[Any, ArrayLike] | None,
) -> Terms:
    """Checks and stacks the arguments of `HingeMRF.from_arrays`."""
    soft, offset = _affine("matrix", matrix, offsets)
    rule = np.arange(len(offset)) if rules is None else np.asarray(rules)
    if rules is None and rule_count != len(offset):
        raise InputError(
            f"expected {len(offset)} weight(s), one for each term, or `rules`; found {rule_count}"
        )
    if rule.shape != offset.shape or not np.isin(rule, np.arange(rule_count)).all():
        raise InputError(f"`rules` needs a number from 0 to {rule_count - 1} for each of {len(offset)} terms")
    if np.shape(squared) not in ((), (rule_count,)) or not np.isin(squared, (0, 1)).all():
        raise InputError(f"`squared` needs True or False, once or for each of {rule_count} rules")

    parts = [(soft, offset, rule)]
    for name, constraints, kind in (
        ("inequalities", inequalities, INEQUALITY),
        ("equalities", equalities, EQUALITY),
    ):
        if constraints is not None:
            rows, bounds = _affine(name, *constraints)
            if column_count(rows) != column_count(soft):
                raise InputError(f"`{name}` and `matrix` both need a column for each target")
            parts.append((rows, -bounds, np.full(len(bounds), kind)))
    matrices, offset_parts, rule_parts = zip(*parts, strict=True)
    flags = np.broadcast_to(squared, rule_count).astype(bool)
    return Terms(
        stack_rows(matrices), np.concatenate(offset_parts), np.concatenate(rule_parts).astype(np.int32), flags
    )


def _affine(name: str, matrix: Any, constants: ArrayLike) -> tuple[csr_array, Float[np.ndarray, " rows"]]:
    if len(shape := np.shape(matrix)) != 2:
        raise InputError(f"`{name}` needs two axes, terms and targets; found shape {shape}")
    rows = csr_array(matrix if issparse(matrix) else np.asarray(matrix), dtype=float, copy=True)
    if np.shape(constants) not in ((), shape[:1]):
        raise InputError(f"`{name}` has {shape[0]} rows, but its constants have shape {np.shape(constants)}")
    constants = np.broadcast_to(constants, shape[:1]).astype(float)
    if not (np.isfinite(rows.data).all() and np.isfinite(constants).all()):
        raise InputError(f"`{name}` and its constants must be finite")
    rows.sum_duplicates()
    return rows, constants
