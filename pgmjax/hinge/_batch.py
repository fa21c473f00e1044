"""Leading batch axes, for calls that are written for one member."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax

from .._errors import InputError
from ._solution import Solution

Result = TypeVar("Result")


def batch_axis(values: jax.Array | Solution | None) -> int | None:
    """As `vmap` wants it, for a vector or a solution."""
    values = values.value if isinstance(values, Solution) else values
    return 0 if values is not None and values.ndim > 1 else None


def over_batch(function: Callable[..., Result], arguments: tuple[Any, ...], axes: tuple[Any, ...]) -> Result:
    """`vmap`, with a plain message where its own would list every array of the model."""
    batched = jax.tree.map(lambda axis, x: axis if axis is None else x, axes, arguments, is_leaf=_is_none)
    if len(sizes := sorted({len(leaf) for leaf in jax.tree.leaves(batched)})) > 1:
        raise InputError(f"the batches differ in size: {' and '.join(map(str, sizes))}")
    return jax.vmap(function, axes)(*arguments)


def _is_none(node: object) -> bool:
    return node is None
