"""Time against domain size, lifted and ground, in float64. Each answer is checked against the ground one."""

import argparse
import sys
from collections.abc import Callable
from itertools import count

import jax
import numpy as np
from scipy.linalg import cho_factor, cho_solve, cholesky, solve_triangular

import pgmjax as pj

from .measuring import duration, print_table, python, report_targets, run, time_in_turn

NEWS = {"Market(0)": -5.3, "Revenue(0)": -0.2}
FIXED = 10
"""The size of the domain that does not grow."""
MOST_GROUND = 6000
"""Variables, for dense inference."""

Curves = dict[str, dict[int, float]]


def recession(sectors: int, banks: int) -> pj.RelationalModel:
    potentials = [
        pj.RelationalNormal("Recession", "Market(S)", variance=0.5),
        pj.RelationalNormal("Market(S)", "Loss(S, B)", variance=1.0),
        pj.RelationalNormal("Loss(S, B)", "Revenue(B)", variance=0.25),
    ]
    return pj.RelationalModel(potentials, {"S": sectors, "B": banks})


def ground_recession(sectors: int, banks: int, inverted: bool) -> Callable[[], tuple[float, float]]:
    """From a precision made beforehand. If `inverted`, the losses are integrated out."""
    market, revenue = np.broadcast_arrays(1 + np.arange(sectors)[:, None], 1 + sectors + np.arange(banks))
    loss = 1 + sectors + banks + np.arange(sectors * banks).reshape(sectors, banks)
    pairs = [(0 * market[:, 0], market[:, 0], 0.5)]
    pairs += [(market, revenue, 1.25)] if inverted else [(market, loss, 1.0), (loss, revenue, 0.25)]
    links = np.zeros((1 + sectors + banks + (not inverted) * loss.size,) * 2)
    for first, second, variance in pairs:
        links[first, second] = links[second, first] = 1 / variance
    precision, given = np.diag(links.sum(0)) - links, [1, 1 + sectors]
    free = np.setdiff1d(np.arange(len(links)), given)

    def answer() -> tuple[float, float]:
        column = cho_solve(cho_factor(precision[np.ix_(free, free)], check_finite=False), free == 0)
        return -column @ precision[np.ix_(free, given)] @ list(NEWS.values()), column[0]

    return answer


def ask(model: pj.RelationalModel) -> tuple[float, float]:
    posterior = model.query(["Recession"], NEWS)
    return np.asarray(posterior.mean)[0], np.asarray(posterior.covariance)[0, 0]


def growing(sizes: Callable[[int], tuple[int, int]]) -> Curves:
    curves: Curves = {"Ground": {}, "Inversion only": {}, "Lifted": {}}
    for size in 10, 30, 100, 500, 2000, 5000, 10**6, 10**9:
        model = recession(*sizes(size))
        (curves["Lifted"][size],) = time_in_turn(lambda model=model: ask(model), rounds=200)
        for name, inverted in ("Ground", False), ("Inversion only", True):
            if size * (1 if inverted else FIXED + 1) <= MOST_GROUND:
                np.testing.assert_allclose(
                    (answer := ground_recession(*sizes(size), inverted))(), ask(model), rtol=1e-8
                )
                (curves[name][size],) = time_in_turn(answer, rounds=3)
    return curves


