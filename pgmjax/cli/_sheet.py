"""A CSV file of numbers by name, read as people save it, and written back in the same dialect."""

import csv
import io
from collections.abc import Container, Iterable, Sequence

import numpy as np
from jaxtyping import Float

from .._errors import InputError
from .._files import FilePath, read_text

EMPTY = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "none", "?"])


class Sheet:
    """`header` is the first line with one of the `names`, below any title."""

    def __init__(self, path: FilePath, names: Container[str]):
        self.path, text = path, read_text(path)
        self.delimiter = max(",;\t", key=lambda mark: _rating(text, mark, names))
        reader = csv.reader(io.StringIO(text), delimiter=self.delimiter, skipinitialspace=True)
        try:
            records = [(reader.line_num, cells) for cells in reader]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}") from None
        start = _header_place([cells for _, cells in records], names)
        if start is None:
            raise InputError(f"{path}: the file is empty; it needs a header with the names of nodes")
        self.header = [cell.strip() for cell in records[start][1]]
        # Under one column, a blank line is a row with an empty cell.
        body = [
            (line, cells or [""])
            for line, cells in records[start + 1 :]
            if len(self.header) == 1 or _is_row(cells)
        ]
        for line, cells in body:
            if len(cells) < len(self.header) or any(map(str.strip, cells[len(self.header) :])):
                raise InputError(
                    f"{path}, line {line}: expected {len(self.header)} cell(s); found {len(cells)}"
                )
        self.lines = [line for line, _ in body]
        self.columns: list[Sequence[str]] = list(zip(*(cells for _, cells in body), strict=False)) or [
            ()
        ] * len(self.header)
        cells = (
            [
                cell
                for title, column in zip(self.header, self.columns, strict=False)
                if title in names
                for cell in column
            ]
            if self.delimiter == ";"
            else []
        )
        self.decimal = "," if "," in (joined := "".join(cells)) and "." not in joined else "."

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
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) and cell.strip("+-0123456789., ")
    return f"'{cell}" if is_formula else cell


def _is_row(cells: Sequence[str]) -> bool:
    return len(cells) > 1 or any(map(str.strip, cells))


def _header_place(records: Sequence[Sequence[str]], names: Container[str]) -> int | None:
    filled = [place for place, cells in enumerate(records[:100]) if any(map(str.strip, cells))]
    for place in filled:
        cells = [cell.strip() for cell in records[place] if cell.strip()]
        if len(cells) > 1 or cells[0] in names:
            return place
    return filled[0] if filled else None


def _rating(text: str, mark: str, names: Container[str]) -> tuple[int, int]:
    """How many names, and then how many cells, this delimiter finds in the best of the first lines."""
    lines = [line.split(mark) for line in text.split("\n", 20)[:20]]
    return max((sum(cell.strip(' "') in names for cell in cells), len(cells)) for cells in lines)
