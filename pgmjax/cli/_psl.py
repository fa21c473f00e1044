"""`pgmjax psl`: from PSL's files to PSL's output."""

import argparse
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from .._errors import InputError
from .._files import write_texts
from ..psl._grounding import Grounding
from ..psl._learners import learner_options
from ..psl._project import Project
from ..psl._rules import weights_of
from ._flags import UNUSED_FLAGS, load_project
from ._infer import Destinations, ground, infer, warm_up
from ._learn import Learning

Report = dict[str, Any]


def run(flags: argparse.Namespace) -> None:
    started = time.perf_counter()
    project = load_project(flags)
    if not (phases := project.phases()):
        raise InputError("nothing to do: runtime.inference is false")
    destinations, grounding = Destinations.of(project, flags), None
    report: Report = {"status": "converged"}
    if "learn" not in phases:
        grounding = ground(project, flags)
    elif "infer" not in phases:
        report["learning"] = Learning(project, flags, destinations.folder).run()
    else:
        learning = Learning(project, flags, destinations.folder)
        report["learning"], grounding = _learn_for_inference(learning, project, flags)

    report["unused_options"] = _list_unused(project, flags, "learn" in phases)
    results = infer(grounding, flags, destinations) if grounding else None
    files = results.files if results else {}
    if flags.report:
        report |= results.report if results else {}
        seconds = grounding.seconds if grounding else {}
        report["seconds"] = seconds | {"total": time.perf_counter() - started}
        files[Path(flags.report)] = json.dumps(report, indent=2) + "\n"
    write_texts(files)
    if results:
        sys.stdout.writelines(results.printed)
        print(f"pgmjax: {results.summary}", file=sys.stderr)


def _learn_for_inference(
    learning: Learning, project: Project, flags: argparse.Namespace
) -> tuple[Report, Grounding]:
    """Inference is ground first, so that its mistakes show at once and its solver compiles meanwhile."""
    grounding = ground(project.with_weights(learning.program.weights), flags)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(warm_up, grounding)
        report = learning.run(grounding.ground_rules)
    rules = project.options().rules_to_solve(project.with_weights(report["weights"]).program.rules)
    return report, grounding.with_weights(weights_of(rules))


def _list_unused(project: Project, flags: argparse.Namespace, has_learned: bool) -> list[str]:
    """Says which flags and options went unused, apart from the learner's, which learning has listed."""
    unused = [flag for flag in UNUSED_FLAGS if getattr(flags, flag[2:]) is not None]
    unused += project.unused_options()
    listed = learner_options(unused) if has_learned else []
    if harmless := [name for name in unused if name not in listed]:
        print(f"pgmjax: unused, as they cannot change the answer: {', '.join(harmless)}", file=sys.stderr)
    return unused
