"""The `pgmjax` command."""

import argparse
import gc
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from .. import __version__
from .._errors import InputError, ProgramWarning, SolveError
from ._flags import add_psl_flags
from ._startup import import_jax_meanwhile


def console() -> NoReturn:
    """`main`, for a process of its own that has no use for tidiness."""
    gc.disable()  # imports and tracing make many objects and little garbage
    sys.setswitchinterval(2e-4)  # grounding needs the interpreter often and briefly while JAX is importing
    sys.stdout.reconfigure(encoding="utf-8")  # pyright: ignore[reportAttributeAccessIssue]
    status = main()
    sys.stderr.flush()
    os._exit(status)  # tearing JAX down takes longer than most solves


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    flags = _parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", ProgramWarning)
            warnings.showwarning = lambda message, *_: _say(f"warning: {message}")
            _run(flags)
    except InputError as error:
        return _say(f"error: {error}", 1)
    except SolveError as error:
        return _say(f"error: {str(error).replace('max_steps', '--max-steps')}", 3)
    except BrokenPipeError:  # the reader has what it wants, as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        return _say(f"error: cannot write {error.filename or 'the results'}: {error.strerror}", 1)
    except KeyboardInterrupt:
        return _say("interrupted", 130)
    return 0


def _run(flags: argparse.Namespace) -> None:
    if flags.command == "demo":
        from ._demo import run
    elif flags.command == "query":
        from ._query import run
    else:
        from ._psl import run
    with import_jax_meanwhile():
        run(flags)
    sys.stdout.flush()


def _say(message: str, status: int = 0) -> int:
    print(f"pgmjax: {message}", file=sys.stderr)
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "pgmjax", description="Fast, certified inference for PSL programs and Gaussian networks."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="match two small book catalogues")
    psl = commands.add_parser(
        "psl", help="run a PSL program, with the flags of PSL 2.3 or 2.4", allow_abbrev=False
    )
    add_psl_flags(psl)
    query = commands.add_parser("query", help="fill a table's empty cells from a Gaussian or hybrid network")
    query.add_argument("network", type=Path, help="a network in pgmpy's JSON")
    query.add_argument("rows", type=Path, help="a CSV file whose header names nodes")
    query.add_argument(
        "-o", "--output", type=Path, help="where to write the result; standard output by default"
    )
    query.add_argument("--keep", action="append", default=[], metavar="COLUMN", help="copy this other column")
    for command in parser, psl:
        command.add_argument("-v", "--version", action="version", version=f"pgmjax {__version__}")
    return parser
