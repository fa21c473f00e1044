"""Time explanations, functions as predicates, rounding and sampling on hinge-loss models.

    python -m benchmarks.beyond_map [--seed N]

Cora needs PGMJAX_DATA. PSL has no rounding and no sampler, so the yardstick is our own solve.
"""

import argparse
import tempfile
from pathlib import Path

import jax
import numpy as np
from scipy.sparse import coo_array

import pgmjax as pj

from . import datasets, workloads
from .measuring import duration, first_and_warm, print_table, report_targets

KEY = jax.random.key(0)


def max_sat(clauses, widths, seed):
    """Random clauses, four for each variable."""
    random = np.random.default_rng(seed)
    rows = np.repeat(np.arange(clauses), random.choice(widths, clauses))
    signs = coo_array((np.ones(len(rows)), (rows, random.integers(clauses // 4, size=len(rows))))).tocsr()
    signs.data = random.choice([-1.0, 1.0], signs.nnz)
    weights, rules = random.uniform(0.5, 2, 16), random.integers(16, size=clauses)
    return pj.HingeMRF.from_arrays(signs, 1 - (signs > 0).sum(1), weights, rules=rules)


def explaining(name, grounding):
    value = pj.map_state(grounding.mrf).value
    [atom] = grounding.atom_names([len(value) // 2])
    calls = [lambda: grounding.explain(value, atom), lambda: grounding.summary(value)]
    return [name, f"{grounding.ground_rules:,}", *(duration(first_and_warm(call)[1]) for call in calls)]


def computing(size):
    """All pairs of `size` numbers, of which a tenth are alike."""
    program = pj.Program("1: Size(A, X) & Size(B, Y) & Alike(X, Y) & Big(A) -> Big(B) ^2")
    sizes, types = list(enumerate(range(size))), {"Size": [int, int], "Big": [int]}
    _, seconds = first_and_warm(
        lambda: program.ground(
            observations={"Size": sizes},
            functions={"Alike": lambda x, y: np.maximum(1 - 20 * abs(x - y) / size, 0)},
            targets={"Big": list(range(size))},
            types=types,
        )
    )
    return [f"{size**2:,}", duration(seconds)]


def rounding(name, mrf):
    solver = pj.ADMM(gap_only=True)
    solution = pj.map_state(mrf, solver)
    _, solving = first_and_warm(lambda: pj.map_state(mrf, solver))
    first, warm = first_and_warm(lambda: pj.round_state(mrf, solution.value))
    _, whole = first_and_warm(lambda: pj.round_state(mrf, solution))
    rounded = pj.round_state(mrf, solution.value)
    times = map(duration, (solving, first, warm, whole))
    return [name, f"{len(mrf.terms.rule):,}", *times, f"{rounded.score / rounded.bound:.3f}"], solving / warm


def sampling(name, mrf, count):
    results = []
    first, warm = first_and_warm(lambda: results.append(mrf.gibbs(KEY, count)), rounds=1)
    chains = results[-1]
    sweeps, size = int(chains.warm_up + chains.thinning * chains.draws.shape[1]), chains.effective_size
    each = warm / sweeps / len(mrf.terms.rule) / len(chains.draws)
    figures = [f"{chains.r_hat.max():.3f}", f"{size.min() / warm:,.0f}", f"{np.median(size) / warm:,.0f}"]
    row = [
        name,
        f"{len(mrf.terms.rule):,}",
        f"{count:,}",
        duration(first),
        duration(warm),
        f"{each * 1e9:.0f} ns",
    ]
    return row + figures, float(chains.r_hat.max())


def main(seed):
    with tempfile.TemporaryDirectory() as folder:
        configs = {"cora": datasets.write("cora", Path(folder, "cora"), seed)}
        for family, size in ("topics", 20), ("voters", 1000), ("voters", 10_000), ("voters", 60_000):
            configs[f"{family}:{size}"] = workloads.write(
                family, size, Path(folder, f"{family}{size}"), seed=seed
            )
        groundings = {name: pj.Project.load(config).ground() for name, config in configs.items()}
    models = {name: grounding.mrf for name, grounding in groundings.items()}

    rows = [explaining(name, groundings[name]) for name in ("topics:20", "cora", "voters:60000")]
    print_table("Program | Ground rules | `explain` | `summary`", rows)
    print_table("Candidates | Grounding with a function", [computing(size) for size in (30, 1000, 2000)])

    problems = {
        "MAX-SAT, small": max_sat(1000, (1, 2, 3), seed),
        "MAX-SAT": max_sat(10**6, (1, 2, 3), seed),
        "MAX-3-SAT": max_sat(10**6, (3,), seed),
        **{name: models[name] for name in ("cora", "voters:60000")},
    }
    rows, ratios = zip(*map(rounding, problems, problems.values()), strict=True)
    print_table(
        "Problem | Ground rules | Solve | Round, first | Round | From the `Solution` | Score / bound", rows
    )

    counts = {"topics:20": 10_000, "voters:1000": 1000, "cora": 1000, "voters:10000": 1000}
    rows, r_hats = zip(*(sampling(name, models[name], count) for name, count in counts.items()), strict=True)
    print_table(
        "Program | Ground rules | Draws | First | Warm | A rule, sweep and chain | Largest R-hat | "
        "Effective draws a second, least | Median",
        rows,
    )
    return report_targets(
        [
            ("Solve over rounding, a million clauses, the lower of two", 0.5, min(ratios[1:3])),
            ("1.05 over Cora's largest R-hat", 1, 1.05 / r_hats[2]),
        ]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    raise SystemExit(main(parser.parse_args().seed))
