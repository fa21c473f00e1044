"""The flags of `pgmjax psl`."""

import argparse
from pathlib import Path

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
    add("-l", "--learn", nargs="?", const="", metavar="METHOD", help="learn weights (not supported yet)")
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

    add = parser.add_argument_group("accepted for PSL's sake, and unused").add_argument
    add("--h2path", metavar="PATH")
    add("--postgres", nargs="?", const="", metavar="DB")
    add("--log", metavar="LEVEL")
    add("-4j", "--log4j", metavar="FILE")
    add("--skipAtomCommit", action="store_const", const="")
