"""Grounding a logical rule: one join."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._errors import EXAMPLES_SHOWN, InputError, warn
from ._database import OBSERVED, Database, atom_text
from ._ground_rules import OBSERVED_TOLERANCE, GroundRules, Mentions, Origins, warn_broken_by_observations
from ._join import Join
from ._rules import Atom, Clause, Constant, Rule

MISSING = -2


class _Literal(NamedTuple):
    """An atom of a clause, with SQL for its parts. A part that it cannot have is empty."""

    atom: Atom
    alias: str
    sign: float
    column: str
    undecided: str
    observed: str  # what it adds to the distance, if it is observed
    constant: str  # the same, unless it is an input


def ground_clause(
    database: Database, rule: Rule, clause: Clause, room: int, drop_missing: bool, with_origins: bool = False
) -> GroundRules:
    """`room` is the number of atoms, over all the ground rules, that memory can hold."""
    join = Join(database)
    literals = [_add_literal(join, atom, i < len(clause.negated)) for i, atom in enumerate(clause.atoms)]
    join.require(*clause.conditions)
    varying = [literal for literal in literals if literal.column]
    base = str(1 - len(clause.negated))
    offset = f"({' '.join([base, *(literal.constant for literal in literals)])})::DOUBLE"
    distance = " ".join([base, *(literal.observed for literal in literals)])
    undecided = f"({' OR '.join(['false', *(x.undecided for x in literals if x.undecided)])})"
    broken = f"{distance} > {OBSERVED_TOLERANCE}" if rule.weight is None else "false"
    join.conditions.append(f"({undecided} OR {broken})")
    join.refuse_beyond(room // (len(varying) + 1), clause.negated)

    details = [
        *(column for column, _ in join.bound.values()),
        *(f"coalesce({x.alias}.value, 0)" for x in literals),
    ]
    offsets, *fetched = join.fetch([offset, *(x.column for x in varying), *(details if with_origins else [])])
    columns = fetched[: len(varying)]
    atoms = np.stack(columns, axis=1) if columns else np.empty((len(offsets), 0), np.int32)
    keep = np.zeros(len(offsets), bool)
    for column in columns:
        keep |= (column != OBSERVED) & (column < database.target_count)
    if not keep.all():
        warn_broken_by_observations(
            rule, join.examples(EXAMPLES_SHOWN, f"NOT {undecided}"), int((~keep).sum())
        )
    for literal, column in zip(varying, columns, strict=True):
        if (missing := column == MISSING).any():
            _report_missing(join, rule, literal.atom, literal.column, int(missing.sum()), drop_missing)
            keep &= ~missing
    if not keep.all():
        atoms, offsets = atoms[keep], offsets[keep]
    signs = np.array([literal.sign for literal in varying])
    origins = _origins(literals, list(join.bound), [x[keep] for x in fetched]) if with_origins else None
    return GroundRules(_sparse_rows(atoms, signs, database.column_count), offsets, origins=origins)


def _origins(literals: list[_Literal], names: list[str], fetched: list[np.ndarray]) -> Origins:
    """From the columns of the literals that vary, then the variables, then every literal's value."""
    rows, ones, results = np.arange(len(fetched[0])), np.ones(len(fetched[0])), iter(fetched)
    columns = [next(results) if literal.column else np.full(len(rows), OBSERVED) for literal in literals]
    variables = {name: next(results) for name in names}
    mentions = [
        Mentions(literal.atom, rows, {}, literal.sign * ones, column, next(results))
        for literal, column in zip(literals, columns, strict=True)
    ]
    return Origins(rows, ones, variables, mentions, 0 * ones)


def _add_literal(join: Join, atom: Atom, negated: bool) -> _Literal:
    listing = join.listing(atom)
    is_open, is_input = listing.predicate.open, listing.first_input is not None
    alias = join.add(atom) if negated else join.add_optional(atom)
    value = f"CASE WHEN {alias}.target = {OBSERVED} THEN {alias}.value ELSE 0 END"
    if not is_input:  # a constant that satisfies the clause by itself leaves nothing to ground
        join.conditions.append(f"({alias}.target >= 0 OR {alias}.value > 0)" if negated else f"{value} < 1")
    observed = f"{'+' if negated else '-'} {value}"
    column = f"coalesce({listing.column(alias)}, {MISSING if is_open else OBSERVED})"
    return _Literal(
        atom,
        alias,
        sign=1.0 if negated else -1.0,
        column=column if is_open or is_input else "",
        undecided=f"coalesce({alias}.target, {MISSING}) != {OBSERVED}" if is_open else "",
        observed=observed,
        constant="" if is_input else observed,
    )


def _sparse_rows(atoms: np.ndarray, signs: np.ndarray, column_count: int) -> csr_array:
    """A row for each row of `atoms`, with an entry wherever the atom is a target or an input."""
    rows, width = atoms.shape
    starts = np.arange(rows + 1, dtype=np.int32) * width
    entries = ((atoms >= 0) * signs).ravel(), np.maximum(atoms, 0).ravel(), starts
    matrix = csr_array(entries, shape=(rows, column_count))
    matrix.eliminate_zeros()
    matrix.sum_duplicates()
    return matrix


def _report_missing(join: Join, rule: Rule, atom: Atom, target: str, count: int, drop: bool) -> None:
    name = join.listing(atom).predicate.name
    needed = dict.fromkeys(
        atom_text(
            name, [term.text if isinstance(term, Constant) else values[term.name] for term in atom.arguments]
        )
        for values in join.examples(EXAMPLES_SHOWN, f"{target} = {MISSING}")
    )
    message = (
        f"{count:,} ground rule(s) need an atom that is neither a target nor observed: {', '.join(needed)}"
    )
    if not drop:
        raise InputError(f"{message}. List each such atom, or add a predicate to the body that excludes it")
    warn(f"in {rule.label}, {message}. They are left out")
