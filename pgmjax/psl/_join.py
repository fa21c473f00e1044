"""SQL joins over the atoms of one rule."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import duckdb
import numpy as np

from .._errors import InputError
from ._database import Database, Listing
from ._rules import Atom, Comparison, Condition, Connective, Constant, Not, Rule, Term, Variable, quote
from ._schema import DESCRIPTIONS, TEXT, convert


class Join:
    """A query under construction. Each atom that joins it binds its new variables to columns."""

    def __init__(self, database: Database):
        self.database = database
        self.bound: dict[str, tuple[str, str]] = {}  # variable: column and type
        self.conditions: list[str] = []
        self._tables: list[str] = []
        self._optional: list[str] = []
        self._parameters: dict[str, object] = {}
        self._aliases = 0

    def listing(self, atom: Atom) -> Listing:
        return self.database.listings[atom.predicate]

    def add(self, atom: Atom, *, distinct: bool = False) -> str:
        """Join the listed atoms that match, and return their alias. `distinct` drops summed arguments."""
        listing, alias = self.listing(atom), self._alias()
        table = listing.table
        kept = [i for i, term in enumerate(atom.arguments) if not (distinct and _is_summed(term))]
        if distinct:
            table = f"(SELECT DISTINCT {', '.join(f'a{i}' for i in kept) or 1} FROM {table})"
        self._tables.append(f"{table} {alias}")
        self.conditions += self._match(atom, alias, kept)
        return alias

    def add_optional(self, atom: Atom) -> str:
        """Look up an atom whose variables are bound; its columns are NULL where it is unlisted."""
        alias = self._alias()
        self._optional.append(f"LEFT JOIN {self.listing(atom).table} {alias} ON {self._lookup(atom, alias)}")
        return alias

    def add_domain(self, atom: Atom, variable: str) -> None:
        """Range a summation variable over its place in the atoms that match the rule's constants."""
        alias, position = self._alias(), atom.arguments.index(Variable(variable, summed=True))
        constants = [i for i, term in enumerate(atom.arguments) if isinstance(term, Constant)]
        matching = " AND ".join(["true", *self._match(atom, alias, constants)])
        self._tables.append(
            f"(SELECT DISTINCT a{position} FROM {self.listing(atom).table} {alias} WHERE {matching}) {alias}"
        )
        self._match(atom, alias, [position])

    def add_table(self, table: str, types: dict[str, str]) -> None:
        """Start from a table whose columns `v0, v1, ...` hold the given variables."""
        self._tables.append(table)
        self.bound |= {name: (f"{table}.v{i}", kind) for i, (name, kind) in enumerate(types.items())}

    def require(self, *conditions: Condition) -> None:
        self.conditions += map(self._condition, conditions)

    def arguments(self, atom: Atom) -> list[str]:
        """SQL for those of an atom whose variables are bound."""
        return list(map(self._term, atom.arguments, self.listing(atom).predicate.types))

    def query(self, columns: Sequence[str], *conditions: str) -> tuple[str, dict[str, object]]:
        where = " AND ".join(["true", *self.conditions, *conditions])
        tables = " ".join([" CROSS JOIN ".join(self._tables), *self._optional])
        return f"SELECT {', '.join(columns)} FROM {tables} WHERE {where}", self._parameters

    def fetch(self, columns: Sequence[str]) -> list[np.ndarray]:
        return self.database.columns(*self.query([f"{column} AS c{i}" for i, column in enumerate(columns)]))

    def examples(self, count: int, *conditions: str) -> list[dict[str, Any]]:
        """The first few substitutions."""
        query, parameters = self.query([column for column, _ in self.bound.values()] or ["1"], *conditions)
        rows = self.database.rows(f"{query} ORDER BY ALL LIMIT {count}", parameters)
        return [dict(zip(self.bound, row, strict=False)) for row in rows]

    def refuse_beyond(
        self,
        limit: int,
        atoms: Sequence[Atom],
        start: int = 1,
        known: Sequence[str] = (),
        unit: str = "ground rules",
    ) -> None:
        """Raise if the result has more than `limit` rows, without building it.

        `atoms` are the joined atoms, which extend `start` rows that bind the variables in `known`.
        """
        if start * math.prod(self.listing(atom).size for atom in atoms) <= limit:
            return
        most = start * min(self._most_rows(atoms, first, known) for first in atoms)
        if most <= limit:
            return
        if self.database.count_up_to(limit + 1, *self.query(["1"])) > limit:
            raise too_large(f"it has up to {most:,} {unit}, and there is room for {limit:,}")

    def _most_rows(self, atoms: Sequence[Atom], first: Atom, known: Sequence[str]) -> int:
        """An upper bound: each atom multiplies the rows by at most its largest group of matches."""
        names, rest, rows = set(known), list(atoms), 1

        def fanout(atom: Atom) -> int:
            bound = (i for i, t in enumerate(atom.arguments) if isinstance(t, Constant) or t.name in names)
            return self.database.fanout(self.listing(atom), tuple(bound))

        while rest:
            atom = first if len(rest) == len(atoms) else min(rest, key=fanout)
            rows *= fanout(atom)
            rest.remove(atom)
            names |= {term.name for term in atom.arguments if isinstance(term, Variable)}
        return rows

    def _alias(self) -> str:
        self._aliases += 1
        return f"t{self._aliases}"

    def _match(self, atom: Atom, alias: str, positions: Sequence[int]) -> list[str]:
        equalities = []
        for i in positions:
            term, column, kind = atom.arguments[i], f"{alias}.a{i}", self.listing(atom).predicate.types[i]
            if isinstance(term, Variable) and term.name not in self.bound:
                self.bound[term.name] = column, kind
            else:
                equalities.append(f"{column} = {self._term(term, kind)}")
        return equalities

    def _lookup(self, atom: Atom, alias: str) -> str:
        return " AND ".join(self._match(atom, alias, range(len(atom.arguments))))

    def _term(self, term: Term, kind: str) -> str:
        if isinstance(term, Variable):
            column, bound_kind = self.bound[term.name]
            if bound_kind != kind:
                raise InputError(
                    f"{term.name} is {DESCRIPTIONS[bound_kind]} in one place and must be "
                    f"{DESCRIPTIONS[kind]} in another; give both arguments one type"
                )
            return column
        value = convert(term.text, kind)
        if value is None:
            raise InputError(f"the constant {quote(term.text)} must be {DESCRIPTIONS[kind]}")
        name = f"k{len(self._parameters)}"
        self._parameters[name] = value
        return f"${name}::{kind}"

    def _condition(self, condition: Condition) -> str:
        match condition:
            case Not(operand):
                return f"(NOT {self._condition(operand)})"
            case Connective(operator, operands):
                return f"({f' {operator} '.join(map(self._condition, operands))})"
            case Comparison(operator, terms):
                kind = next((self.bound[t.name][1] for t in terms if isinstance(t, Variable)), TEXT)
                return f"({self._term(terms[0], kind)} {operator} {self._term(terms[1], kind)})"
            case Atom():
                listing, alias = self.listing(condition), self._alias()
                if listing.predicate.open:
                    raise InputError(
                        f"a filter can use only closed predicates, and {listing.predicate.name} is open"
                    )
                if listing.first_input is not None:
                    raise InputError(
                        f"{listing.predicate.name} cannot be an input: it is in a filter, "
                        "where its values decide which atoms are summed"
                    )
                lookup = self._lookup(condition, alias)
                return f"EXISTS (FROM {listing.table} {alias} WHERE {alias}.value > 0 AND {lookup})"


@contextmanager
def blaming(rule: Rule, database: Database) -> Iterator[None]:
    """Errors in a rule's joins name the rule."""
    try:
        try:
            yield
        except duckdb.OutOfMemoryException:
            raise too_large(f"its join needs more than {database.memory():,} bytes") from None
    except InputError as error:
        raise InputError(f"in {rule.label}: {error}") from None


def too_large(size: str) -> InputError:
    return InputError(
        f"the grounding is too large for memory: {size}. Add a blocking predicate to the rule, "
        "one that lists only the combinations worth considering, such as `Candidate(A, B) & ...`"
    )


def _is_summed(term: Term) -> bool:
    return isinstance(term, Variable) and term.summed
