"""Every mean and variance of a large Gaussian network, a tenth of it observed, beside GTSAM, in float64.

Each measurement has a process of its own, so that a first call is one. Imports are not counted.
"""

import argparse
import json
import sys
import time

import numpy as np

from .measuring import duration, print_table, python, report_targets, run, time_in_turn
from .networks import arrays

PEER_LIMIT = 60.0
"""GTSAM's variances are stopped after this many seconds, which makes its time a lower bound."""
CHECKED = 1000


def problem(name: str, seed: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    given, random = arrays(name, seed), np.random.default_rng(seed + 1)
    size = len(given["variances"])
    return given, np.where(random.random(size) < 0.1, random.normal(size=size), np.nan)


def ours(given: dict[str, np.ndarray], row: np.ndarray) -> dict:
    import jax

    from pgmjax import GaussianNetwork

    jax.config.update("jax_enable_x64", True)
    started = time.perf_counter()
    net = GaussianNetwork.from_arrays(**given)
    found = jax.block_until_ready(net.marginals(row))
    first = time.perf_counter() - started
    (warm,) = time_in_turn(lambda: jax.block_until_ready(net.marginals(row)), rounds=9)
    answer = np.stack(found[:2], 1)[np.isnan(row)][:CHECKED]
    return {"first": first, "warm": warm, "answer": answer.tolist()}


def gtsam(given: dict[str, np.ndarray], row: np.ndarray) -> dict:
    """Observed values are substituted, which spares it constraints and shrinks its graph."""
    import gtsam

    started, values = time.perf_counter(), row.tolist()
    terms = [[(node, 1.0)] for node in range(len(row))]
    for parent, child, slope in zip(
        *(given[key].tolist() for key in ("parents", "children", "coefficients")), strict=True
    ):
        terms[child].append((parent, -slope))
    graph, unit = gtsam.GaussianFactorGraph(), gtsam.noiseModel.Unit.Create(1)
    for own, right, scale in zip(
        terms, given["intercepts"].tolist(), (given["variances"] ** -0.5).tolist(), strict=True
    ):
        arguments = []
        for node, slope in own:
            if values[node] == values[node]:
                right -= slope * values[node]
            else:
                arguments += [node, np.array([[slope * scale]])]
        if arguments:
            graph.add(*arguments, np.array([right * scale]), unit)
    built = time.perf_counter()
    tree, answer, hidden = graph.eliminateMultifrontal(), [], np.flatnonzero(np.isnan(row)).tolist()
    means = tree.optimize()
    for node in hidden:
        answer.append([means.at(node)[0], tree.marginalCovariance(node)[0, 0]])
        if time.perf_counter() - built > PEER_LIMIT:
            break
    end = time.perf_counter()
    return {
        "first": end - started,
        "warm": end - built,
        "answer": answer[:CHECKED],
        "stopped": len(answer) < len(hidden),
    }


def measure(engine: str, name: str, seed: int) -> dict:
    process = run(python("benchmarks.gaussian_scale", name, "--seed", seed, "--engine", engine))
    return json.loads(process.output.splitlines()[-1]) | {"memory": process.peak_bytes}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    sizes = ["tree:100000", "chain:100000", "grid:200", "tree:1000000", "chain:1000000"]
    parser.add_argument("networks", nargs="*", default=sizes)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--engine", choices=["ours", "gtsam"], help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.engine:
        print(
            json.dumps({"ours": ours, "gtsam": gtsam}[flags.engine](*problem(flags.networks[0], flags.seed)))
        )
        return 0
    table, targets = [], []
    for name in flags.networks:
        own, peer = (measure(engine, name, flags.seed) for engine in ("ours", "gtsam"))
        np.testing.assert_allclose(own["answer"][: len(peer["answer"])], peer["answer"], rtol=1e-8, atol=1e-8)
        over = "over " * peer["stopped"]
        times = [
            prefix + duration(x[key]) for key in ("first", "warm") for prefix, x in (("", own), (over, peer))
        ]
        table.append([name, *times, *(f"{x['memory'] / 1e9:.2f} GB" for x in (own, peer))])
        if name.startswith("grid"):
            targets.append((f"{name}, warm", 2, peer["warm"] / own["warm"]))
        elif name.endswith(":100000"):
            targets.append((f"{name}, warm", 100, peer["warm"] / own["warm"]))
            targets.append((f"{name}, first call", 1, peer["first"] / own["first"]))
    print_table("Network | First call | GTSAM, with building | Warm | GTSAM, built | Memory | GTSAM's", table)
    return report_targets(targets)


if __name__ == "__main__":
    sys.exit(main())
