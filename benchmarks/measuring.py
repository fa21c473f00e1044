"""Timing processes and calls, and printing the figures."""

import json
import os
import select
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass

TIMED_OUT = 124
"""The exit status of `timeout`."""


@dataclass
class Process:
    seconds: float
    peak_bytes: int
    output: str


def python(*arguments: object) -> list[str]:
    return [sys.executable, "-m", *map(str, arguments)]


def run(command: list[str], **environment: str) -> Process:
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = subprocess.Popen(
            command, stdout=log, stderr=log, env=os.environ | {"PGMJAX_PROGRESS": "0"} | environment
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        log.seek(0)
        if status and os.waitstatus_to_exitcode(status) != TIMED_OUT:
            raise RuntimeError(f"{command} failed:\n{log.read()[-2000:]}")
        return Process(seconds, usage.ru_maxrss * 1024, log.read())


def median(processes: list[Process]) -> Process:
    return sorted(processes, key=lambda process: process.seconds)[len(processes) // 2]


def time_peer(command: list[str], limit: float) -> float | None:
    """The seconds that a peer prints, or None if an attempt, which it announces, outlasts `limit`."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0) as process:
        line = process.stdout.readline()
        while line == b"started\n":
            if not select.select([process.stdout], [], [], limit + 1)[0]:
                process.kill()
                return None
            line = process.stdout.readline()
    if process.returncode > 0:  # a signal means that it ran out of memory, and so gave no answer
        raise RuntimeError(f"{command} failed")
    return json.loads(line) if line else None


def time_in_turn(*calls: Callable[[], object], rounds: int = 15, pause: float = 0) -> list[float]:
    """The median seconds of each call after its first. Taking turns exposes all to the same noise.

    A `pause` lets the threads of the last call fall asleep: BLAS spins on a core for a tenth of a second.
    """
    times = [[] for _ in calls]
    for _ in range(rounds + 1):
        for call, seconds in zip(calls, times, strict=True):
            time.sleep(pause)
            started = time.perf_counter()
            call()
            seconds.append(time.perf_counter() - started)
    return [statistics.median(seconds[1:]) for seconds in times]


def first_and_warm(call: Callable[[], object], rounds: int = 3) -> tuple[float, float]:
    """The seconds of the first call, and the median of later ones, each until its arrays are ready."""
    import jax

    times = []
    for _ in range(rounds + 1):
        started = time.perf_counter()
        jax.block_until_ready(call())
        times.append(time.perf_counter() - started)
    return times[0], statistics.median(times[1:])


def print_table(header: str, rows: list[list[object]]) -> None:
    columns = header.split(" | ")
    for cells in columns, ["---"] + ["--:"] * (len(columns) - 1), *rows:
        print(f"| {' | '.join(map(str, cells))} |")
    print()


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def report_targets(rows: list[tuple[str, float, float]]) -> int:
    """Each row has a description, the least ratio allowed and the one measured. Returns the exit status."""
    print_table(
        "Ratio | Target | Measured",
        [[title, least, f"{x:.3g}{' (missed)' * (x < least)}"] for title, least, x in rows],
    )
    return any(measured < least for _, least, measured in rows)
