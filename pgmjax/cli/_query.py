"""`pgmjax query`: fills the empty cells of a table from a Gaussian network."""

import argparse
import re
import sys
from pathlib import Path

import numpy as np

from .._errors import InputError, SolveError
from .._files import write_texts
from .._progress import Progress
from ..gaussian._names import Names
from ._sheet import Sheet, as_text
from ._startup import wait_for_jax


def run(flags: argparse.Namespace) -> None:
    wait_for_jax()
    import jax

    from ..gaussian._network import GaussianNetwork

    if flags.output and flags.output.exists() and flags.output.samefile(flags.network):
        raise InputError(f"{flags.output}: the output would replace the network")
    with jax.enable_x64(True), Progress("querying"):
        network = GaussianNetwork.load(flags.network)
        names = Names([str(name) for name in network.names])
        sheet = Sheet(flags.rows, names)
        places, kept = _columns(sheet, names, flags.keep)
        rows = np.full((len(sheet.lines), len(names)), np.nan)
        for node, place in places.items():
            rows[:, node] = sheet.numbers(place)
        try:
            mean, variance = map(np.asarray, network.marginals(rows)[:2])
        except (InputError, SolveError) as error:
            message = re.sub(
                r"^row (\d+)", lambda row: f"{flags.rows}, line {sheet.lines[int(row[1])]}", str(error)
            )
            raise type(error)(message) from None
        order = [*places, *(node for node in range(len(names)) if node not in places)]
        titles = [names.labels[node] for node in order]
        header = [*(sheet.header[place] for place in kept), *titles, *(f"{title}_sd" for title in titles)]
        if len(set(header)) < len(header):
            clash = next(title for title in header if header.count(title) > 1)
            raise InputError(f"the output would have two columns {clash!r}; rename one")
        columns = [list(map(as_text, sheet.columns[place])) for place in kept]
        text = sheet.text(
            header, columns + [sheet.spelt(x[:, node]) for x in (mean, variance**0.5) for node in order]
        )
    if flags.output:
        write_texts({Path(flags.output): text})
    else:
        sys.stdout.write(text)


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
