"""PSL's relaxed JSON, and YAML, as dicts and lists whose scalars all stay text.

Typed loaders would turn the constant `409_0` into 4090, `07` into 7 and `no` into False.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput

from .._errors import InputError
from .._files import read_text

_RELAXED_JSON = r"""
    ?start: value
    ?value: object | array | STRING | SCALAR
    object: "{" (pair ("," pair)* ","?)? "}"
    pair: STRING ":" value
    array: "[" (value ("," value)* ","?)? "]"
    STRING: /"([^"\\]|\\.)*"|'([^'\\]|\\.)*'/
    SCALAR: /[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|true|false|null/
    %ignore /\s+|(#|\/\/)[^\n]*|\/\*[\s\S]*?\*\//
"""
_EXPECTED = {"STRING": "a quoted string", "SCALAR": "a number", "$END": "the end"}


def read_document(path: Path) -> Any:
    """A `.json` file as PSL reads it; any other as YAML."""
    text = read_text(path)
    try:
        return _read_json(text) if path.suffix.lower() == ".json" else _read_yaml(text)
    except InputError as error:
        raise InputError(f"{path}, {error}") from None
    except RecursionError:
        raise InputError(f"{path} nests too deeply") from None


def _unique(pairs: list[tuple[str, Any, int]]) -> dict[str, Any]:
    mapping = {}
    for key, value, line in pairs:
        if key in mapping:
            raise InputError(f"line {line}: the key {key!r} is given twice")
        mapping[key] = value
    return mapping


def _scalar(value: Any) -> Any:
    if not isinstance(value, Token):
        return value
    if value.type == "SCALAR":
        return None if value == "null" else str(value)
    if "\\" not in value:
        return value[1:-1]
    parts = (
        part.replace("\\'", "'").replace('\\"', '"').replace('"', '\\"') for part in value[1:-1].split("\\\\")
    )
    try:
        return json.loads('"' + "\\\\".join(parts) + '"', strict=False)
    except ValueError:
        raise InputError(
            f"line {value.line}, column {value.column}: a backslash must be doubled in {value}"
        ) from None


class _Builder(Transformer):
    def pair(self, children: list[Any]) -> tuple[str, Any, int]:
        return _scalar(children[0]), _scalar(children[1]), children[0].line

    def object(self, pairs: list[Any]) -> dict[str, Any]:
        return _unique(pairs)

    def array(self, items: list[Any]) -> list[Any]:
        return list(map(_scalar, items))


@cache
def _json_parser() -> Lark:
    return Lark(_RELAXED_JSON, parser="lalr", transformer=_Builder())


def _read_json(text: str) -> Any:
    parser = _json_parser()
    try:
        return _scalar(parser.parse(text))
    except UnexpectedInput as error:
        names = getattr(error, "accepts", None) or getattr(error, "allowed", ())
        expected = sorted(
            _EXPECTED.get(name) or repr(parser.get_terminal(name).pattern.value) for name in names
        )
        raise InputError(
            f"line {error.line}, column {error.column}: expected {' or '.join(expected)}"
        ) from None


def _read_yaml(text: str) -> Any:
    import yaml

    def build(node: yaml.Node | None) -> Any:
        if isinstance(node, yaml.MappingNode):
            return _unique(
                [(str(build(key)), build(value), key.start_mark.line + 1) for key, value in node.value]
            )
        if isinstance(node, yaml.SequenceNode):
            return list(map(build, node.value))
        return None if node is None or (node.value == "" and not node.style) else node.value  # pyright: ignore

    try:
        return build(yaml.compose(text, yaml.BaseLoader))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"line {mark.line + 1}, column {mark.column + 1}" if mark else "somewhere"
        raise InputError(f"{place}: {error.problem}") from None
    except yaml.YAMLError as error:
        raise InputError(f"not YAML: {error}") from None
