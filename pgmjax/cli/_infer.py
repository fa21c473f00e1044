"""The inference phase of `pgmjax psl`."""

import argparse
import math
import time
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from .._errors import InputError, warn
from .._progress import Progress
from ..psl._explanation import SATISFIED, Reason, explain, find_target
from ..psl._grounding import Grounding, by_predicate
from ..psl._output import (
    State,
    atom_lines,
    evaluation_lines,
    explanation_lines,
    ground_rule_lines,
    predicate_files,
    summary_lines,
)
from ..psl._project import Project
from ..psl._summary import RuleTotals, summarise
from ._flags import GROUND_RULES, RESULTS
from ._startup import timing_compilation, wait_for_jax

if TYPE_CHECKING:
    from ..hinge._solution import Solution


class Destinations(NamedTuple):
    """Where results go. For the lists of ground rules, "" is standard output and None is nowhere."""

    wants_atoms: bool
    folder: Path | None
    ground_rules: str | None
    satisfaction: str | None

    @classmethod
    def of(cls, project: Project, flags: argparse.Namespace) -> Self:
        options = project.options()
        wants_atoms = options.flag(RESULTS, True) or flags.output is not None
        folder = options.text(f"{RESULTS}.dir")
        folder = folder if flags.output is None else flags.output
        if folder and Path(folder).exists() and not Path(folder).is_dir():
            raise InputError(f"the output folder {folder} is a file")
        ground_rules = (options.text(f"{GROUND_RULES}.path") or "") if options.flag(GROUND_RULES) else None
        if ground_rules and ground_rules == flags.satisfaction:
            raise InputError(f"--groundrules and --satisfaction both name {ground_rules}")
        return cls(wants_atoms, Path(folder) if folder else None, ground_rules, flags.satisfaction)


class Results(NamedTuple):
    files: dict[Path, str]
    printed: Iterable[str]
    report: dict[str, Any]
    summary: str


def ground(project: Project, flags: argparse.Namespace) -> Grounding:
    grounding = project.ground("infer", evaluators=flags.eval or ())
    if not any(len(targets.given) for targets in grounding.targets):
        warn("there is nothing to infer: no predicate has targets in the `infer` or `all` split")
    for atom in flags.explain:  # fail before the solve, not after it
        find_target(grounding.names, atom)
    _ = grounding.presolved  # needs no JAX, so it overlaps with the import
    return grounding


def warm_up(grounding: Grounding) -> None:
    """Compile the solver for a grounding."""
    wait_for_jax()
    from .. import ADMM, map_state

    map_state(grounding.mrf, ADMM(max_steps=1), throw=False)


def infer(grounding: Grounding, flags: argparse.Namespace, destinations: Destinations) -> Results:
    solution = _solve(grounding, flags)
    state, solved = np.asarray(solution.value), time.perf_counter()
    with Progress("writing"):
        files, printed = _texts(grounding, state, destinations)
        scores = grounding.scores(state)
        reasons, reason_lines = _reasons(grounding, state, flags)
    grounding.seconds["write"] = time.perf_counter() - solved
    report = {
        "targets": len(state),
        "ground_rules": grounding.ground_rules,
        **{name: getattr(solution, name).item() for name in ("energy", "gap", "violation", "steps")},
        "metrics": by_predicate(scores),
        **reasons,
    }
    return Results(
        files,
        chain(*printed, evaluation_lines(scores, state), *reason_lines),
        report,
        summary(grounding, solution),
    )


def summary(grounding: Grounding, solution: "Solution") -> str:
    return (
        f"{len(solution.value):,} targets, {grounding.ground_rules:,} ground rules: "
        f"energy {solution.energy:.7g} in {int(solution.steps):,} steps, "
        f"with gap {solution.gap:.0e} and violation {solution.violation:.0e}"
    )


def _solve(grounding: Grounding, flags: argparse.Namespace) -> "Solution":
    started = time.perf_counter()
    wait_for_jax()
    from .. import ADMM, map_state

    solver, mrf = ADMM(tolerance=flags.tolerance, max_steps=flags.max_steps), grounding.mrf
    ready = time.perf_counter()
    with timing_compilation() as compiling:
        solution = map_state(mrf, solver)
    solving = time.perf_counter() - ready - compiling()
    grounding.seconds.update(start=ready - started, compile=compiling(), solve=solving)
    return solution


def _reasons(
    grounding: Grounding, state: State, flags: argparse.Namespace
) -> tuple[dict[str, Any], list[Iterable[str]]]:
    """What --summary and --explain add to the report, and what they print."""
    names, report, printed = grounding.names, {}, []
    columns = names.with_input_values(state.astype(float))
    if flags.summary:
        totals = summarise(names, columns, SATISFIED)
        report["summary"] = list(map(_as_json, totals))
        printed.append(summary_lines(totals))
    for position in (find_target(names, atom) for atom in flags.explain):
        reasons = explain(names, columns, position, SATISFIED)
        report.setdefault("explanations", {})[names.atom(position)] = list(map(_as_json, reasons))
        printed.append(explanation_lines(names.atom(position), state[position], reasons))
    return report, printed


def _as_json(record: Reason | RuleTotals) -> dict[str, Any]:
    """JSON has no NaN for the weight of a hard rule, and no infinity."""
    return {
        name: None if isinstance(x, float) and not math.isfinite(x) else x
        for name, x in record._asdict().items()
    }


def _texts(
    grounding: Grounding, state: State, to: Destinations
) -> tuple[dict[Path, str], list[Iterable[str]]]:
    """What goes to files, and what goes to standard output."""
    files = predicate_files(grounding, state, to.folder) if to.folder and to.wants_atoms else {}
    printed: list[Iterable[str]] = [atom_lines(grounding, state)] if to.wants_atoms and not to.folder else []
    for path, with_distances in (to.ground_rules, False), (to.satisfaction, True):
        if path is not None:
            lines = ground_rule_lines(grounding, state if with_distances else None)
            if path:
                files[Path(path)] = "".join(lines)
            else:
                printed.insert(0, lines)
    return files, printed
