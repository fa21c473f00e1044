"""Crossed random effects by maximum likelihood, beside lme4, whose `Rscript` must be on the path.

Both start from a frame of names and values. A first call has a process of its own. Imports are not counted.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from .measuring import duration, print_table, python, report_targets, run, time_in_turn

TARGETS = {"1000x500": (100, 5), "InstEval": (1, None)}
"""After compiling, and with that counted."""


def table(name: str, seed: int) -> pd.DataFrame:
    """`InstEval`, a full table such as `1000x500`, or a share of its cells, as in `1000x500:0.1`."""
    if name == "InstEval":
        frame = pd.read_csv(Path(os.environ["PGMJAX_DATA"]) / "mixed" / "InstEval.csv")
        return frame[["s", "d", "y"]].set_axis(["X", "Y", "value"], axis=1)
    shape, _, share = name.partition(":")
    (rows, columns), random = map(int, shape.split("x")), np.random.default_rng(seed)
    x, y = np.nonzero(random.random((rows, columns)) < float(share or 1))
    values = (
        10
        + 2 * random.normal(size=rows)[x]
        + random.normal(size=columns)[y] / 2
        + 3 * random.normal(size=len(x))
    )
    return pd.DataFrame({"X": x, "Y": y, "value": values})


def ours(frame: pd.DataFrame) -> dict:
    from pgmjax import LiftedNetwork, Linear, fit

    def fitted() -> list[float]:
        nodes = {
            "A(X)": Linear(variance=1.0),
            "B(Y)": Linear(variance=1.0),
            "L(X, Y)": Linear(0.0, {"A(X)": 1.0, "B(Y)": 1.0}, variance=1.0),
        }
        net = LiftedNetwork(nodes, {"X": frame.X.unique(), "Y": frame.Y.unique()})
        result = fit(net, {"L(X, Y)": frame}, learn={"intercepts": ["L(X, Y)"], "variances": True})
        return [-result.losses[-1], *result.model.precise_parameters[2]]

    started = time.perf_counter()
    answer = fitted()
    return {
        "first": time.perf_counter() - started,
        "warm": time_in_turn(fitted, rounds=5)[0],
        "answer": answer,
    }


def lme4(frame: pd.DataFrame) -> list[float]:
    """The median of three runs."""
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder) / "table.csv", index=False)
        command = ["Rscript", str(Path(__file__).with_name("lme4.R")), str(path)]
        return sorted(list(map(float, run(command).output.split()[-5:])) for _ in range(3))[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TARGETS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--ours", action="store_true", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.ours:
        print(json.dumps(ours(table(flags.tables[0], flags.seed))))
        return 0
    rows, targets = [], []
    for name in flags.tables:
        own = json.loads(run(python("benchmarks.lifted_fit", name, "--seed", flags.seed, "--ours")).output)
        seconds, likelihood, *variances = lme4(frame := table(name, flags.seed))
        np.testing.assert_allclose(own["answer"][1:], variances, rtol=1e-2, atol=1e-4 * variances[-1])
        assert own["answer"][0] >= likelihood - 1e-6, "lme4 found a greater likelihood"
        times = [f"{duration(own[key])}, {seconds / own[key]:.3g}x" for key in ("warm", "first")]
        rows.append([name, f"{len(frame):,}", duration(seconds), *times])
        for key, least in zip(("warm", "first"), TARGETS.get(name, (None, None)), strict=True):
            targets += [(f"{name}, {key}", least, seconds / own[key])] * bool(least)
    print_table("Table | Cells | lme4 | Warm | First call", rows)
    return report_targets(targets)


if __name__ == "__main__":
    sys.exit(main())
