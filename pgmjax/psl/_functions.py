"""Predicates that Python functions compute, on the combinations of arguments that the rules need."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from .._errors import InputError, numbers_expected
from .._progress import Progress
from ._database import OBSERVED, Database, Listing, atom_text
from ._declarations import by_key
from ._join import Join, blaming
from ._rules import Arithmetic, Atom, Clause, Rule, Variable, evaluate
from ._schema import TEXT, Predicate

Functions = Mapping[str, Callable[..., ArrayLike]]

ROWS_A_CALL = 2**20
ROUNDING = 1e-6
"""How far outside [0, 1] a value may be, as the cosine of a vector with itself often is."""


class Computed:
    """The functions that some rule uses. They bind no variable, so undeclared types come from others."""

    def __init__(
        self,
        functions: Functions,
        rules: Sequence[Rule],
        listed: Sequence[Predicate],
        typed: Mapping[str, tuple[str, ...]],
        default: str,
    ):
        self._functions, self._listed = by_key(functions), {predicate.key: predicate for predicate in listed}
        self._uses: dict[str, list[tuple[Rule, Atom]]] = {}
        for key, (name, _, function) in self._functions.items():
            if not callable(function):
                raise InputError(f"functions= needs a function for {name}; found {type(function).__name__}")
            if key in self._listed:
                raise InputError(f"{name} has both a function and a table")
        for rule in rules:
            for atom in rule.formula.atoms:
                if atom.predicate in self._functions:
                    self._uses.setdefault(atom.predicate, []).append((rule, atom))
        self.predicates = []
        for key, uses in self._uses.items():
            inferred = self._types(uses, default)
            self.predicates.append(Predicate(self._functions[key].name, typed.get(key, inferred), open=False))

    def fill(self, database: Database, room: int, progress: Progress) -> None:
        """Once the tables are loaded. Each combination is computed once, however many rules need it."""
        for key, uses in self._uses.items():
            listing = database.listings[key]
            progress.detail = f"computing {listing.predicate.name}"
            database.rows(
                f"CREATE OR REPLACE TEMP TABLE needed AS SELECT {listing.columns} FROM {listing.table}"
            )
            for rule, atom in uses:
                with blaming(rule, database):
                    query, parameters = self._needed(database, rule, atom, room)
                    database.rows(f"INSERT INTO needed {query} EXCEPT FROM needed", parameters)
            # A clause reads an unlisted atom as 0, but arithmetic has no ground rule for it.
            keeps_zeros = any(atom in _summands(rule) for rule, atom in uses)
            _compute(database, listing, self._functions[key].content, keeps_zeros)

    def _binding(self, rule: Rule) -> list[Atom]:
        atoms = rule.formula.negated if isinstance(rule.formula, Clause) else _summands(rule)
        return [atom for atom in atoms if atom.predicate not in self._functions]

    def _types(self, uses: Sequence[tuple[Rule, Atom]], default: str) -> tuple[str, ...]:
        """The `default` is for a place that only ever holds a constant."""
        types: dict[int, str] = {}
        for rule, atom in uses[::-1]:
            bound = {
                term.name: kind
                for other in self._binding(rule)
                for term, kind in zip(other.arguments, self._types_of(other), strict=False)
                if isinstance(term, Variable)
            }
            for place, term in enumerate(atom.arguments):
                if isinstance(term, Variable) and (term.summed or term.name not in bound):
                    raise InputError(
                        f"in {rule.label}: nothing binds the variable {term.name}. "
                        f"{self._functions[atom.predicate].name} is a function, so a predicate with a table "
                        "must list the candidates, as in `Pair(A, B) & ...`"
                    )
                types |= {place: bound[term.name]} if isinstance(term, Variable) else {}
        return tuple(types.get(place, default) for place in range(len(uses[0][1].arguments)))

    def _types_of(self, atom: Atom) -> Sequence[str]:
        """An atom that does not fit its declaration gets its own error later."""
        declared = self._listed[atom.predicate].types if atom.predicate in self._listed else ()
        return (*declared, *[TEXT] * len(atom.arguments))

    def _needed(self, database: Database, rule: Rule, atom: Atom, room: int) -> tuple[str, dict[str, object]]:
        join, binding, formula = Join(database), self._binding(rule), rule.formula
        wanted = {term.name for term in atom.arguments if isinstance(term, Variable)}
        for other in binding:
            summed, listing = wanted.intersection(other.summed), join.listing(other)
            # The size of a closed sum counts the atoms that are not listed too.
            whole_domain = not listing.predicate.open and not _counted(rule).isdisjoint(other.summed)
            alias = join.add(other, distinct=bool(other.summed) and (whole_domain or not summed))
            for name in summed if whole_domain else ():
                join.add_domain(other, name)
            if isinstance(formula, Clause) and listing.first_input is None:
                join.conditions.append(f"({alias}.target >= 0 OR {alias}.value > 0)")
        join.require(*formula.conditions)
        if not binding:
            join.add_table("(SELECT 1)", {})
        else:
            join.refuse_beyond(room // (len(atom.arguments) + 1), binding, unit="candidates for a function")
        return join.query(join.arguments(atom))


def _summands(rule: Rule) -> list[Atom]:
    return [atom for _, atom in rule.formula.summands] if isinstance(rule.formula, Arithmetic) else []


def _counted(rule: Rule) -> set[str]:
    """The variables whose `|X|` the rule uses."""
    names: set[str] = set()
    if isinstance(formula := rule.formula, Arithmetic):
        for coefficient in (*(coefficient for coefficient, _ in formula.summands), *formula.constants):
            evaluate(coefficient, lambda name: names.add(name) or 1.0)
    return names


def _compute(
    database: Database, listing: Listing, function: Callable[..., ArrayLike], keeps_zeros: bool
) -> None:
    values = np.concatenate([[], *_values(database, listing.predicate.name, function)])
    database.connection.register("computed", {"value": values})
    [(listing.size,)] = database.rows(f"""
        INSERT INTO {listing.table} SELECT {listing.columns}, value, {OBSERVED}, NULL, NULL
        FROM needed POSITIONAL JOIN computed WHERE value > 0 OR {keeps_zeros}""")


def _values(
    database: Database, name: str, function: Callable[..., ArrayLike]
) -> Iterator[Float[np.ndarray, " _"]]:
    [(count,)] = database.rows("SELECT count(*) FROM needed")
    for start in range(0, count, ROWS_A_CALL):
        query = f"FROM needed WHERE rowid >= {start} AND rowid < {start + ROWS_A_CALL}"
        arguments = database.columns(query)
        result = function(*arguments)
        with numbers_expected(f"the function for {name}"):
            values = np.asarray(list(result) if isinstance(result, Iterator) else result, float)
        if values.shape != arguments[0].shape:
            raise InputError(
                f"the function for {name} gets whole columns and must return a value for each of their "
                f"{len(arguments[0]):,} row(s); found shape {values.shape}. "
                "`numpy.vectorize` adapts one for a row"
            )
        if len(bad := np.flatnonzero(~((values >= -ROUNDING) & (values <= 1 + ROUNDING)))):
            atom = atom_text(name, [column[bad[0]] for column in arguments])
            raise InputError(
                f"the function for {name} must return values in [0, 1]; {atom} is {values[bad[0]]:g}"
            )
        yield np.clip(values, 0, 1)
