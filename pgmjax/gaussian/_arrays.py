"""What users pass, as arrays of one floating-point type."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._errors import InputError, numbers_expected
from .._xla import is_traced
from ._names import Name, Names, Positions

Module = TypeVar("Module")

ALIGNMENT = 64
"""On a CPU, JAX uses a host array without copying it if it starts at a multiple of this many bytes."""


def assembled(cls: type[Module], **fields: Any) -> Module:
    """A module from all its fields, without the checks and conversions of its constructor."""
    module = object.__new__(cls)
    vars(module).update(fields)
    return module


def float_type(*values: Any) -> np.dtype:
    """Float32 if the arrays among the values are no wider, and else JAX's default."""
    types = [value.dtype for value in values if hasattr(value, "dtype") and not jnp.isscalar(value)]
    floats = [dtype for dtype in types if isinstance(dtype, np.dtype) and jnp.issubdtype(dtype, jnp.floating)]
    is_narrow = floats and all(dtype.itemsize <= 4 for dtype in floats)
    return np.dtype(np.float32 if is_narrow else jnp.result_type(float))


def shape_of(*shapes: int | Sequence[int], what: str = "the shape") -> tuple[int, ...]:
    """What these shapes broadcast to."""
    try:
        return np.broadcast_shapes(*shapes)
    except (TypeError, ValueError):
        found = " and ".join(dict.fromkeys(map(str, shapes)))
        raise InputError(f"{what}: expected sizes that agree; found {found}") from None


def numbers(values: Any, what: str) -> Float[Array | np.ndarray, "*shape"]:
    """An array as wide as it was given. None, pandas' NA and masked cells become NaN."""
    if isinstance(values, Array):
        return values
    with numbers_expected(what):
        if isinstance(values, list | tuple) and _holds_tracers(values):
            return jnp.asarray(values)
        if isinstance(values, np.ma.MaskedArray):
            values = values.astype(float).filled(np.nan)
        if (array := np.asarray(values)).dtype.kind in "cmM":
            raise TypeError(f"found {array.dtype}")
        return array if array.dtype.kind == "f" else np.asarray(values, float)


def _holds_tracers(values: Sequence[Any]) -> bool:
    return not {float, int}.issuperset(map(type, values)) and is_traced(values)


def stacked(
    names: Names, evidence: Mapping[Name, ArrayLike] | None, dtype: np.dtype, axis: int = 0
) -> tuple[Positions, Float[Array | np.ndarray, "given *batch"]]:
    """The positions of the evidence, and its values along `axis`."""
    columns = named_columns({} if evidence is None else evidence)
    if columns is None:
        raise InputError(
            f"evidence maps names to values, as in {{'A': 1.5}}; found {type(evidence).__name__}"
        )
    given = names.distinct_positions(list(columns), "evidence name")
    values = stack({place: column for place, column in enumerate(columns.items())}, len(given), dtype)
    return given, values if axis == 0 else values.transpose(*range(1, values.ndim), 0)


def named_columns(table: Any) -> Mapping[Name, Any] | None:
    """The columns of a mapping, a data frame or a pandas row; None for anything else."""
    if isinstance(table, Mapping):
        return table
    for attribute in "column_names", "columns", "index":  # Arrow, pandas or Polars, and a pandas Series
        if (labels := getattr(table, attribute, None)) is not None and not callable(labels):
            return {label: table[label] for label in Names(list(labels)).labels}
    return None


def stack(columns: Mapping[int, tuple[Name, Any]], count: int, dtype: np.dtype) -> Array | np.ndarray:
    """`count` rows: each named column at its place, and NaN at the others."""
    arrays = {place: numbers(column, f"the values of {name!r}") for place, (name, column) in columns.items()}
    shape = shape_of(*{array.shape for array in arrays.values()}, what="the evidence")
    if is_traced(arrays):
        rows = jnp.stack([jnp.broadcast_to(array, shape).astype(dtype) for array in arrays.values()])
        return jnp.full((count, *shape), np.nan, dtype).at[np.array(list(arrays))].set(rows)
    table = _aligned((count, *shape), dtype)
    table[[place for place in range(count) if place not in arrays]] = np.nan
    with np.errstate(over="ignore"):  # inference reports the infinite value, with its name
        for place, array in arrays.items():
            table[place] = array
    return table


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = int(np.prod(shape)) * dtype.itemsize
    if size < 2**16:
        return np.empty(shape, dtype)
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)
