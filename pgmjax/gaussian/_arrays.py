"""What users pass, as arrays of one floating-point type."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._errors import InputError, numbers_expected
from .._shapes import shape_of
from .._xla import is_traced
from ._names import Name, Names, Positions

ALIGNMENT = 64
"""On a CPU, JAX uses a host array without copying it if it starts at a multiple of this many bytes."""


def float_type(*values: Any) -> np.dtype:
    """Float32 if the arrays among the values are no wider, and else JAX's default."""
    types = [value.dtype for value in values if hasattr(value, "dtype") and not jnp.isscalar(value)]
    floats = [dtype for dtype in types if isinstance(dtype, np.dtype) and jnp.issubdtype(dtype, jnp.floating)]
    is_narrow = floats and all(dtype.itemsize <= 4 for dtype in floats)
    return np.dtype(np.float32 if is_narrow else jnp.result_type(float))


def limits_of(values: Any) -> Any:
    return jnp.finfo(values.dtype)


def rounding_of(values: Any) -> float:
    return float(limits_of(values).eps) if jnp.issubdtype(values.dtype, jnp.floating) else 0.0


def numbers(values: Any, what: str) -> Float[Array | np.ndarray, "*shape"]:
    """An array as wide as it was given. None, pandas' NA and masked cells become NaN."""
    if (type(values) is np.ndarray and values.dtype.kind == "f") or isinstance(values, Array):
        return values
    with numbers_expected(what):
        if isinstance(values, list | tuple) and _holds_tracers(values):
            return jnp.asarray(values)
        if _is_series_of_objects(values):
            values = cast(Any, values).to_numpy(na_value=np.nan)
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(float), np.nan)
        if (array := np.asarray(values)).dtype.kind in "cmM":
            raise TypeError(f"found {array.dtype}")
        return array if array.dtype.kind == "f" else np.asarray(values, float)


def _is_series_of_objects(values: Any) -> bool:
    return hasattr(values, "iloc") and values.ndim == 1 and values.dtype == object


def _holds_tracers(values: Sequence[Any]) -> bool:
    return not {float, int}.issuperset(map(type, values)) and is_traced(values)


def stacked(
    names: Names, evidence: Any, dtype: np.dtype
) -> tuple[Positions, Float[Array | np.ndarray, "*batch given"]]:
    """The positions of the evidence, and its values."""
    if is_float_frame(evidence):
        return names.distinct_positions(evidence.columns, "evidence name"), in_type(
            np.asarray(evidence), dtype
        )
    columns = named_columns({} if evidence is None else evidence)
    if columns is None:
        raise InputError(
            f"evidence maps names to values, as in {{'A': 1.5}}; found {type(evidence).__name__}"
        )
    given = names.distinct_positions(list(columns), "evidence name")
    return given, stack(columns, np.arange(len(given)), len(given), dtype)


def is_float_frame(table: Any) -> bool:
    """Whether it is a pandas frame that may well be one array already."""
    return hasattr(table, "iloc") and table.ndim == 2 and set(table.dtypes) == {np.dtype(float)}


def in_type(values: Any, dtype: np.dtype) -> Any:
    """A query reports a value that overflows, with its name."""
    if values.dtype == dtype:
        return values
    with np.errstate(over="ignore"):
        return values.astype(dtype)


def named_columns(table: Any) -> Mapping[Name, Any] | None:
    """The columns of a mapping, a data frame or a pandas row; None for anything else."""
    if isinstance(table, Mapping):
        return table
    for attribute in "column_names", "columns", "index":  # Arrow, pandas or Polars, and a pandas Series
        if (labels := getattr(table, attribute, None)) is not None and not callable(labels):
            return {label: table[label] for label in Names(list(labels)).labels}
    return None


def stack(
    columns: Mapping[Name, Any], places: Positions, count: int, dtype: np.dtype
) -> Float[Array | np.ndarray, "*batch count"]:
    """Each column at its place, and NaN at the others."""
    if {float, int, np.float64}.issuperset(map(type, columns.values())):
        row = np.full(count, np.nan)
        row[places] = list(columns.values())
        return in_type(row, dtype)
    arrays = [numbers(column, f"the values of {name!r}") for name, column in columns.items()]
    shape = shape_of(*{array.shape for array in arrays}, what="the evidence")
    if is_traced(arrays):
        rows = jnp.stack([jnp.broadcast_to(array, shape).astype(dtype) for array in arrays], -1)
        return jnp.full((*shape, count), np.nan, dtype).at[..., places].set(rows)
    table = np.empty((count, *shape), dtype)
    if len(places) < count:
        table[np.bincount(places, minlength=count) == 0] = np.nan
    with np.errstate(over="ignore"):
        for place, array in zip(places.tolist(), arrays, strict=True):
            table[place] = array
    return table.transpose(*range(1, table.ndim), 0)


def aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)
