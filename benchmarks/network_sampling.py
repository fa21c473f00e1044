"""Time draws given evidence beside pgmpy and PyBNesian, and the approximate methods at two sizes.

    PGMJAX_DATA=path/to/data python -m benchmarks.network_sampling [NETWORK ...] [--seed N]

Everything is in JAX's default precision; the peers draw in float64.
"""

import argparse
import os
import tempfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pybnesian
from pgmpy.models import LinearGaussianBayesianNetwork

import pgmjax as pj

from .measuring import duration, first_and_warm, print_table, report_targets, time_in_turn
from .networks import named_network

KEY, ROWS, TARGET = jax.random.key(0), 100_000, 10


def compared(ours, theirs, agree):
    """Our time and the ratio, once the two answers `agree`."""
    assert agree(ours(), theirs())
    mine, peers = time_in_turn(lambda: jax.block_until_ready(ours()), theirs, rounds=9, pause=0.15)
    return mine, peers / mine


def same_moments(draws, frame, names):
    """On the peer's columns of numbers, to five standard errors of a difference."""
    frame = frame.select_dtypes("floating")
    draws = pd.DataFrame(np.asarray(draws, float), columns=names)[frame.columns]
    error = frame.std() * (2 / len(frame)) ** 0.5 + 1e-6
    return (abs(draws.mean() - frame.mean()) < 5 * error).all() and (
        abs(draws.std() - frame.std()) < 5 * error
    ).all()


def beside_pgmpy(net, random):
    """A fifth of the nodes observed, at one value each."""
    with tempfile.TemporaryDirectory() as folder:
        net.save(path := Path(folder, "net.json"))
        peer = LinearGaussianBayesianNetwork.load(str(path))
    row = np.array(net.sample(KEY), float)
    evidence = {net.names[at]: row[at] for at in random.choice(len(row), len(row) // 5, replace=False)}
    return compared(
        lambda: net.sample(KEY, ROWS, evidence),
        lambda: peer.simulate(ROWS, evidence=evidence, seed=0),
        lambda draws, frame: same_moments(draws, frame, net.names),
    )


def beside_pybnesian(net, frame, kind):
    """It takes evidence on roots alone, with a value in each row. Both are fitted to the same rows."""
    children = list(dict.fromkeys(child for _, child in net.edges))
    roots = [name for name in net.names if name not in children]
    (whole := kind(list(net.names), list(net.edges))).fit(frame)
    peer = whole.conditional_bn(children, roots)
    net, evidence = pj.fit(net, frame).model, frame[roots]
    return compared(
        lambda: net.sample(KEY, (), evidence),
        lambda: peer.sample(evidence, 0),
        lambda draws, table: same_moments(draws, table.to_pandas(), net.names),
    )


def scaling(name, seed):
    net, random = named_network(name, seed), np.random.default_rng(seed)
    row, size = np.array(net.sample(KEY)), len(net.names)
    row[random.random(size) > 0.3] = np.nan
    few = {net.names[at]: row[at] for at in np.flatnonzero(~np.isnan(row))[:3]}
    count, interval = min(10**7 // size, ROWS), {name: (value, None) for name, value in list(few.items())[:1]}
    calls = [
        lambda: net.belief_propagation(row),
        lambda: net.rejection_sample(KEY, count, interval),
        lambda: net.likelihood_weighting(KEY, count, few),
        lambda: net.gibbs(KEY, 256, row),
    ]
    times = [first_and_warm(call, rounds=1 if size > 1000 else 5) for call in calls]
    return [name, f"{count:,}", *(f"{duration(warm)} ({duration(first)})" for first, warm in times)]


def coins(count):
    """Each coin shifts one step of a random walk."""
    nodes = {f"C{at}": pj.Discrete({0: 0.5, 1: 0.5}) for at in range(count)}
    for at in range(count):
        steps = {side: pj.Linear(side, {f"X{at - 1}": 1.0} if at else {}, variance=1.0) for side in (0, 1)}
        nodes[f"X{at}"] = pj.Cases(f"C{at}", steps)
    return pj.HybridNetwork(nodes)


def hybrid_jobs(net, frame, random):
    gaps, peer = (
        frame.mask(random.random(frame.shape) < 0.3),
        pybnesian.CLGNetwork(list(net.names), list(net.edges)),
    )
    walk, long_walk = coins(16), coins(1000)
    jobs = {
        "One query, 16 states": (lambda: net.query(["GrapeW"], {"pH": 0.02, "Brix": 0.1}), None),
        "One query, 65,536 states": (lambda: walk.query(["X7"], {"X15": 3.0}), None),
        "Marginals of 100,000 rows with gaps": (lambda: net.marginals(gaps), None),
        "Likelihood weighting, 100,000 draws": (
            lambda: net.likelihood_weighting(KEY, ROWS, {"pH": 0.02}),
            None,
        ),
        "The same, 10,000 draws of 2,000 nodes": (
            lambda: long_walk.likelihood_weighting(KEY, 10**4, {"X9": 3}),
            None,
        ),
        "Fit to 100,000 rows": (lambda: pj.fit(net, frame).model, lambda: peer.clone().fit(frame)),
        "Log-likelihood of 100,000 rows": (lambda: net.log_prob(frame), lambda: fitted.logl(frame)),
        "100,000 draws": (lambda: net.sample(KEY, ROWS), lambda: fitted.sample(ROWS, 0)),
    }
    (fitted := peer.clone()).fit(frame)
    for title, (ours, theirs) in jobs.items():
        first, warm = first_and_warm(ours, rounds=5)
        yield [
            title,
            duration(first),
            duration(warm),
            f"{first_and_warm(theirs)[1] / warm:.2g}x" if theirs else "",
        ]


def main(networks, seed):
    random, results = np.random.default_rng(seed), {}
    for name in networks:
        net = named_network(name, seed)
        frame = pd.DataFrame(np.array(net.sample(KEY, ROWS), float), columns=net.names)
        results[f"{name}, pgmpy"] = beside_pgmpy(net, random)
        results[f"{name}, PyBNesian"] = beside_pybnesian(net, frame, pybnesian.GaussianNetwork)
    net = pj.HybridNetwork.load(Path(os.environ["PGMJAX_DATA"], "gaussian", "sangiovese.json"))
    frame = net.table(np.array(net.sample(jax.random.key(seed + 1), ROWS), float))
    frame["Treatment"] = frame["Treatment"].cat.rename_categories(
        pd.Index(net.states["Treatment"], dtype=object)
    )
    results["sangiovese, PyBNesian"] = beside_pybnesian(net, frame, pybnesian.CLGNetwork)
    print_table(
        "Network and peer | 100,000 draws given evidence", [[k, duration(x)] for k, (x, _) in results.items()]
    )

    rows = [scaling(name, seed) for name in ("ecoli70", "random:1000", "random:10000", "random:100000")]
    print_table(
        "Network | Draws | Belief propagation | Rejection | Likelihood weighting | Gibbs, 256 draws", rows
    )
    print_table("Job | First | Warm | Against PyBNesian", list(hybrid_jobs(net, frame, random)))
    return report_targets([(title, TARGET, ratio) for title, (_, ratio) in results.items()])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("networks", nargs="*", default=["ecoli70", "arth150", "magic-niab"])
    parser.add_argument("--seed", type=int, default=0)
    raise SystemExit(main(**vars(parser.parse_args())))
