"""`pgmjax demo`: entity resolution between two book catalogues."""

import argparse
from collections.abc import Iterable
from difflib import SequenceMatcher
from importlib.resources import files
from itertools import product

from ..psl._program import Program
from ._infer import summary
from ._startup import wait_for_jax


def run(_flags: argparse.Namespace) -> None:
    rules, *catalogues = (
        files("pgmjax").joinpath("demo", name).read_text("utf-8")
        for name in ("model.psl", "library.txt", "shop.txt")
    )
    library, shop = ([line.split("\t") for line in text.splitlines()] for text in catalogues)
    names, titles = (
        list(product(*(dict.fromkeys(row[column] for row in rows) for rows in (library, shop))))
        for column in (0, 1)
    )
    grounding = Program(rules).ground(
        observations={
            "Wrote": library + shop,
            "AlikeName": _likeness(names),
            "AlikeTitle": _likeness(titles),
        },
        targets={"SameBook": titles, "SameAuthor": names},
    )
    wait_for_jax()
    from ..hinge._map_state import map_state

    solution = map_state(grounding.mrf)
    print(f"Matching a library's {len(library)} books against a shop's {len(shop)}.")
    for predicate, table in grounding.tables(solution.value).items():
        print(f"\n{predicate}")
        for left, right, value in table[table["value"] > 0.5].itertuples(index=False):
            print(f"  {value:.2f}  {left:<32}{right}")
    print(f"\n{summary(grounding, solution)}.")


def _likeness(pairs: Iterable[tuple[str, ...]]) -> list[tuple[str, str, float]]:
    """Unrelated strings have about a third of their letters in common, which counts for nothing."""
    ratios = ((a, b, SequenceMatcher(None, a.lower(), b.lower()).ratio()) for a, b in pairs)
    return [(a, b, min(2.2 * (ratio - 0.3), 1)) for a, b, ratio in ratios if ratio > 0.3]
