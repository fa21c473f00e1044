"""A relational continuous model: a product of normal potentials on the differences between atoms."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._errors import InputError
from .._xla import is_traced
from ..gaussian._arrays import numbers
from ..gaussian._names import Names
from ..gaussian._network import GaussianNetwork
from ._domains import Domain, Extent
from ._elimination import eliminated
from ._json import Record
from ._model import Blueprint, Evidence, LiftedModel
from ._potentials import RelationalNormal
from ._structure import (
    FIRST,
    MINUS,
    PLUS,
    Axes,
    Factor,
    Quantity,
    Term,
    Variables,
    declared_axes,
    structure_of,
)
from ._syntax import Comparison, LogicalVariable, parse_atom, parse_constraints, texts_of
from ._targets import MOST_ASKED


class Pair(NamedTuple):
    first: str
    second: str | None
    where: str | None


class Text(NamedTuple):
    pairs: tuple[Pair, ...]
    atoms: tuple[str, ...]


class RelationalModel(LiftedModel):
    """Each potential holds for every choice of objects for its logical variables.

    Attributes:
        variances: One for each of `potentials`.
    """

    _KINDS: ClassVar[tuple[str, str, str]] = "shift", "coefficient", "variance"

    def __init__(
        self,
        potentials: Iterable[RelationalNormal],
        domains: Mapping[str, Domain] | None = None,
        *,
        atoms: Sequence[str] = (),
    ):
        """`atoms` declares any whose domains the potentials do not show, such as "Market(S)"."""
        potentials = list(potentials) if isinstance(potentials, Iterable) else []
        if not potentials or not all(isinstance(each, RelationalNormal) for each in potentials):
            raise InputError("a relational model needs a list of one or more `RelationalNormal` potentials")
        text, shifts = [], []
        for each in potentials:
            is_pair = isinstance(each.second, str)
            text.append(Pair(each.first, each.second if is_pair else None, each.where))  # pyright: ignore[reportArgumentType]
            shifts.append(each.shift if is_pair else numbers(each.second, "a prior's mean") + each.shift)
        self._build(
            Text(tuple(text), texts_of(atoms)), domains, (shifts, [], [each.variance for each in potentials])
        )

    @property
    def potentials(self) -> tuple[RelationalNormal, ...]:
        """With the current numbers. A prior has its mean as its shift."""
        shifts, _, variances = self._known
        return tuple(
            RelationalNormal(first, second or 0.0, variance=variance, shift=shift, where=where)
            for (first, second, where), shift, variance in zip(self._pairs, shifts, variances, strict=True)
        )

    @property
    def shifts(self) -> Float[Array, " potentials"]:
        return self._offsets

    def with_parameters(
        self,
        *,
        shifts: Float[ArrayLike, " potentials"] | None = None,
        variances: Float[ArrayLike, " potentials"] | None = None,
    ) -> Self:
        """The same potentials with other numbers, which may be traced."""
        return self._rebuilt((shifts, None, variances))

    def eliminate(self, atom: str) -> "RelationalModel":
        """The model of the other atoms, with this one integrated out at the domains' present sizes."""
        extent = self._extent
        selection = self._structure.select(atom, extent)
        if selection.quantity.summed or len(selection.free) < len(selection.arguments):
            raise InputError(f"{atom}: a whole atom is eliminated, so its arguments are logical variables")
        others = [text for text in self.atoms if parse_atom(text).name != selection.quantity.name]
        smaller = RelationalModel(
            *eliminated(self._structure, extent, selection.quantity, self.potentials), atoms=others
        )
        smaller = smaller._rebuilt(smaller._known, self._dtype)
        return smaller._replaced(variances=self._guarded(smaller.variances))

    def ground(self, evidence: Evidence = None) -> GaussianNetwork:
        """A network of all instances with this distribution, or with its posterior if it needs an anchor."""
        extent, atoms = self._extent, self._structure.atoms.values()
        count = sum(np.prod([extent.size(each.domain) for each in axes], dtype=object) for axes in atoms)
        if count > MOST_ASKED:
            raise InputError(
                f"the ground model would have {count:,} variables, too many for memory. It is dense, so "
                f"the limit is {MOST_ASKED:,}; query the lifted model instead"
            )
        if self._call(evidence).evidence.batch:
            raise InputError("`ground` takes one row of evidence, and not a batch")
        return GaussianNetwork.from_joint(self.query(self.atoms, evidence))

    @property
    def _pairs(self) -> tuple[Pair, ...]:
        return self._text.pairs

    @property
    def _known(self) -> Any:
        parameters = self._numbers.parameters
        return parameters if is_traced(parameters) else [each.tolist() for each in self.precise_parameters]

    @staticmethod
    def _blueprint(text: Text, extent: Extent) -> Blueprint:
        ends = [end for pair in text.pairs for end in pair[:2] if end is not None]
        atoms, factors = _declared([*text.atoms, *ends], extent), []
        for number, (first, second, where) in enumerate(text.pairs):
            variables = Variables(atoms, extent)
            terms = [
                variables.term(end, sign) for end, sign in ((first, PLUS), (second, MINUS)) if end is not None
            ]
            if second is not None and parse_atom(first) == parse_atom(second):
                raise InputError(
                    f"a potential between {first} and itself needs another logical variable at one end"
                )
            for comparison in parse_constraints(where):
                _constrain(variables, comparison, terms, extent, str(where))
            factors.append(
                Factor(tuple(variables.ranges), len(variables.ranges), tuple(terms), FIRST + number)
            )
        owners = Names([f"potential {number}" for number in range(len(factors))])
        return Blueprint(structure_of(tuple(atoms.items()), tuple(factors), False), owners, ())

    def _document(self) -> dict[str, Any]:
        shifts, _, variances = self._known
        pairs = zip(self._pairs, shifts, variances, strict=True)
        return {
            "atoms": self._text.atoms,
            "potentials": [
                pair._asdict() | {"shift": shift, "variance": variance} for pair, shift, variance in pairs
            ],
        }

    @classmethod
    def _from_document(cls, document: Record, domains: Mapping[str, Domain]) -> Self:
        potentials = [
            RelationalNormal(
                each.get("first", str),
                each.get("second", str, type(None)) or 0.0,
                variance=each.number("variance"),
                shift=each.number("shift"),
                where=each.get("where", str, type(None)),
            )
            for each in document.records("potentials", *Pair._fields, "shift", "variance")
        ]
        return cls(potentials, domains, atoms=document.get("atoms", list))


