"""Reading text files, and writing them whole or not at all."""

import json
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ._errors import InputError

FilePath = str | os.PathLike[str]


def read_text(path: FilePath) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8") from None


def read_json(path: FilePath) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(members := dict(pairs)) < len(pairs):
            twice, _ = Counter(key for key, _ in pairs).most_common(1)[0]
            raise InputError(f"{path}: the name {twice!r} appears twice")
        return members

    try:
        return json.loads(read_text(path), object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}: line {error.lineno}: not JSON: {error.msg}") from None


def write_texts(texts: Mapping[Path, str]) -> None:
    """Write every file beside its destination, and move them into place only when all are complete."""
    drafts: dict[Path, Path] = {}
    try:
        for path, text in texts.items():
            if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
                path.write_text(text, encoding="utf-8")
                continue
            destination = path.resolve()
            destination.parent.mkdir(parents=True, exist_ok=True)
            drafts[destination] = destination.with_name(f".{destination.name}.{os.getpid()}.part")
            drafts[destination].write_text(text, encoding="utf-8", newline="\n")
        for destination, draft in drafts.items():
            draft.replace(destination)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
