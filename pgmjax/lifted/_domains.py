"""The domains of a model's logical variables.

Sizes are array leaves, so that one compilation serves them all. But planning needs some facts about them,
such as that object 7 exists, or how long a result is. A trace notes each fact that it relies on, and from
then on its `Domains` equals only those of which the facts also hold.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jaxtyping import Array, Bool, Float, Int

from .._errors import InputError
from ..gaussian._faults import Code, Fault, worst
from ..gaussian._names import Names
from ._syntax import Object, quoted

Domain = int | str | Iterable[Any]
"""A size, another logical variable, or the names of the objects."""
Sizes = Int[Array, "domains 2"]
"""Each as two digits in base `BASE`, since JAX's integers have 32 bits by default."""

BASE = 2**30
LARGEST = 10**15
"""Float64 counts exactly up to here."""


class Domains:
    def __init__(self, given: Mapping[str, Domain]):
        given = _as_mapping(given)
        self.labels = tuple(name for name, domain in given.items() if not isinstance(domain, str))
        self.of_variable = {name: self.labels.index(_owner(name, given)) for name in given}
        contents = [_content(name, given[name]) for name in self.labels]
        self.objects = tuple(content if isinstance(content, Names) else None for content in contents)
        self.sizes = tuple(len(content) if isinstance(content, Names) else content for content in contents)
        self._names = [objects and objects.labels for objects in self.objects]
        self.bounds = [(1, LARGEST)] * len(self.labels)

    def __hash__(self) -> int:
        return hash(self.labels)

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Domains)
            and self.of_variable == other.of_variable
            and self.has_objects_of(other)
            and self._admits(other.sizes)
            and other._admits(self.sizes)
        )

    def has_objects_of(self, other: "Domains") -> bool:
        return self.labels == other.labels and self._names == other._names

    def _admits(self, sizes: Sequence[int]) -> bool:
        return all(low <= size <= high for size, (low, high) in zip(sizes, self.bounds, strict=True))

    def domain_of(self, variable: str, text: str) -> int:
        if variable not in self.of_variable:
            raise InputError(f"{text}: the logical variable {variable} has no entry in `domains`")
        return self.of_variable[variable]

    def written(self, domain: int, position: int) -> str:
        objects = self.objects[domain]
        return quoted(str(objects.labels[position])) if objects else str(position)

    def extent(self, sizes: Sizes | None = None) -> "Extent":
        if sizes is None or isinstance(sizes, Tracer):
            return Extent(self, self.sizes, sizes is not None)
        return Extent(self, tuple(high * BASE + low for high, low in np.asarray(sizes).tolist()), False)

    def fault(self, sizes: Sizes) -> Code:
        """If a noted fact does not hold, as under `vmap`, or in a model that a compiled function returned."""
        low, high = (_digits([bound[end] for bound in self.bounds]) for end in (0, 1))
        return worst({Fault.resized: ~(_is_ordered(low, sizes) & _is_ordered(sizes, high))})


class Extent(NamedTuple):
    """Domains with their sizes, as the host knows them during one call."""

    domains: Domains
    sizes: tuple[int, ...]
    is_traced: bool

    def size(self, domain: int) -> int:
        self._note(domain, self.sizes[domain], self.sizes[domain])
        return self.sizes[domain]

    def exceeds(self, domain: int, count: int) -> bool:
        is_larger = self.sizes[domain] > count
        self._note(domain, *((count + 1, LARGEST) if is_larger else (1, count)))
        return is_larger

    def _note(self, domain: int, low: int, high: int) -> None:
        if self.is_traced:
            bounds = self.domains.bounds
            bounds[domain] = max(bounds[domain][0], low), min(bounds[domain][1], high)

    def position(self, domain: int, constant: Object, text: str) -> int:
        label, objects = self.domains.labels[domain], self.domains.objects[domain]
        if isinstance(constant, int):
            self.check(domain, constant, constant, text)
            return constant
        if objects is None:
            raise InputError(f"{text}: the objects of {label} have no names, so {constant!r} is unknown")
        return objects.named(constant, f"object of {label} in {text}:")

    def check(self, domain: int, lowest: int, highest: int, text: str) -> None:
        if lowest < 0 or not self.exceeds(domain, highest):
            hint = ". An object's name goes in quotes" * bool(self.domains.objects[domain])
            raise InputError(
                f"{text}: position {lowest if lowest < 0 else highest:,} is outside "
                f"{self.domains.labels[domain]}, which runs from 0 to {self.sizes[domain] - 1:,}{hint}"
            )

    def as_given(self, replacing: Mapping[str, Domain] | None = None) -> dict[str, Domain]:
        labels, objects, variables = self.domains.labels, self.domains.objects, self.domains.of_variable
        replacing = _as_mapping({} if replacing is None else replacing)
        Names(list(variables)).positions(list(map(str, replacing)), "logical variable")

        def present(name: str, at: int) -> Domain:
            if name != labels[at]:
                return labels[at]
            return names.labels if (names := objects[at]) else self.size(at)

        return {
            name: replacing[name] if name in replacing else present(name, at)
            for name, at in variables.items()
        }


