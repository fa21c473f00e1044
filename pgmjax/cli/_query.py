"""`pgmjax query`: fills the empty cells of a table from a Gaussian or hybrid network."""

import argparse
import re
import sys
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from .._errors import InputError, SolveError
from .._files import write_texts
from .._progress import Progress
from ..gaussian._names import Names
from ._sheet import EMPTY, Sheet, as_text
from ._startup import wait_for_jax

if TYPE_CHECKING:
    from .. import GaussianNetwork, HybridNetwork
    from ..hybrid._states import States


Column = tuple[str, list[str]]
"""A title and its cells."""


def run(flags: argparse.Namespace) -> None:
    wait_for_jax()
    import jax

    if flags.output and flags.output.exists() and flags.output.samefile(flags.network):
        raise InputError(f"{flags.output}: the output would replace the network")
    with jax.enable_x64(True), Progress("querying"):
        network, discrete = _load(flags.network)
        names = Names([str(name) for name in network.names])
        sheet = Sheet(flags.rows, names)
        places, kept = _columns(sheet, names, flags.keep)
        rows = np.full((len(sheet.lines), len(names)), np.nan)
        for node, place in places.items():
            rows[:, node] = (
                _state_numbers(sheet, place, discrete[node]) if node in discrete else sheet.numbers(place)
            )
        try:
            marginals = network.marginals(rows)
        except (InputError, SolveError) as error:
            message = re.sub(
                r"^row (\d+)", lambda row: f"{flags.rows}, line {sheet.lines[int(row[1])]}", str(error)
            )
            raise type(error)(message) from None
        order = [*places, *(node for node in range(len(names)) if node not in places)]
        results = [_results(sheet, marginals, node, names.labels[node], discrete.get(node)) for node in order]
        columns = [(sheet.header[place], list(map(as_text, sheet.columns[place]))) for place in kept]
        columns += [own[0] for own in results] + [column for own in results for column in own[1:]]
        header = [title for title, _ in columns]
        if len(set(header)) < len(header):
            clash = next(title for title in header if header.count(title) > 1)
            raise InputError(f"the output would have two columns {clash!r}; rename one")
        text = sheet.text(header, [cells for _, cells in columns])
    if flags.output:
        write_texts({Path(flags.output): text})
    else:
        sys.stdout.write(text)


def _load(path: Path) -> "tuple[GaussianNetwork | HybridNetwork, dict[int, States]]":
    """The network, and the states of its discrete nodes."""
    from .. import GaussianNetwork, HybridNetwork
    from ..gaussian._json import Document, naming

    with naming(path):
        if not Document(path).is_hybrid:
            return GaussianNetwork.load(path), {}
    structure = (network := HybridNetwork.load(path)).structure
    return network, dict(zip(structure.discrete.tolist(), structure.states, strict=True))


def _state_numbers(sheet: Sheet, place: int, states: "States") -> Float[np.ndarray, " rows"]:
    @cache
    def number(cell: str) -> float:
        if cell in states.names:
            return states.number(cell)
        return (
            np.nan
            if cell.lower() in EMPTY
            else states.number(cell.replace(",", ".") if sheet.delimiter == ";" else cell)
        )

    numbers = np.empty(len(sheet.lines))
    for row, cell in enumerate(sheet.columns[place]):
        try:
            numbers[row] = number(cell.strip())
        except InputError as error:
            raise InputError(f"{sheet.path}, line {sheet.lines[row]}: {error}") from None
    return numbers


def _results(sheet: Sheet, marginals: Any, node: int, name: object, states: "States | None") -> list[Column]:
    """A node's best value, and then what says how sure that is."""
    if states is None:
        mean, variance = (np.asarray(moment)[:, node] for moment in marginals[:2])
        return [(f"{name}", sheet.spelt(mean)), (f"{name}_sd", sheet.spelt(variance**0.5))]
    chances, labels = np.asarray(marginals.probabilities[states.node]), list(map(str, states.labels))
    likeliest = [as_text(labels[at]) for at in chances.argmax(1)]
    return [
        (f"{name}", likeliest),
        *((f"{name}={x}", sheet.spelt(chances[:, at])) for at, x in enumerate(labels)),
    ]


def _columns(sheet: Sheet, names: Names, keep: list[str]) -> tuple[dict[int, int], list[int]]:
    """The column of each node that has one, and the other columns, which are copied."""
    places, kept, has_all = {}, [], set(names.labels) <= set(sheet.header)
    for place, title in enumerate(sheet.header):
        if title in names:
            if places.setdefault(names.named(title, "column"), place) != place:
                raise InputError(f"{sheet.path}: the column {title!r} appears twice")
        elif not title and not any(map(str.strip, sheet.columns[place])):
            continue
        elif has_all or title in keep:  # beside a column for every node, no other can be a misspelling
            kept.append(place)
        else:
            try:
                names.named(title, "column")
            except InputError as error:
                raise InputError(f"{sheet.path}: {error}. To copy a column, pass --keep {title!r}") from None
    return places, kept
