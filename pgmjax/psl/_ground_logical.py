"""Grounding a logical rule: one join."""

import numpy as np
from scipy.sparse import csr_array

from .._errors import EXAMPLES_SHOWN, InputError, warn
from ._database import OBSERVED, Database, atom_text
from ._ground_rules import OBSERVED_TOLERANCE, GroundRules, warn_broken_by_observations
from ._join import Join
from ._rules import Atom, Clause, Constant, Rule

MISSING = -2


def ground_clause(
    database: Database, rule: Rule, clause: Clause, room: int, drop_missing: bool
) -> GroundRules:
    """`room` is the number of atoms, over all the ground rules, that memory can hold."""
    join = Join(database)
    targets, signs, distance = {}, [], [str(1 - len(clause.negated))]
    for index, atom in enumerate(clause.atoms):
        is_open = join.listing(atom).predicate.open
        negated = index < len(clause.negated)
        alias = join.add(atom) if negated else join.add_optional(atom)
        observed = f"CASE WHEN {alias}.target = {OBSERVED} THEN {alias}.value ELSE 0 END"
        # An observation that satisfies the clause by itself leaves nothing to ground.
        join.conditions.append(
            f"({alias}.target >= 0 OR {alias}.value > 0)" if negated else f"{observed} < 1"
        )
        distance.append(f"{'+' if negated else '-'} {observed}")
        if is_open:
            targets[index] = f"coalesce({alias}.target, {MISSING})"
            signs.append(1.0 if negated else -1.0)
    join.require(*clause.conditions)
    offset = f"({' '.join(distance)})::DOUBLE"
    undecided = f"({' OR '.join(['false', *(f'{target} != {OBSERVED}' for target in targets.values())])})"
    broken = f"{offset} > {OBSERVED_TOLERANCE}" if rule.weight is None else "false"
    join.conditions.append(f"({undecided} OR {broken})")
    join.refuse_beyond(room // (len(targets) + 1), clause.negated)

    *columns, offsets = join.fetch([*targets.values(), offset])
    atoms = np.stack(columns, axis=1) if columns else np.empty((len(offsets), 0), np.int32)
    keep = np.zeros(len(offsets), bool)
    for column in columns:
        keep |= column != OBSERVED
    if not keep.all():
        warn_broken_by_observations(
            rule, join.examples(EXAMPLES_SHOWN, f"NOT {undecided}"), int((~keep).sum())
        )
    for (index, target), column in zip(targets.items(), columns, strict=True):
        if (missing := column == MISSING).any():
            _report_missing(join, rule, clause.atoms[index], target, int(missing.sum()), drop_missing)
            keep &= ~missing
    if not keep.all():
        atoms, offsets = atoms[keep], offsets[keep]
    return GroundRules(_sparse_rows(atoms, np.array(signs), database.target_count), offsets)


def _sparse_rows(atoms: np.ndarray, signs: np.ndarray, target_count: int) -> csr_array:
    """A row for each row of `atoms`, with an entry wherever the atom is a target."""
    rows, width = atoms.shape
    starts = np.arange(rows + 1, dtype=np.int32) * width
    entries = ((atoms >= 0) * signs).ravel(), np.maximum(atoms, 0).ravel(), starts
    matrix = csr_array(entries, shape=(rows, target_count))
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