def _declared(texts: list[str], extent: Extent) -> dict[Quantity, Axes]:
    """An atom's domains are those of the first logical variable in each place."""
    found: dict[str, tuple[str, list[int | None]]] = {}
    for text in texts:
        atom = parse_atom(text)
        _, domains = found.setdefault(atom.name, (text, [None] * len(atom.arguments)))
        for axis, argument in enumerate(atom.arguments[: len(domains)]):
            if isinstance(argument, LogicalVariable) and domains[axis] is None:
                domains[axis] = extent.domains.domain_of(argument.name, text)
    for text, domains in found.values():
        if None in domains:
            raise InputError(
                f"{text}: no logical variable gives this object's domain; declare the atom in `atoms=`"
            )
    return dict(declared_axes(name, domains, text, extent.domains) for name, (text, domains) in found.items())  # pyright: ignore[reportArgumentType]


def _constrain(
    variables: Variables, comparison: Comparison, terms: list[Term], extent: Extent, text: str
) -> None:
    name, is_equal, other = comparison
    known = Names(list(variables.numbers))
    number = variables.numbers[known.labels[known.named(name, f"logical variable in {text!r}:")]]  # pyright: ignore[reportArgumentType]
    if isinstance(other, LogicalVariable):
        twin = variables.numbers.get(other.name, number)
        swapped = tuple(
            twin if each == number else number if each == twin else each for each in terms[0].variables
        )
        if (
            is_equal
            or (terms[-1].quantity, terms[-1].variables) != (terms[0].quantity, swapped)
            or twin == number
        ):
            raise InputError(
                f"{text!r} cannot be lifted: a constraint compares a logical variable with an object, whose "
                "name goes in quotes, or keeps the two ends of a potential within one atom apart"
            )
        return  # an instance does not differ from itself, so leaving those pairs out changes nothing
    objects = variables.ranges[number]
    position = extent.position(objects.domain, other, repr(text))
    if is_equal and objects.only not in (None, position):
        raise InputError(f"{text!r} leaves {name} no object")
    changed = {"only": position} if is_equal else {"without": objects.without | {position}}
    variables.ranges[number] = objects._replace(**changed)
