"""Batches of rows on small Gaussian networks, beside pgmpy and SciPy, all in float64.

Every call starts from host data, as the peer's does, and its answer is checked against the peer's.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from pgmpy.models import LinearGaussianBayesianNetwork
from scipy.linalg import cho_factor, cho_solve

import pgmjax as pj

from .measuring import duration, print_table, report_targets, time_in_turn
from .networks import named_network

ROWS, VARIED_ROWS, SCIPY_ROWS, PGMPY_ROWS, QUERIES = 100_000, 10_000, 1_000, 20, 50
TARGETS = {
    "A pattern per row, pgmpy": 500,
    "A pattern per row, SciPy": 8,
    "One pattern": 3,
    "One query": 5,
    "Fit": 10,
    "Sample": 2,
    "Log-likelihood": 2,
}


def scipy_marginals(mean: np.ndarray, precision: np.ndarray, rows: np.ndarray) -> np.ndarray:
    results = np.stack([rows, np.zeros_like(rows)], 1)
    for row, (means, variances) in zip(rows, results, strict=True):
        hidden = np.isnan(row)
        block = precision[hidden]
        factor = cho_factor(block[:, hidden], check_finite=False)
        covariance = cho_solve(factor, np.eye(hidden.sum()), check_finite=False)
        means[hidden] = mean[hidden] - covariance @ (block[:, ~hidden] @ (row - mean)[~hidden])
        variances[hidden] = covariance.diagonal()
    return results


def jobs(net: pj.GaussianNetwork, seed: int) -> dict[str, tuple[Callable, Callable, float]]:
    """Our call, the peer's, and how many times more rows ours takes."""
    with tempfile.TemporaryDirectory() as folder:
        net.save(Path(folder, "net.json"))
        peer = LinearGaussianBayesianNetwork.load(Path(folder, "net.json"))
    names, random, key = list(net.names), np.random.default_rng(seed), jax.random.key(seed)
    frame = pd.DataFrame(np.array(net.sample(key, ROWS)), columns=names)
    varied = frame[:VARIED_ROWS].mask(random.random((VARIED_ROWS, len(names))) < 0.5)
    singles = [varied[row : row + 1].dropna(axis=1) for row in range(PGMPY_ROWS)]
    seen = frame[random.permutation(names)[: len(names) // 2]].copy()
    asked, mean, covariance = peer.predict_probability(seen)
    first, evidence = seen[:1], seen.iloc[0].to_dict()
    array, joint = np.ascontiguousarray(varied), net.joint()
    form = np.asarray(joint.mean), np.asarray(joint.precision)
    ours, theirs = pj.GaussianNetwork.from_edges(net.edges, names), peer.copy()

    def agree(ours: object, theirs: object) -> None:  # pgmpy rounds its joint to eight decimals
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)

    agree(np.stack(net.marginals(array)[:2], 1)[:SCIPY_ROWS], scipy_marginals(*form, array[:SCIPY_ROWS]))
    agree(net.query(asked, seen).mean, mean)
    agree(net.query(asked, evidence).covariance, covariance)
    agree(net.log_prob(frame).sum(), peer.log_likelihood(frame))
    theirs.fit(frame)
    agree(pj.fit(ours, frame).model.intercepts, [theirs.get_cpds(name).beta[0] for name in names])
    return {
        "A pattern per row, pgmpy": (
            lambda: net.marginals(varied),
            lambda: [peer.predict_probability(row) for row in singles],
            VARIED_ROWS / PGMPY_ROWS,
        ),
        "A pattern per row, SciPy": (
            lambda: net.marginals(array),
            lambda: scipy_marginals(*form, array[:SCIPY_ROWS]),
            VARIED_ROWS / SCIPY_ROWS,
        ),
        "One pattern": (lambda: net.query(asked, seen), lambda: peer.predict_probability(seen), 1),
        "One query": (lambda: net.query(asked[:1], evidence), lambda: peer.predict_probability(first), 1),
        "Fit": (lambda: pj.fit(ours, frame).model, lambda: theirs.fit(frame), 1),
        "Sample": (lambda: net.sample(key, ROWS), lambda: peer.simulate(ROWS, seed=seed), 1),
        "Log-likelihood": (lambda: net.log_prob(frame), lambda: peer.log_likelihood(frame), 1),
    }


def repeated(call: Callable, times: int) -> None:
    for _ in range(times):
        jax.block_until_ready(call())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=["ecoli70", "arth150", "magic-niab", "random:80"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="the jobs whose title has this text")
    flags = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    table, ratios = [], {}
    for name in flags.networks:
        for job, (ours, theirs, share) in jobs(named_network(name, flags.seed), flags.seed).items():
            if flags.only in job:
                repeats = QUERIES if job == "One query" else 1
                calls = (partial(repeated, call, repeats) for call in (ours, theirs))
                own, peer = (seconds / repeats for seconds in time_in_turn(*calls, rounds=9, pause=0.15))
                ratios.setdefault(job, []).append(peer * share / own)
                table.append([name, job, duration(own), duration(peer * share), f"{ratios[job][-1]:,.1f}x"])
    print_table("Network | Job | pgmjax | Peer | Ratio", table)
    return report_targets([(f"{job}, worst", TARGETS[job], min(found)) for job, found in ratios.items()])


if __name__ == "__main__":
    sys.exit(main())
