"""An Equinox module that is quick to make and to call, for queries that take a fraction of a millisecond."""

from types import MethodType
from typing import TYPE_CHECKING, Any, Self

import equinox as eqx
from jax.tree_util import Partial


class Module(eqx.Module):
    @classmethod
    def _assembled(cls, **fields: Any) -> Self:
        """From all its fields, without the checks and conversions of its constructor."""
        module = object.__new__(cls)
        vars(module).update(fields)
        return module

    if not TYPE_CHECKING:

        def __getattribute__(self, name: str) -> Any:
            """A bound method is a pytree, as Equinox's is, but takes 2 microseconds and suits `jax.jit`."""
            found = object.__getattribute__(self, name)
            if type(found) is not MethodType or found.__self__ is not self or name.startswith("__"):
                return found
            bound = Partial(found.__func__, self)
            bound.__name__, bound.__doc__ = name, found.__doc__
            return bound
