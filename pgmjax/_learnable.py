"""What each kind of model gives to `partition`."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import equinox as eqx

Learn = Mapping[str, Any] | None


class Free(eqx.Module):
    """A model's parameters. Any values give a valid model."""


class Fixed(eqx.Module):
    """The rest of a model."""

    @abstractmethod
    def origin(self) -> Free:
        """The parameters of the model as it was given, which are all 0."""

    def start(self) -> Free:
        """Where training begins."""
        return self.origin()

    @abstractmethod
    def combine(self, params: Any) -> Any: ...
