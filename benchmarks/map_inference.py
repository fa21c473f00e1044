"""MAP inference in pgmjax, PSL, OSQP and Clarabel, side by side and one process at a time.

    python -m benchmarks.map_inference [PROGRAM ...] [--seed N] [--memory]

A program is a data set (`cora`) or a family with a size (`voters:50000`), with `-linear` after the name for
linear hinges. The default is all thirteen, which takes about half an hour. Needs Linux, Java and the
`benchmark` extra; the public data sets need PGMJAX_DATA. Exits with 1 if a target is missed.
"""

import argparse
import json
import os
import re
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from . import datasets, workloads
from .measuring import Process, duration, median, print_table, python, report_targets, run, time_peer

PROGRAMS = [
    *("epinions", "citeseer", "cora", "cora-linear", "drugs", "drugs-linear", "jester"),
    *("voters:50000", "voters-linear:50000", "topics:20000", "topics-linear:20000"),
    *("duplicates:1500", "duplicates-linear:1500"),
]
MEMORY_PROGRAM = "voters:295000"  # five million ground rules
LARGE = 500_000
REPEATS = 3


@dataclass
class Comparison:
    name: str
    report: dict
    warm: dict
    psl: Process
    psl_solve: float
    first: Process
    second: Process
    general: dict[str, float | None]  # None if out of time or memory
    general_limit: float

    @property
    def general_ratio(self) -> float:
        return min(seconds or self.general_limit for seconds in self.general.values()) / self.warm["solve"]


def write_program(name: str, folder: Path, seed: int) -> Path:
    family, _, size = name.partition(":")
    family, linear = family.removesuffix("-linear"), family.endswith("-linear")
    if size:
        return workloads.write(family, int(size), folder, linear, seed)
    return datasets.write(family, folder, seed, linear, infer_only=True)


def run_commands(config: Path, folder: Path, repeats: int) -> tuple[list[Process], Process, Process]:
    """PSL's runs, and pgmjax with an empty compilation cache and with a full one."""
    command = python("pgmjax", "psl", "-c", config, "-o", folder / "ours", "--report", folder / "report.json")
    psl, first, second = [], [], []
    for repeat in range(repeats):
        if not psl or psl[0].seconds < 15:
            psl.append(run(python("benchmarks.run_psl", config, folder / "psl")))
        for runs in first, second:
            runs.append(run(command, XDG_CACHE_HOME=str(folder / f"cache{repeat}")))
    return psl, median(first), median(second)


def logged(pattern: str, psl: Process) -> float:
    return float(re.search(pattern, psl.output)[1])


def compare(name: str, folder: Path, seed: int) -> Comparison:
    config = write_program(name, folder, seed)
    psl_runs, first, second = run_commands(config, folder, REPEATS)
    report = json.loads((folder / "report.json").read_text())
    warm = json.loads(run(python("benchmarks.run_warm", config, folder / "psl")).output.splitlines()[-1])

    # The same problem: as many ground rules, and our energy at PSL's answer is the one that PSL logs.
    psl = psl_runs[-1]
    # PSL also drops the few whose observations are within 1e-4 of making them trivial.
    assert abs(logged(r"Generated (\d+) terms", psl) / report["ground_rules"] - 1) < 1e-3
    psl_energy = logged(r"Final Objective: ([\d.E-]+)", psl) * largest_weight(config)
    assert abs(warm["energy_of_psl_state"] / psl_energy - 1) < 2e-3, (warm, psl_energy)
    assert abs(report["energy"] / psl_energy - 1) < 5e-3, (report, psl_energy)

    psl_solve = statistics.median(logged(r"Total Optimization Time: (\d+)", run) for run in psl_runs) / 1000
    limit = max(12 * warm["solve"], 3.0)
    general = {
        solver: time_peer(
            python("benchmarks.general_solvers", solver, config, report["energy"], limit), limit
        )
        for solver in ("OSQP", "Clarabel")
    }
    return Comparison(name, report, warm, median(psl_runs), psl_solve, first, second, general, limit)


def largest_weight(config: Path) -> float:
    """PSL logs its objective with the weights divided by this."""
    return max(
        float(rule.partition(":")[0]) for rule in json.loads(config.read_text())["rules"] if ":" in rule
    )


