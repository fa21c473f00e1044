"""The predicates that a call to `Program.ground` implies."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._errors import InputError
from ._rules import Rule
from ._schema import TEXT, Predicate, split_arity, sql_type
from ._sources import Table, rereadable, table_width

Types = type | str | Mapping[str, Sequence[type | str]]
Tables = Mapping[str, Table]


class _Entry(NamedTuple):
    name: str
    arity: int | None  # if the key states it
    content: Any


def declare(
    rules: Sequence[Rule], observations: Tables, targets: Tables, truth: Tables, types: Types
) -> list[Predicate]:
    """Those with targets come first, because their order is the order of the MAP state."""
    observed, inferred, true = partitions = [
        by_key({name: rereadable(table, f"{title} of {name}") for name, table in tables.items()})
        for title, tables in (("observations", observations), ("targets", targets), ("truth", truth))
    ]
    typed, default = split_types(types)
    arities = {atom.predicate: len(atom.arguments) for rule in rules[::-1] for atom in rule.formula.atoms}
    if unknown := typed.keys() - {*arities, *observed, *inferred}:
        raise InputError(f"types= names {min(unknown)}, which is in no rule and has no table")
    if unknown := true.keys() - inferred.keys():
        raise InputError(f"{min(unknown)} has truth but no targets")

    def predicate(key: str) -> Predicate:
        name, arity, table = inferred.get(key) or observed[key]
        if key in typed:
            kinds = typed[key]
        elif arity or key in arities or key in inferred:
            kinds = (default,) * (arity or arities.get(key) or table_width(table))
        else:  # in no rule, so it needs no loading; its name may still be what a misspelt rule meant
            return Predicate(name, (default,), open=False)
        tables = ([partition[key].content] if key in partition else [] for partition in partitions)
        return Predicate(name, kinds, key in inferred, *tables)

    return list(map(predicate, inferred | observed))


def split_types(types: Types) -> tuple[dict[str, tuple[str, ...]], str]:
    """Those declared for some predicates, and the one for all other arguments."""
    if not isinstance(types, Mapping):
        return {}, sql_type(types)
    return {key: tuple(map(sql_type, entry.content)) for key, entry in by_key(types).items()}, TEXT


def by_key(mapping: Mapping[str, Any]) -> dict[str, _Entry]:
    entries = {}
    for key, content in mapping.items():
        name, arity = split_arity(key)
        if name.upper() in entries:
            raise InputError(f"{name} is given twice; predicate names ignore case")
        entries[name.upper()] = _Entry(name, arity, content)
    return entries
