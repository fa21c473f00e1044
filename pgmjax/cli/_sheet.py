"""A CSV file of numbers by name, read as people save it, and written back in the same dialect."""

import csv
import io
import re
from collections.abc import Container, Iterable, Sequence

import numpy as np
from jaxtyping import Float

from .._errors import InputError
from .._files import FilePath, read_text

EMPTY = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "none", "?"])

_SIGNED = re.compile(r"[+-][\d.,]*([eE][+-]?\d+)?")

Record = tuple[int, list[str]]
"""A line number and its cells."""


class Sheet:
    """The header is the first line with one of the `names` in a cell. Lines above it are titles."""

    def __init__(self, path: FilePath, names: Container[str]):
        self.path, text = path, read_text(path)
        self.delimiter = max(",;\t", key=lambda mark: _rating(text, mark, names))
        records = self._records(text)
        start = _header_place([cells for _, cells in records], names)
        if start is None:
            raise InputError(f"{path}: the file is empty; it needs a header with the names of nodes")
        self.header = [cell.strip() for cell in records[start][1]]
        body = self._body(records[start + 1 :])
        self.lines = [line for line, _ in body]
        self.columns = [[cells[place] for _, cells in body] for place in range(len(self.header))]
        digits = "".join("".join(self.columns[at]) for at, title in enumerate(self.header) if title in names)
        self.decimal = "," if self.delimiter == ";" and "," in digits and "." not in digits else "."

    def _records(self, text: str) -> list[Record]:
        reader = csv.reader(io.StringIO(text), delimiter=self.delimiter, skipinitialspace=True)
        try:
            return [(reader.line_num, cells or [""]) for cells in reader]
        except csv.Error as error:
            raise InputError(f"{self.path}, line {reader.line_num}: {error}") from None

    def _body(self, records: list[Record]) -> list[Record]:
        """A blank line is a row only under a single column."""
        width = len(self.header)
        body = [(line, cells) for line, cells in records if width == 1 or len(cells) > 1 or cells[0].strip()]
        for line, cells in body:
            if len(cells) < width or any(map(str.strip, cells[width:])):
                raise InputError(f"{self.path}, line {line}: expected {width} cell(s); found {len(cells)}")
        return body

    def numbers(self, place: int) -> Float[np.ndarray, " rows"]:
        values = np.empty(len(self.lines))
        for row, cell in enumerate(self.columns[place]):
            try:
                values[row] = float(cell.replace(self.decimal, ".") or "nan")
            except ValueError:
                if cell.strip().lower() not in EMPTY:
                    raise InputError(
                        f"{self.path}, line {self.lines[row]}: {cell!r} under {self.header[place]!r} is not "
                        "a number. Write it as in -1234.5, or leave the cell empty"
                    ) from None
                values[row] = np.nan
        return values

    def spelt(self, values: Float[np.ndarray, " rows"]) -> list[str]:
        cells = list(map(repr, values.tolist()))
        return cells if self.decimal == "." else [cell.replace(".", ",") for cell in cells]

    def text(self, header: Sequence[str], columns: Iterable[Sequence[str]]) -> str:
        output = io.StringIO()
        writer = csv.writer(output, delimiter=self.delimiter, lineterminator="\n")
        writer.writerow(map(as_text, header))
        writer.writerows(zip(*columns, strict=True))
        return output.getvalue()


def as_text(cell: str) -> str:
    """A cell that a spreadsheet will not run as a formula."""
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) and not _SIGNED.fullmatch(cell.strip())
    return f"'{cell}" if is_formula else cell


def _header_place(records: Sequence[Sequence[str]], names: Container[str]) -> int | None:
    filled = [place for place, cells in enumerate(records[:100]) if any(map(str.strip, cells))]
    named = (place for place in filled if any(cell.strip() in names for cell in records[place]))
    return next(named, max(filled, key=lambda place: len(records[place]), default=None))


def _rating(text: str, mark: str, names: Container[str]) -> tuple[int, int]:
    """How many names, and then how many cells, this delimiter finds in the best of the first lines."""
    lines = [line.split(mark) for line in text.split("\n", 20)[:20]]
    return max((sum(cell.strip(' "') in names for cell in cells), len(cells)) for cells in lines)
