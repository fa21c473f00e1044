"""A network's parameters as they were given, so that float32 rounds nothing in a saved file."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._xla import is_traced


class Digits:
    """All are equal, so that as a static field they cause no compilation."""

    def __init__(self, parameters: Sequence[Any]):
        self._parameters = [None if is_traced(values) else values for values in parameters]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Digits)

    def __hash__(self) -> int:
        return 0

    def replaced(self, index: int, values: Any) -> "Digits":
        return Digits([*self._parameters[:index], values, *self._parameters[index + 1 :]])

    def restored(self, parameters: Sequence[Any]) -> Any:
        """The current values, with the digits of those that have not changed."""
        pairs = zip(self._parameters, map(np.asarray, parameters), strict=True)
        return tuple(
            (now if old is None else np.where(old.astype(now.dtype) == now, old, now)).astype(float)
            for old, now in pairs
        )