def half_observed(size: int, seed: int) -> tuple[pj.LiftedNetwork, dict[str, np.ndarray]]:
    nodes = {
        "R(X)": pj.Linear(1.0, variance=4.0),
        "S(Y)": pj.Linear(-3.5, {"R(X)": 0.5}, variance=4.0),
        "T(Z)": pj.Linear(1.0, {"S(Y)": -1.0}, variance=3.0),
    }
    random = np.random.default_rng(seed)
    evidence = {
        atom: np.where(random.permutation(size) < size // 2, random.normal(size=size), np.nan)
        for atom in nodes
    }
    return pj.LiftedNetwork(nodes, dict.fromkeys("XYZ", size)), evidence


def ground_chain(size: int, values: np.ndarray) -> Callable[[], tuple[np.ndarray, np.ndarray]]:
    """Every unobserved mean and variance, from a covariance made beforehand."""
    n = float(size)
    shared = np.array([[0, 2, -2 * n], [2, n, -4 - n**2], [-2 * n, -4 - n**2, 4 * n + n**3]])
    covariance = np.kron(shared, np.ones((size, size))) + np.diag(np.repeat([4.0, 4, 3], size))
    mean, seen = np.repeat([1, n / 2 - 3.5, 1 - n * (n / 2 - 3.5)], size), ~np.isnan(values)

    def answer() -> tuple[np.ndarray, np.ndarray]:
        root = cholesky(covariance[np.ix_(seen, seen)], lower=True, overwrite_a=True, check_finite=False)
        gains, errors = (
            solve_triangular(root, right, lower=True, overwrite_b=True, check_finite=False)
            for right in (covariance[np.ix_(seen, ~seen)], (values - mean)[seen])
        )
        return mean[~seen] + errors @ gains, covariance.diagonal()[~seen] - np.einsum(
            "ij,ij->j", gains, gains
        )

    return answer


def chain(seed: int) -> Curves:
    curves: Curves = {"Ground": {}, "Lifted, from arrays": {}, "Lifted, planned evidence": {}}
    for size in 10, 100, 500, 1667, 20_000, 666_667, 6_666_667:
        net, evidence = half_observed(size, seed)
        for name, given in (
            ("Lifted, from arrays", evidence),
            ("Lifted, planned evidence", net.evidence(evidence)),
        ):

            def call(net: pj.LiftedNetwork = net, given: object = given) -> dict:
                return jax.block_until_ready(net.marginals(net.atoms, given))

            (curves[name][3 * size],) = time_in_turn(call, rounds=300 if size < 10**4 else 3)
        if 3 * size <= MOST_GROUND:
            values = np.concatenate(list(evidence.values()))
            found = np.hstack([each[:2] for each in call().values()])[:, np.isnan(values)]
            # The dense covariance has entries of n^3, so it is the ground answer that is inexact.
            np.testing.assert_allclose((answer := ground_chain(size, values))(), found, rtol=1e-4, atol=1e-4)
            (curves["Ground"][3 * size],) = time_in_turn(answer, rounds=7)
    return curves


def compilations(call: Callable[[], object]) -> int:
    counter = count()
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: "backend_compile" in event and next(counter)
    )
    call()
    return next(counter)


def plot(panels: dict[str, Curves], path: str) -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(1, len(panels), figsize=(12, 3.6), sharey=True, layout="constrained")
    for axis, (label, curves) in zip(axes, panels.items(), strict=True):
        for name, times in curves.items():
            axis.loglog(list(times), list(times.values()), "o-", label=name, markersize=4)
        axis.set_xlabel(label)
        axis.legend(frameon=False, loc="upper left")
    axes[0].set(ylabel="Seconds", ylim=(1e-5, 100))
    figure.savefig(path, dpi=100)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", help="the picture to write")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", type=int, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    if flags.only:
        return not ask(recession(flags.only, flags.only))
    panels = {
        f"Banks, with {FIXED} market sectors": growing(lambda size: (FIXED, size)),
        f"Market sectors, with {FIXED} banks": growing(lambda size: (size, FIXED)),
        "Ground variables in a chain, half observed": (chains := chain(flags.seed)),
    }
    for label, curves in panels.items():
        sizes = max(curves.values(), key=len)
        rows = [
            [f"{size:,}", *(duration(each[size]) if size in each else "" for each in curves.values())]
            for size in sizes
        ]
        print_table(" | ".join([label, *curves]), rows)
    if flags.plot:
        plot(panels, flags.plot)
    models = [recession(size, size) for size in (10, 10**9)]
    small, large = time_in_turn(*(lambda model=model: ask(model) for model in models), rounds=500)
    least, most = (run(python("benchmarks.lifted_scale", "--only", size)).peak_bytes for size in (10, 10**9))
    ground, *lifted = chains.values()
    targets = [
        ("Time at 10 objects, over that at 1e9", 0.5, small / large),
        ("Memory at 10 objects, over that at 1e9", 0.5, least / most),
        ("No compilation for a new size", 1, float(not compilations(lambda: ask(recession(77, 10**12))))),
    ]
    for name, times in zip(("from arrays", "planned"), lifted, strict=True):
        targets.append((f"SciPy over ours at 5,001 variables, {name}", 1000, ground[5001] / times[5001]))
        targets.append(
            (f"Time a value at 1e6, over that at 1e7, {name}", 0.5, 10 * times[2_000_001] / times[20_000_001])
        )
    return report_targets(targets)


if __name__ == "__main__":
    sys.exit(main())
