"""PSL 2.4's runtime config and the older `.data` file, read into one form."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

from .._errors import InputError
from .._files import read_text
from ._documents import read_document
from ._options import as_flag
from ._parser import parse_rules
from ._rules import Rule
from ._schema import split_arity, sql_type
from ._sources import InlineRows, Table

PARTITIONS = ("observations", "targets", "truth")
PHASES = ("learn", "validation", "infer")

_PREDICATE_KEYS = (
    *PARTITIONS,
    "arity",
    "types",
    "force-open",
    "evaluations",
    "function",
    "type",
    "options",
    "name",
)
_KINDS = {dict: "a map", list: "a list", str: "a single value"}
_Kind = TypeVar("_Kind")


@dataclass
class Section:
    rules: list[Rule] = field(default_factory=list)
    options: dict[str, str | None] = field(default_factory=dict)


@dataclass
class Declaration:
    name: str
    arity: int
    types: tuple[str, ...] | None
    force_open: bool
    is_function: bool = False
    tables: dict[tuple[str, str], list[Table]] = field(default_factory=dict)  # by partition and split
    evaluations: list[tuple[str, dict[str, str | None]]] = field(default_factory=list)  # name and options


@dataclass
class Config:
    sections: dict[str, Section]  # "all", and each phase
    predicates: list[Declaration]


def read_runtime_config(path: Path) -> Config:
    document = _mapping(read_document(path), str(path), ("rules", "predicates", "options", *PHASES))
    sections = {"all": _section(document, path, "")}
    for phase in PHASES:
        content = _mapping(document.get(phase), f"{path}: {phase}", ("rules", "options"))
        sections[phase] = _section(content, path, f"{phase} ")
    declared = _mapping(document.get("predicates"), f"{path}: predicates")
    return Config(
        sections, _distinct((_declaration(key, value, path) for key, value in declared.items()), path)
    )


def read_data_file(path: Path, rules: Iterable[Rule]) -> Config:
    document = _mapping(read_document(path), str(path), ("predicates", *PARTITIONS))
    declared = _mapping(document.get("predicates"), f"{path}: predicates")
    predicates = _distinct((_legacy_declaration(key, value, path) for key, value in declared.items()), path)
    by_name = {predicate.name.upper(): predicate for predicate in predicates}
    for partition in PARTITIONS:
        for key, files in _mapping(document.get(partition), f"{path}: {partition}").items():
            place = f"{path}: {partition} of {key}"
            if (predicate := by_name.get(split_arity(key)[0].upper())) is None:
                raise InputError(f"{place}: {key} is not under `predicates`")
            if partition == "targets" and not predicate.force_open:
                raise InputError(f"{place}: a closed predicate cannot have targets")
            names = files if isinstance(files, list) else [files]
            tables = predicate.tables.setdefault((partition, "all"), [])
            tables += [path.parent / _expect(name, str, place) for name in names]
    return Config({"all": Section(list(rules)), **{phase: Section() for phase in PHASES}}, predicates)


def _expect(value: Any, kind: type[_Kind], place: str) -> _Kind:
    if kind is not str and value in (None, "null", "~"):  # YAML's nulls are text, like all its scalars
        return kind()
    if not isinstance(value, kind):
        raise InputError(f"{place}: expected {_KINDS[kind]}, found {repr(value)[:80]}")
    return value


def _mapping(value: Any, place: str, keys: Collection[str] | None = None) -> dict[str, Any]:
    mapping = _expect(value, dict, place)
    for key in mapping:
        if keys is not None and key not in keys:
            expected = get_close_matches(key, keys, 1) or keys
            raise InputError(f"{place}: unknown key {key!r}; expected {' or '.join(map(repr, expected))}")
    return mapping


def _options(value: Any, place: str) -> dict[str, str | None]:
    options = _mapping(value, place).items()
    return {name: text if text is None else _expect(text, str, f"{place}: {name}") for name, text in options}


def _section(content: dict[str, Any], path: Path, title: str) -> Section:
    section = Section(options=_options(content.get("options"), f"{path}: {title}options"))
    if isinstance(rules := content.get("rules"), str) and rules not in ("null", "~"):
        section.rules = parse_rules(read_text(path.parent / rules), str(path.parent / rules))
        return section
    for number, text in enumerate(_expect(rules, list, f"{path}: {title}rules"), 1):
        place = f"{path}, {title}rule {number}"
        if isinstance(text, dict):
            raise InputError(f"{place}: put the rule in quotes, or YAML takes its weight for a key")
        section.rules += parse_rules(_expect(text, str, place), place)
    return section


def _declare(key: str, arity: Any, type_names: Any, force_open: bool, place: str) -> Declaration:
    try:
        name, key_arity = split_arity(key)
        types = tuple(map(sql_type, _expect(type_names, list, "types"))) or None
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    arities = {str(given) for given in (key_arity, arity, types and len(types)) if given}
    if len(arities) != 1 or not min(arities).isdecimal() or not 0 < int(min(arities)) < 1000:
        found = " and ".join(sorted(arities)) or "none"
        raise InputError(f"{place}: expected one arity, from `{name}/2`, `arity` or `types`; found {found}")
    return Declaration(name, int(min(arities)), types, force_open)


def _deep(place: str) -> InputError:
    return InputError(
        f"{place}: predicates computed by a deep model are not supported; "
        "give the values as observations, and in Python ground with inputs= to replace them"
    )


def _declaration(key: str, value: Any, path: Path) -> Declaration:
    place = f"{path}: predicate {key}"
    content = _mapping(value, place, _PREDICATE_KEYS)
    if not str(content.get("type") or "StandardPredicate").endswith("StandardPredicate"):
        raise _deep(place)
    force_open = as_flag(str(content.get("force-open") or "false"), f"{place}: force-open")
    declaration = _declare(key, content.get("arity"), content.get("types"), force_open, place)
    declaration.is_function = bool(content.get("function"))
    for partition in PARTITIONS:
        splits = content.get(partition)
        splits = splits if isinstance(splits, dict) else {"all": splits}
        for split, sources in _mapping(splits, f"{place}: {partition}", ("all", *PHASES)).items():
            declaration.tables[partition, split] = _tables(sources, path, f"{place}: {partition}")
    for item in _expect(content.get("evaluations"), list, f"{place}: evaluations"):
        where = f"{place}: evaluations"
        item = _mapping(
            {"evaluator": item} if isinstance(item, str) else item, where, ("evaluator", "options", "primary")
        )
        declaration.evaluations.append(
            (_expect(item.get("evaluator"), str, where), _options(item.get("options"), where))
        )
    return declaration


def _tables(sources: Any, path: Path, place: str) -> list[Table]:
    """Paths, and runs of inline rows."""
    tables: list[Table] = []
    numbered = enumerate(_expect(sources, list, place), 1)
    for inline, run in groupby(numbered, lambda item: isinstance(item[1], list)):
        numbers, items = zip(*run, strict=True)
        if inline:
            rows = ([_expect(cell, str, place) for cell in row] for row in items)
            tables.append(InlineRows(rows, f"{place}, item", numbers[0]))
        else:
            tables += [path.parent / _expect(name, str, place) for name in items]
    return tables


def _legacy_declaration(key: str, value: Any, path: Path) -> Declaration:
    place = f"{path}: predicate {key}"
    properties: dict[str, Any] = {}
    for item in value if isinstance(value, list) else [value]:
        properties |= item if isinstance(item, dict) else {str(item): None}
    if properties.keys() & {"modeltype", "config"}:
        raise _deep(place)
    _mapping(properties, place, ("open", "closed", "block", "types", "implementation"))
    if ("open" in properties) == ("closed" in properties):
        raise InputError(f"{place}: expected either `open` or `closed`")
    declaration = _declare(key, None, properties.get("types"), "open" in properties, place)
    declaration.is_function = "implementation" in properties
    return declaration


def _distinct(declarations: Iterable[Declaration], path: Path) -> list[Declaration]:
    by_name: dict[str, Declaration] = {}
    for declaration in declarations:
        if by_name.setdefault(declaration.name.upper(), declaration) is not declaration:
            raise InputError(f"{path}: {declaration.name} is declared twice; predicate names ignore case")
    return list(by_name.values())
