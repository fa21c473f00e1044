"""The names of variables, and their positions."""

import difflib
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Int

from .._errors import EXAMPLES_SHOWN, InputError, some_of

Name = Hashable
Selection = Name | Iterable[Name]
"""One name, or several."""
Positions = Int[np.ndarray, " k"]


class Names:
    """Distinct labels. Unnamed variables are labelled by a `range`, which costs nothing at any size."""

    def __init__(self, labels: Sequence[Name]):
        self.labels = labels
        if not isinstance(labels, range) and len(self._places) < len(labels):
            repeated = next(label for place, label in enumerate(labels) if self._places[label] != place)
            raise InputError(f"the name {repeated!r} appears twice")

    def __len__(self) -> int:
        return len(self.labels)

    def __contains__(self, name: Name) -> bool:
        return name in self._places

    @cached_property
    def as_tuple(self) -> tuple[Name, ...]:
        return tuple(self.labels)

    @cached_property
    def _places(self) -> dict[Name, int]:
        return {label: place for place, label in enumerate(self.labels)}

    @cached_property
    def _takes_positions(self) -> bool:
        """An integer can stand for a position unless it could be a name."""
        return isinstance(self.labels, range) or not any(isinstance(label, int) for label in self.labels)

    def position(self, name: Name, role: str) -> int:
        if isinstance(name, int | np.integer) and self._takes_positions and 0 <= name < len(self):
            return int(name)
        return self.named(name, role)

    def named(self, name: Name, role: str) -> int:
        """`position`, for a label alone."""
        if isinstance(name, Hashable) and name in self._places:
            return self._places[name]
        raise InputError(f"unknown {role} {name!r}; {self._hint(name)}")

    def positions(self, names: Selection, role: str) -> Positions:
        known = {} if isinstance(self.labels, range) else self._places
        places = [
            known[name] if type(name) is str and name in known else self.position(name, role)
            for name in listed(names)
        ]
        return np.array(places, np.int32)

    def distinct_positions(self, names: Selection, role: str) -> Positions:
        positions = self.positions(names, role)
        if len(set(positions.tolist())) < len(positions):
            twice = np.flatnonzero(np.bincount(positions) > 1)
            raise InputError(f"the {role} {self.describe(twice)} appears twice")
        return positions

    def at(self, positions: Positions) -> tuple[Name, ...]:
        return tuple(self.labels[position] for position in positions.tolist())

    def describe(self, positions: Positions | list[int]) -> str:
        positions = np.asarray(positions)
        return some_of([repr(name) for name in self.at(positions[:EXAMPLES_SHOWN])], len(positions))

    def _hint(self, name: Name) -> str:
        if isinstance(self.labels, range):
            return f"the variables are numbered from 0 to {len(self) - 1:,}"
        spellings = {str(label).casefold(): label for label in self.labels}
        if nearest := difflib.get_close_matches(str(name).casefold(), spellings, 1, 0.5):
            return f"the nearest name is {spellings[nearest[0]]!r}"
        return f"the names are {self.describe(np.arange(len(self)))}"


def listed(names: Any) -> list[Name]:
    """Plain Python values, also from a NumPy or JAX array."""
    names = names.tolist() if hasattr(names, "tolist") else names
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
