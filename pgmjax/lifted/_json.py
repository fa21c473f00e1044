"""The file that a lifted model is saved in."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from .._errors import InputError
from .._files import FilePath, read_json, write_texts
from ._domains import Domain

Model = TypeVar("Model")

VERSION = 1


class Record:
    """An object in the file, whose members are checked as they are read."""

    def __init__(self, members: Any):
        if not isinstance(members, dict):
            raise InputError(f"expected an object; found {json.dumps(members)[:60]}")
        self._members = members

    def get(self, key: str, *types: type) -> Any:
        if key not in self._members and type(None) not in types:
            raise InputError(f'"{key}" is missing from {json.dumps(self._members)[:60]}')
        if type(value := self._members.get(key)) not in types:
            raise InputError(f'"{key}" cannot be {json.dumps(value)[:60]}')
        return value

    def number(self, key: str) -> float:
        return self.get(key, int, float)

    def records(self, key: str, *known: str) -> list["Record"]:
        records = list(map(Record, self.get(key, list)))
        if unknown := [name for record in records for name in record._members if name not in known]:
            raise InputError(f'"{key}" has the unknown member "{unknown[0]}"; they are {list(known)}')
        return records


def read(path: FilePath, kind: str, build: Callable[[Record, Mapping[str, Domain]], Model]) -> Model:
    document = read_json(path)
    try:
        if not isinstance(document, dict) or document.get("model") != kind:
            found = document.get("model") if isinstance(document, dict) else None
            raise InputError(f"this is not a saved {kind}" + f", but a {found}" * isinstance(found, str))
        if (version := Record(document).get("version", int)) != VERSION:
            raise InputError(f"this release reads version {VERSION} of the format; found {version}")
        return build(Record(document), Record(document).get("domains", dict))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def write(path: FilePath, kind: str, domains: Mapping[str, Domain], parts: dict[str, Any]) -> None:
    document = {"model": kind, "version": VERSION, **parts, "domains": domains}
    write_texts({Path(path): json.dumps(document, ensure_ascii=False, indent=1) + "\n"})
