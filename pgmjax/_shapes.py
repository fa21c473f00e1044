"""Sizes and counts that users pass."""

from collections.abc import Sequence

import numpy as np

from ._errors import InputError


def shape_of(*shapes: int | Sequence[int], what: str = "the shape") -> tuple[int, ...]:
    """What these shapes broadcast to."""
    try:
        return np.broadcast_shapes(*shapes)
    except (TypeError, ValueError):
        found = " and ".join(dict.fromkeys(map(str, shapes)))
        raise InputError(f"{what}: expected sizes that agree; found {found}") from None


def check_count(value: object, what: str, least: int = 1) -> None:
    if not isinstance(value, int | np.integer) or not least <= value < 2**31:
        raise InputError(f"{what} must be a whole number from {least} to 2**31 - 1; found {value!r}")