def stored_sizes(sizes: Sequence[int]) -> Sizes:
    return jax.device_put(_digits(sizes))


def as_floats(sizes: Sizes) -> Float[Array, " domains"]:
    return sizes[:, 0] * float(BASE) + sizes[:, 1]


def as_text(names: Any) -> list[str]:
    """Objects are matched as text. A column of integers with a gap in it has become one of floats."""
    if hasattr(names, "__array__"):
        names = np.asarray(names)
        names = names.astype(f"{names.dtype.kind}8[us]" if names.dtype.kind in "mM" else names.dtype).tolist()
    names = list(names)
    if gaps := [name for name in names if name is None or str(name != name) != "False"]:
        raise InputError(f"an object needs a name; found {gaps[0]}")
    return [str(int(name) if isinstance(name, float) and name.is_integer() else name) for name in names]


def _digits(sizes: Sequence[int]) -> Int[np.ndarray, "domains 2"]:
    return np.array([divmod(size, BASE) for size in sizes], np.int32).reshape(-1, 2)


def _is_ordered(first: Any, second: Any) -> Bool[Array, " domains"]:
    return jnp.where(first[:, 0] == second[:, 0], first[:, 1] <= second[:, 1], first[:, 0] < second[:, 0])


def _as_mapping(domains: Any) -> Mapping[str, Domain]:
    if not isinstance(domains, Mapping):
        raise InputError(f"`domains` maps logical variables to sizes or names; found {domains!r}")
    return domains


def _owner(variable: str, given: Mapping[str, Domain]) -> str:
    owner = variable
    for _ in given:
        if not isinstance(shared := given[owner], str):
            return owner
        if shared not in given:
            raise InputError(f"the domain of {owner} is {shared!r}, which is not a logical variable")
        owner = shared
    raise InputError(f"the domain of {variable} leads round in a cycle; give it a size or names")


def _content(variable: Any, domain: Any) -> int | Names:
    if not (isinstance(variable, str) and variable.isidentifier()):
        raise InputError(f"a logical variable is a word, such as 'X'; found {variable!r}")
    if isinstance(domain, Tracer):
        raise InputError(f"the size of {variable} must be known outside `jit`; pass the model in instead")
    if isinstance(domain, set | frozenset):
        raise InputError(f"the objects of {variable} need an order; found a set")
    domain = domain.item() if getattr(domain, "ndim", None) == 0 else domain
    if isinstance(domain, Iterable):
        try:
            content = Names(tuple(as_text(domain)))
        except InputError as error:
            raise InputError(f"the domain of {variable}: {error}") from None
    elif type(domain) in (int, float) and math.isfinite(domain) and domain == int(domain) <= LARGEST:
        content = int(domain)
    else:
        raise InputError(f"the domain of {variable} needs names, or a size up to 1e15; found {domain!r}")
    if (size := len(content) if isinstance(content, Names) else content) < 1:
        raise InputError(f"the domain of {variable} is empty: its size is {size}")
    return content
