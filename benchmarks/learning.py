"""Learning and inference from files to files, beside PSL's default learner.

    python -m benchmarks.learning [DATASET ...] [--seeds N ...] [--linear]

The default is all five data sets, at seeds 0 to 2 where a seed applies, which takes about 20 minutes. Needs
Linux, Java, the `benchmark` extra and PGMJAX_DATA. Exits with 1 if a target is missed.
"""

import argparse
import json
import re
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from . import datasets
from .measuring import duration, median, print_table, python, report_targets, run


class Goal(NamedTuple):
    metric: str
    psl_label: str
    on_seed_0: float | None
    speedup: float
    has_seed: bool = True

    def ratio(self, ours: float, other: float) -> float:
        """Above 1 if ours is better."""
        return other / ours if self.metric == "mse" else ours / other


GOALS = {
    "epinions": Goal("auroc", "AUROC", 0.81, 1.5),
    "citeseer": Goal("accuracy", "Accuracy", 0.675, 3),
    "cora": Goal("accuracy", "Accuracy", None, 3),
    "jester": Goal("mse", "MSE", 0.0473, 20, has_seed=False),
    "drugs": Goal("auroc", "AUROC", 0.945, 50, has_seed=False),
}
PSL_LIMIT_SECONDS = 620
REPEATS = 3


@dataclass
class Outcome:
    name: str
    seed: int
    start: float
    psl: float | None  # None if it was stopped
    ours: float
    steps: int
    psl_seconds: float
    first_seconds: float
    second_seconds: float


def compare(name: str, seed: int, linear: bool, folder: Path) -> Outcome:
    goal, config, path = GOALS[name], datasets.write(name, folder, seed, linear), folder / "report.json"
    command = python("pgmjax", "psl", "-c", config, "-o", folder / "ours", "--report", path)

    def score() -> float:
        [metrics] = json.loads(path.read_text())["metrics"].values()
        return metrics[goal.metric]

    run([*command, "-D", "runtime.learn=false"], XDG_CACHE_HOME=str(folder / "spare"))
    start, repeats = score(), 1 if goal.has_seed else REPEATS  # the seeds are repeats already
    pairs = [
        [run(command, XDG_CACHE_HOME=str(folder / f"cache{i}")) for _ in range(2)] for i in range(repeats)
    ]
    first, second = (median(list(runs)).seconds for runs in zip(*pairs, strict=True))
    psl = run(
        ["timeout", str(PSL_LIMIT_SECONDS), *python("benchmarks.run_psl", config, folder / "psl", "INFO")]
    )
    found = re.search(rf"Evaluation results.* {goal.psl_label}: ([\d.]+)", psl.output)
    steps = len(json.loads(path.read_text())["learning"]["losses"])
    return Outcome(name, seed, start, found and float(found[1]), score(), steps, psl.seconds, first, second)


def row(outcome: Outcome) -> list[object]:
    bound = "> " * (outcome.psl is None)
    scores = [f"{x:.4f}" if x else "" for x in (outcome.start, outcome.psl, outcome.ours)]
    times = [
        cell
        for seconds in (outcome.first_seconds, outcome.second_seconds)
        for cell in (duration(seconds), f"{bound}{outcome.psl_seconds / seconds:.1f}")
    ]
    return [outcome.name, outcome.seed, *scores, outcome.steps, bound + duration(outcome.psl_seconds), *times]


def targets(name: str, outcomes: list[Outcome], linear: bool) -> list[tuple[str, float, float]]:
    goal, ours = GOALS[name], statistics.mean(outcome.ours for outcome in outcomes)
    rows = [
        (
            f"{name}: score over the starting weights'",
            1,
            goal.ratio(ours, statistics.mean(o.start for o in outcomes)),
        )
    ]
    if all(outcome.psl for outcome in outcomes):
        rows.append(
            (f"{name}: score over PSL's", 1, goal.ratio(ours, statistics.mean(o.psl for o in outcomes)))
        )
    if goal.on_seed_0 and outcomes[0].seed == 0 and not linear:
        rows.append(
            (
                f"{name}: score on seed 0 over {goal.on_seed_0}",
                1,
                goal.ratio(outcomes[0].ours, goal.on_seed_0),
            )
        )
    speedup = statistics.geometric_mean(outcome.psl_seconds / outcome.first_seconds for outcome in outcomes)
    return [*rows, (f"{name}: PSL's time over a first run's", goal.speedup, speedup)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("datasets", nargs="*", default=list(GOALS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--linear", action="store_true", help="linear hinges instead of squared")
    flags, outcomes = parser.parse_args(), {}
    for name in flags.datasets:
        for seed in flags.seeds if GOALS[name].has_seed else [0]:
            with tempfile.TemporaryDirectory() as folder:
                outcomes.setdefault(name, []).append(
                    outcome := compare(name, seed, flags.linear, Path(folder))
                )
            print(*row(outcome), file=sys.stderr)
    print_table(
        "Data set | Seed | Start | PSL | pgmjax | Steps | PSL's run | First run | Ratio | Second run | Ratio",
        [row(outcome) for group in outcomes.values() for outcome in group],
    )
    return report_targets([x for name, group in outcomes.items() for x in targets(name, group, flags.linear)])


if __name__ == "__main__":
    sys.exit(main())
