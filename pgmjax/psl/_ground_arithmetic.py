"""Grounding an arithmetic rule: one join for its substitutions, then one for each sum."""

from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import coo_array, csr_array

from .._errors import EXAMPLES_SHOWN, InputError, warn
from ._database import Database
from ._ground_rules import OBSERVED_TOLERANCE, GroundRules, Mentions, Origins, warn_broken_by_observations
from ._join import Join
from ._rules import Arithmetic, Atom, Rule, evaluate, quote, variables


class _Entries(NamedTuple):
    """The listed atoms that stand for one atom of the rule."""

    row: Int[np.ndarray, " entries"]
    column: Int[np.ndarray, " entries"]
    value: Float[np.ndarray, " entries"]
    summed: dict[str, np.ndarray]  # the constants of its summation variables, if they were asked for


class _Substitutions:
    """The table `substitutions`: a row for each ground rule, with its variables and its unsummed atoms."""

    def __init__(self, database: Database, formula: Arithmetic, room: int):
        self.database, self.formula, self.room = database, formula, room
        atoms = [atom for _, atom in formula.summands]
        join = Join(database)
        aliases = [join.add(atom, distinct=bool(atom.summed)) for atom in atoms]
        join.require(*formula.conditions)
        join.refuse_beyond(room // (len(atoms) + 1), atoms)
        self.types = {name: join.bound[name][1] for name in variables(*atoms)}
        keys = [join.bound[name][0] for name in self.types]
        columns = ["row_number() OVER ()::INTEGER - 1 AS id"]
        columns += [f"{key} AS v{i}" for i, key in enumerate(keys)]
        for i, (atom, alias) in enumerate(zip(atoms, aliases, strict=True)):
            if not atom.summed:
                columns += [f"{join.listing(atom).column(alias)} AS column{i}", f"{alias}.value AS value{i}"]
        query, parameters = join.query(columns)
        [(self.count,)] = database.rows(f"CREATE OR REPLACE TEMP TABLE substitutions AS {query}", parameters)

    def join(self) -> Join:
        join = Join(self.database)
        join.add_table("substitutions", self.types)
        return join

    def variables(self) -> dict[str, np.ndarray]:
        _, *columns = self.database.columns("SELECT COLUMNS('^(id|v[0-9]+)$') FROM substitutions")
        return dict(zip(self.types, columns, strict=True))

    def entries(self, index: int, atom: Atom, with_constants: bool) -> _Entries:
        if not atom.summed:
            row, column, value = self.database.columns(
                f"SELECT id, column{index}, value{index} FROM substitutions"
            )
            return _Entries(row, column, value, {})
        join = self.join()
        alias = join.add(atom)
        join.require(*(self.formula.filters[name] for name in atom.summed if name in self.formula.filters))
        join.refuse_beyond(self.room, [atom], self.count, list(self.types), "summands")
        summed = [join.bound[name][0] for name in atom.summed if with_constants]
        row, column, value, *constants = join.fetch(
            ["id", join.listing(atom).column(alias), f"{alias}.value", *summed]
        )
        return _Entries(row, column, value, dict(zip(atom.summed, constants, strict=False)))

    def cardinality(self, atom: Atom, entries: _Entries) -> Float[np.ndarray, " rows"]:
        """The summands of an atom. In a closed world, the unlisted ones count too."""
        if self.database.listings[atom.predicate].predicate.open:
            return np.bincount(entries.row, minlength=self.count).astype(float)
        return np.prod([self._domain_size(atom, name) for name in atom.summed], axis=0)

    def _domain_size(self, atom: Atom, name: str) -> Float[np.ndarray, " rows"]:
        condition = self.formula.filters.get(name)
        varies = condition is not None and variables(condition) not in ([], [name])
        join = self.join() if varies else Join(self.database)
        join.add_domain(atom, name)
        if condition:
            join.require(condition)
        query, parameters = join.query(["id" if varies else "0 AS id"])
        rows, counts = self.database.columns(f"SELECT id, count(*) FROM ({query}) GROUP BY id", parameters)
        return np.bincount(rows, counts, self.count) if varies else np.full(self.count, counts.sum(), float)

    def examples(self, chosen: Bool[np.ndarray, " rows"]) -> list[dict[str, object]]:
        rows = np.flatnonzero(chosen)[:EXAMPLES_SHOWN]
        return self.join().examples(len(rows), f"id IN ({', '.join(map(str, rows))})")


def ground_arithmetic(
    database: Database, rule: Rule, formula: Arithmetic, room: int, with_origins: bool = False
) -> GroundRules:
    """`room` is the number of atoms, over all the ground rules, that memory can hold."""
    substitutions = _Substitutions(database, formula, room)
    count = substitutions.count
    atoms = [atom for _, atom in formula.summands]
    entries = [substitutions.entries(index, atom, with_origins) for index, atom in enumerate(atoms)]

    @cache
    def cardinality(variable: str) -> Float[np.ndarray, " rows"]:
        index = next(index for index, atom in enumerate(atoms) if variable in atom.summed)
        return substitutions.cardinality(atoms[index], entries[index])

    scales = [
        np.broadcast_to(evaluate(coefficient, cardinality), count) for coefficient, _ in formula.summands
    ]
    constant = sum((evaluate(term, cardinality) for term in formula.constants), np.zeros(count))
    row, column, value = map(np.concatenate, zip(*(part[:3] for part in entries), strict=True))
    coefficient = np.concatenate([scale[part.row] for scale, part in zip(scales, entries, strict=True)])
    free = column >= 0
    has_target = np.bincount(row[free & (column < database.target_count)], minlength=count) > 0

    if (undefined := has_target & ~np.isfinite([constant, *scales]).all(axis=0)).any():
        where = ", ".join(f"{name} = {quote(v)}" for name, v in substitutions.examples(undefined)[0].items())
        raise InputError(f"a coefficient divides by zero{' at ' * bool(where)}{where}; is a sum empty?")
    with np.errstate(invalid="ignore"):  # only in rows that are dropped
        products = coefficient * value
        offset = constant + np.bincount(row[~free], products[~free], count)
        observed = constant + np.bincount(row, products, count)
    sides = {"<=": (1.0,), ">=": (-1.0,), "=": (1.0, -1.0)}[formula.relation]
    atom_count = np.bincount(row, minlength=count)
    distance = np.max([side * observed for side in sides], axis=0)
    if (
        rule.weight is None
        and (broken := ~has_target & (atom_count > 0) & (distance > OBSERVED_TOLERANCE)).any()
    ):
        warn_broken_by_observations(rule, substitutions.examples(broken), int(broken.sum()))

    shape = count, database.column_count
    matrix = coo_array((coefficient[free], (row[free], column[free])), shape).tocsr()
    if equality := rule.weight is None and formula.relation == "=":
        kept = {1.0: has_target}
    else:
        magnitude = np.bincount(row[free], np.abs(coefficient[free]), count)
        kept = {
            side: _inequalities(rule, side * matrix, side * offset, has_target, atom_count == 1, magnitude)
            for side in sides
        }
    source = np.concatenate(list(map(np.flatnonzero, kept.values())))
    side = np.repeat(list(kept), [rows.sum() for rows in kept.values()])
    matrix = matrix[source]
    matrix.data *= np.repeat(side, np.diff(matrix.indptr))
    ground_rules = GroundRules(matrix, side * offset[source], equality)
    if not with_origins:
        return ground_rules
    mentions = [
        Mentions(atom, part.row, part.summed, scale[part.row], part.column, part.value)
        for atom, scale, part in zip(atoms, scales, entries, strict=True)
    ]
    return ground_rules._replace(origins=Origins(source, side, substitutions.variables(), mentions, constant))


def _inequalities(
    rule: Rule,
    matrix: csr_array,
    offset: Float[np.ndarray, " rows"],
    has_target: Bool[np.ndarray, " rows"],
    one_atom: Bool[np.ndarray, " rows"],
    magnitude: Float[np.ndarray, " rows"],
) -> Bool[np.ndarray, " rows"]:
    """The rows that count as ground rules. `magnitude` sums a row's coefficients before any cancel."""
    total, size = matrix.sum(axis=1), abs(matrix).sum(axis=1)
    can_bind = (total + size) / 2 + offset > 0
    # PSL judges a one-atom inequality as if its coefficient were 1 or -1, and loses opposite signs.
    trivial_to_psl = one_atom & (offset <= np.where(total >= 0, -1, 0))
    cancelled = (rule.weight is not None) & (size < magnitude * (1 - 1e-9)) & (size > 0)
    if lost := int((has_target & can_bind & (trivial_to_psl | cancelled)).sum()):
        warn(f"PSL's answer may differ for {rule.label}: it loses {lost:,} ground rule(s) that can bind")
    return has_target & (can_bind | ~trivial_to_psl)