def print_tables(results: list[Comparison]) -> None:
    print_table(
        "Program | Ground rules | Presolve | Solve | Steps | PSL | Ratio | OSQP | Clarabel | Ratio",
        [
            [
                *(
                    r.name,
                    f"{r.report['ground_rules']:,}",
                    duration(r.warm["presolve"]),
                    duration(r.warm["solve"]),
                ),
                *(r.report["steps"], duration(r.psl_solve), f"{r.psl_solve / r.warm['solve']:.0f}"),
                *(
                    duration(seconds) if seconds else f"> {duration(r.general_limit)}"
                    for seconds in r.general.values()
                ),
                f"{'' if any(r.general.values()) else '> '}{r.general_ratio:.0f}",
            ]
            for r in results
        ],
    )
    print_table(
        "Program | PSL | First run | Ratio | Second run | Ratio | Gap | Worst atom | PSL's worst atom",
        [
            [
                *(r.name, duration(r.psl.seconds)),
                *(
                    x
                    for own in (r.first, r.second)
                    for x in (duration(own.seconds), f"{r.psl.seconds / own.seconds:.1f}")
                ),
                f"{r.report['gap']:.0e}",
                *(f"{r.warm[key]:.0e}" if key in r.warm else "" for key in ("error", "psl_error")),
            ]
            for r in results
        ],
    )


def targets(results: list[Comparison]) -> list[tuple[str, float, float]]:
    """Each target's description, the least ratio allowed and the one measured."""
    large = [r for r in results if r.report["ground_rules"] > LARGE]
    small = [r for r in results if r.report["ground_rules"] <= LARGE]
    solve, first = (
        [r.psl_solve / r.warm["solve"] for r in results],
        [r.psl.seconds / r.first.seconds for r in large],
    )
    rows = [
        ("Solve against PSL, geometric mean", 50, statistics.geometric_mean, solve),
        ("Solve against PSL, worst", 10, min, solve),
        ("Solve against the best general solver, worst", 10, min, [r.general_ratio for r in results]),
        ("First run on large programs, geometric mean", 12, statistics.geometric_mean, first),
        ("First run on large programs, worst", 3, min, first),
        ("First run on small programs, worst", 1, min, [r.psl.seconds / r.first.seconds for r in small]),
        ("Second run on small programs, worst", 1.5, min, [r.psl.seconds / r.second.seconds for r in small]),
        (
            "1e-3 over the worst atom's error",
            1,
            min,
            [1e-3 / r.warm["error"] for r in results if "error" in r.warm],
        ),
    ]
    return [(title, least, summarise(ratios)) for title, least, summarise, ratios in rows if ratios]


def memory_target(folder: Path, seed: int) -> tuple[str, float, float]:
    [psl], ours, _ = run_commands(write_program(MEMORY_PROGRAM, folder, seed), folder, 1)
    rows = [[name, f"{p.peak_bytes / 1e9:.2f} GB"] for name, p in (("PSL", psl), ("pgmjax", ours))]
    print_table(f"{MEMORY_PROGRAM} | Peak memory", rows)
    return "PSL's peak memory over ours", 2, psl.peak_bytes / ours.peak_bytes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("programs", nargs="*")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--memory", action="store_true", help="compare peak memory at five million ground rules"
    )
    flags = parser.parse_args()
    results = []
    for name in flags.programs or ([] if flags.memory else PROGRAMS):
        if ":" not in name and "PGMJAX_DATA" not in os.environ:
            print(f"skipping {name}: PGMJAX_DATA does not name the public data", file=sys.stderr)
            continue
        with tempfile.TemporaryDirectory() as folder:
            results.append(r := compare(name, Path(folder), flags.seed))
        print(f"{name}: solve {r.warm['solve']:.3g} s, PSL {r.psl_solve:.3g} s", file=sys.stderr)
    if results:
        print_tables(results)
    rows = targets(results)
    if flags.memory:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(memory_target(Path(folder), flags.seed))
    return report_targets(rows)


if __name__ == "__main__":
    sys.exit(main())
