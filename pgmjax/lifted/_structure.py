"""The form that both kinds of model take: a product of factors, each the density of one linear equation.

It holds no number and no size. Those are found by position in the tables that `_strata` makes.
"""

from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import NamedTuple

from .._errors import InputError
from ..gaussian._names import Names
from ._domains import Domains, Extent
from ._syntax import Atom, LogicalVariable, parse_atom, written

PLUS, MINUS = 0, 1
"""Positions among the weights, which the model's own coefficients follow."""
EXACT, PIN = 0, 1
"""Positions among the variances and the offsets, which the model's own follow."""
FIRST = 2


class Quantity(NamedTuple):
    """An atom, or its sum over some of its axes."""

    name: str
    summed: tuple[int, ...] = ()
    averaged: tuple[int, ...] = ()


class Range(NamedTuple):
    """The objects that a logical variable runs over."""

    domain: int
    only: int | None = None
    without: frozenset[int] = frozenset()


class Term(NamedTuple):
    quantity: Quantity
    variables: tuple[int, ...]  # positions in the factor's ranges
    weight: int
    averaged: tuple[int, ...] = ()  # of its summed variables


class Factor(NamedTuple):
    """For each grounding of the first `free` variables, the terms add up to an offset plus noise.

    A term is summed over its other variables.
    """

    ranges: tuple[Range, ...]
    free: int
    terms: tuple[Term, ...]
    noise: int


Axes = tuple[Range, ...]


class Structure:
    """Equal structures are one object, so they are quick to compare. Make them with `structure_of`."""

    def __init__(
        self, atoms: tuple[tuple[Quantity, Axes], ...], factors: tuple[Factor, ...], is_directed: bool
    ):
        self.atoms, self.factors, self.is_directed = dict(atoms), factors, is_directed
        self._content = atoms, factors, is_directed
        self._hash = hash(self._content)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Structure) and self._content == other._content)

    @cached_property
    def named(self) -> frozenset[tuple[int, int]]:
        """The domain and position of each object that the model treats apart."""
        ranges = [each for factor in self.factors for each in factor.ranges]
        return frozenset((r.domain, at) for r in ranges for at in (r.only, *r.without) if at is not None)

    def named_in(self, domain: int) -> list[int]:
        return sorted(position for owner, position in self.named if owner == domain)

    def domains_of(self, quantity: Quantity) -> tuple[int, ...]:
        axes = self.atoms[Quantity(quantity.name)]
        return tuple(each.domain for axis, each in enumerate(axes) if axis not in quantity.summed)

    def with_sums(self, quantities: Iterable[Quantity]) -> "Structure":
        """Each sum becomes an atom, which a factor without noise defines."""
        structure = self
        for quantity in sorted(set(quantities) - self.atoms.keys()):
            structure = structure.with_sum(quantity, quantity, self.atoms[Quantity(quantity.name)])
        return structure

    def with_sum(self, name: Quantity, total: Quantity, axes: Axes, *others: Factor) -> "Structure":
        kept = [axis for axis in range(len(axes)) if axis not in total.summed]
        order = [*kept, *total.summed]
        parts = Term(
            Quantity(total.name),
            tuple(map(order.index, range(len(axes)))),
            MINUS,
            tuple(map(order.index, total.averaged)),
        )
        ranges, own = tuple(axes[axis] for axis in order), Term(name, tuple(range(len(kept))), PLUS)
        return structure_of(
            (*self.atoms.items(), (name, ranges[: len(kept)])),
            (*self.factors, Factor(ranges, len(kept), (own, parts), EXACT), *others),
            self.is_directed,
        )

    def select(self, text: str, extent: Extent) -> "Selection":
        """Reads an atom of a query or of evidence."""
        atom = parse_atom(text)
        if Quantity(atom.name) not in self.atoms:
            Names([quantity.name for quantity in self.atoms]).named(atom.name, "atom")
        domains = self.domains_of(Quantity(atom.name))
        check_arguments(atom, text, domains, extent.domains)
        summed, arguments = {}, []
        for axis, (argument, domain) in enumerate(zip(atom.arguments, domains, strict=True)):
            if not isinstance(argument, LogicalVariable):
                arguments.append(extent.position(domain, argument, text))
            elif argument.is_summed:
                summed[argument.name] = axis
            else:
                arguments.append(argument.name)
        if len(summed.keys() & atom.divisors) < len(atom.divisors):
            raise InputError(f'{text}: a mean divides once by what it sums over, as in "R(+X) / |X|"')
        averaged = sorted(summed[variable] for variable in atom.divisors)
        quantity = Quantity(atom.name, tuple(summed.values()), tuple(averaged))
        return Selection(quantity, tuple(arguments), self.domains_of(quantity) if summed else domains)

    def written(self, quantity: Quantity, positions: Iterable[int | None], domains: Domains) -> str:
        """The text that `select` reads. An axis without a position gets its logical variable."""
        axes, rest = self.atoms[Quantity(quantity.name)], iter(positions)
        labels, arguments = [domains.labels[each.domain] for each in axes], []
        for axis, each in enumerate(axes):
            if axis in quantity.summed:
                arguments.append(f"+{labels[axis]}")
            else:
                arguments.append(
                    labels[axis] if (at := next(rest, None)) is None else domains.written(each.domain, at)
                )
        return " / ".join(
            [written(quantity.name, arguments), *(f"|{labels[axis]}|" for axis in quantity.averaged)]
        )


