"""The flags of `pgmjax psl`, and the project that they describe."""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING

from .._errors import InputError
from .._files import read_text

if TYPE_CHECKING:
    from ..psl._project import Project

RESULTS, GROUND_RULES = "runtime.inference.output.results", "runtime.inference.output.groundrules"
UNUSED_FLAGS = ("--h2path", "--postgres", "--log", "--log4j", "--skipAtomCommit")
"""They concern only the JVM or its databases."""


def add_psl_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the program").add_argument
    add("-c", "--config", type=Path, metavar="FILE", help="a PSL 2.4 config, in JSON or YAML")
    add("-m", "--model", type=Path, metavar="FILE", help="a .psl file of rules, with --data")
    add("-d", "--data", type=Path, metavar="FILE", help="a PSL 2.3 .data file")
    add("-D", dest="options", action="append", default=[], metavar="NAME=VALUE", help="set a PSL option")
    add("-p", "--properties", type=Path, metavar="FILE", help="PSL options, as NAME=VALUE lines")
    add("-int", "--int-ids", action="store_true", help="arguments without a declared type are integers")

    add = parser.add_argument_group("the run").add_argument
    add("-i", "--infer", nargs="?", const="", metavar="METHOD", help="find the MAP state")
    add(
        "-l",
        "--learn",
        nargs="?",
        const="",
        metavar="METHOD",
        help="learn weights, by a loss or a PSL learner's name",
    )
    add(
        "-e",
        "--eval",
        nargs="*",
        action="extend",
        metavar="EVALUATOR",
        help="score the targets that have truth",
    )
    add(
        "--tolerance", type=float, default=1e-4, help="the largest relative gap and violation (default: 1e-4)"
    )
    add("--max-steps", type=int, metavar="N", help="when to give up")

    add = parser.add_argument_group("results").add_argument
    add("-o", "--output", metavar="DIR", help="write PREDICATE.txt files here, instead of printing the atoms")
    add(
        "--report",
        type=Path,
        metavar="FILE",
        help="write the energy, certificate, timings and metrics as JSON",
    )
    add("--groundrules", nargs="?", const="", metavar="FILE", help="list the ground rules")
    add(
        "--satisfaction",
        nargs="?",
        const="",
        metavar="FILE",
        help="list them with how well each is satisfied",
    )

    add("--summary", action="store_true", help="print each rule's count, energy and share unsatisfied")
    add(
        "--explain",
        action="append",
        default=[],
        metavar="ATOM",
        help="print the ground rules that hold this target where it is, such as 'Topic(17, 3)'",
    )

    add = parser.add_argument_group("accepted for PSL's sake, and unused").add_argument
    add("--h2path", metavar="PATH")
    add("--postgres", nargs="?", const="", metavar="DB")
    add("--log", metavar="LEVEL")
    add("-4j", "--log4j", metavar="FILE")
    add("--skipAtomCommit", action="store_const", const="")


def load_project(flags: argparse.Namespace) -> "Project":
    from ..psl._project import Project  # `--help` needs no DuckDB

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
        (flags.groundrules, GROUND_RULES, "path"),
    ):
        if given is not None:
            options |= {switch: True, f"{switch}.{detail}": given} if given else {switch: True}
    return options
