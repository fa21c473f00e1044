"""`pgmjax psl`: from PSL's files to PSL's output."""

import argparse
import json
import re
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .._errors import InputError, warn
from .._files import read_text, write_texts
from .._progress import Progress
from ..psl._grounding import Grounding
from ..psl._output import atom_lines, evaluation_lines, ground_rule_lines, predicate_files
from ..psl._project import Project
from ._flags import UNUSED_FLAGS
from ._startup import timing_compilation, wait_for_jax

if TYPE_CHECKING:
    from ..hinge._solution import Solution

_RESULTS, _GROUND_RULES = "runtime.inference.output.results", "runtime.inference.output.groundrules"


def run(flags: argparse.Namespace) -> None:
    started = time.perf_counter()
    project = _load(flags)
    phases, options = project.phases(), project.options()
    if "learn" in phases:
        raise InputError(
            "PSL would learn weights here, which pgmjax cannot do yet. "
            "To infer with the weights as written, pass -D runtime.learn=false"
        )
    if "infer" not in phases:
        raise InputError("nothing to do: runtime.inference is false")
    wants_atoms = options.flag(_RESULTS, True) or flags.output is not None
    folder = options.text(f"{_RESULTS}.dir")
    ground_rules = (options.text(f"{_GROUND_RULES}.path") or "") if options.flag(_GROUND_RULES) else None
    folder = folder if flags.output is None else flags.output
    if folder and Path(folder).exists() and not Path(folder).is_dir():
        raise InputError(f"the output folder {folder} is a file")

    grounding = project.ground("infer", evaluators=flags.eval or ())
    unused = [
        flag for flag in UNUSED_FLAGS if getattr(flags, flag[2:]) is not None
    ] + project.unused_options()
    if unused:
        print(f"pgmjax: unused, as they cannot change the answer: {', '.join(unused)}", file=sys.stderr)
    if not any(len(targets.given) for targets in grounding.targets):
        warn("there is nothing to infer: no predicate has targets in the `infer` or `all` split")
    solution = _solve(grounding, flags)
    state, solved = np.asarray(solution.value), time.perf_counter()

    with Progress("writing"):
        files = predicate_files(grounding, state, Path(folder)) if folder and wants_atoms else {}
        printed: list[Iterable[str]] = [atom_lines(grounding, state)] if wants_atoms and not folder else []
        for path, with_distances in (ground_rules, False), (flags.satisfaction, True):
            if path is not None:
                distances = np.asarray(grounding.mrf.distances(state)) if with_distances else None
                lines = ground_rule_lines(grounding, distances)
                if path:
                    files[Path(path)] = "".join(lines)
                else:
                    printed.insert(0, lines)
        if flags.report:
            report = _report(grounding, solution, unused)
            now = time.perf_counter()
            report["seconds"] = grounding.seconds | {"write": now - solved, "total": now - started}
            files[flags.report] = json.dumps(report, indent=2) + "\n"
        write_texts(files)
    for lines in (*printed, evaluation_lines(grounding, state)):
        sys.stdout.writelines(lines)
    print(f"pgmjax: {summary(grounding, solution)}", file=sys.stderr)


def summary(grounding: Grounding, solution: "Solution") -> str:
    return (
        f"{len(solution.value):,} targets, {grounding.ground_rules:,} ground rules: "
        f"energy {solution.energy:.7g} in {int(solution.steps):,} steps, "
        f"with gap {solution.gap:.0e} and violation {solution.violation:.0e}"
    )


def _load(flags: argparse.Namespace) -> Project:
    options = _options(flags)
    if flags.config and not (flags.model or flags.data):
        return Project.load(flags.config, options=options)
    if flags.model and flags.data and not flags.config:
        return Project.load_legacy(flags.model, flags.data, options=options)
    raise InputError("expected either --config FILE, or --model FILE with --data FILE")


def _options(flags: argparse.Namespace) -> dict[str, object]:
    """The PSL options that the flags stand for."""
    lines = [line.strip() for line in read_text(flags.properties).splitlines()] if flags.properties else []
    options: dict[str, object] = {}
    for setting in [line for line in lines if line and line[0] not in "#!"] + flags.options:
        name, *value = re.split("[=:]", setting, maxsplit=1)
        if not value:
            raise InputError(f"expected an option as NAME=VALUE; found {setting!r}")
        options[name.strip()] = value[0].strip()
    if flags.int_ids:
        options["runtime.db.intids"] = True
    for given, switch, detail in (
        (flags.infer, "runtime.inference", "method"),
        (flags.learn, "runtime.learn", "method"),
        (flags.groundrules, _GROUND_RULES, "path"),
    ):
        if given is not None:
            options |= {switch: True, f"{switch}.{detail}": given} if given else {switch: True}
    return options


def _solve(grounding: Grounding, flags: argparse.Namespace) -> "Solution":
    _ = grounding.presolved  # needs no JAX, so it overlaps with the import
    started = time.perf_counter()
    wait_for_jax()
    from ..hinge._admm import ADMM
    from ..hinge._map_state import map_state

    solver, mrf = ADMM(tolerance=flags.tolerance, max_steps=flags.max_steps), grounding.mrf
    ready = time.perf_counter()
    with timing_compilation() as compiling:
        solution = map_state(mrf, solver)
    solving = time.perf_counter() - ready - compiling()
    grounding.seconds.update(start=ready - started, compile=compiling(), solve=solving)
    return solution


def _report(grounding: Grounding, solution: "Solution", unused: list[str]) -> dict[str, object]:
    return {
        "status": "converged",
        "targets": len(solution.value),
        "ground_rules": grounding.ground_rules,
        **{name: getattr(solution, name).item() for name in ("energy", "gap", "violation", "steps")},
        "metrics": grounding.evaluate(solution.value),
        "unused_options": unused,
    }