structure_of = lru_cache(maxsize=256)(Structure)


class Selection(NamedTuple):
    """Some instances of a quantity."""

    quantity: Quantity
    arguments: tuple[int | str, ...]  # a position, or a logical variable
    domains: tuple[int, ...]

    @property
    def free(self) -> dict[str, int]:
        """The domain of each logical variable."""
        pairs = zip(self.arguments, self.domains, strict=True)
        return {argument: domain for argument, domain in pairs if isinstance(argument, str)}


def check_arguments(atom: Atom, text: str, expected: tuple[int, ...], domains: Domains) -> None:
    def declared() -> str:
        return written(atom.name, [domains.labels[domain] for domain in expected])

    if len(atom.arguments) != len(expected):
        raise InputError(
            f"{text}: {declared()} takes {len(expected)} argument(s); found {len(atom.arguments)}"
        )
    for argument, domain in zip(atom.arguments, expected, strict=True):
        if isinstance(argument, LogicalVariable) and domains.domain_of(argument.name, text) != domain:
            raise InputError(f"{text}: {argument.name} is not over the domain that {declared()} has there")


def declared_axes(name: str, domains: Iterable[int], text: str, known: Domains) -> tuple[Quantity, Axes]:
    axes = tuple(map(Range, domains))
    if twice := [each for each in axes if axes.count(each) > 1]:
        raise InputError(
            f"{text} cannot be lifted: it uses the domain of {known.labels[twice[0].domain]} twice. "
            "Write such a model as a `GaussianNetwork`"
        )
    return Quantity(name), axes


class Variables:
    """Numbers the logical variables of one factor as its atoms are read."""

    def __init__(self, atoms: dict[Quantity, Axes], extent: Extent):
        self._atoms, self._extent = atoms, extent
        self.ranges: list[Range] = []
        self.numbers: dict[str, int] = {}

    def term(self, text: str, weight: int) -> Term:
        """A constant becomes a variable that runs over one object."""
        atom, variables = parse_atom(text), []
        domains = tuple(each.domain for each in self._atoms[Quantity(atom.name)])
        check_arguments(atom, text, domains, self._extent.domains)
        if atom.divisors or any(
            isinstance(each, LogicalVariable) and each.is_summed for each in atom.arguments
        ):
            raise InputError(
                f"{text}: `+` and `/` belong in queries. A child sums over a parent's own variables"
            )
        for argument, domain in zip(atom.arguments, domains, strict=True):
            if not isinstance(argument, LogicalVariable):
                variables.append(len(self.ranges))
                self.ranges.append(Range(domain, self._extent.position(domain, argument, text)))
                continue
            variables.append(self.numbers.setdefault(argument.name, len(self.ranges)))
            if variables[-1] == len(self.ranges):
                self.ranges.append(Range(domain))
        return Term(Quantity(atom.name), tuple(variables), weight)
