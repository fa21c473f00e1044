"""Value and gradient beside a solve and beside moreau and cvxpylayers; and batches beside a loop.

    python -m benchmarks.gradients [--seed N] [--no-peers]

Needs the `benchmark` extra and PGMJAX_DATA, and takes about five minutes. Exits with 1 if a target is missed.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import pgmjax as pj

from . import datasets, workloads
from .measuring import duration, print_table, python, report_targets, time_in_turn, time_peer

PEERS, WITH_PEERS = ("moreau", "cvxpylayers"), ("cora", "jester")
PEER_SECONDS = 12.0
BATCHES = {"topics": (150, "Classifier"), "voters": (300, "Leans"), "duplicates": (17, "Alike")}
BATCH_SIZE = 256
Targets = list[tuple[str, float, float]]


def loss(weights, mrf, truth, solver=None):
    return pj.losses.squared_error(mrf.with_weights(weights), truth, solver=solver)


def finite_differences(config: Path, step: float = 1e-3) -> np.ndarray:
    with jax.enable_x64(True):
        grounding, solver = pj.Project.load(config).ground(), pj.ADMM(tolerance=1e-9)
        weights = np.asarray(grounding.mrf.weights)
        ahead, behind = (
            np.array(
                [
                    loss(weights + move, grounding.mrf, grounding.truth, solver)
                    for move in np.diag(s * weights)
                ]
            )
            for s in (step, -step)
        )
    return (ahead - behind) / (2 * step * weights)


def compare_gradient(name: str, folder: Path, seed: int, with_peers: bool) -> tuple[list[object], Targets]:
    config = datasets.write(name, folder, seed, infer_only=True)
    grounding, reference = pj.Project.load(config).ground(), finite_differences(config)
    arguments = grounding.mrf.weights, grounding.mrf, jnp.asarray(grounding.truth)
    solve, both = jax.jit(lambda mrf: pj.map_state(mrf).value), jax.jit(jax.value_and_grad(loss))
    cold, ours = time_in_turn(
        lambda: solve(grounding.mrf).block_until_ready(), lambda: jax.block_until_ready(both(*arguments))
    )
    error = np.linalg.norm(both(*arguments)[1] - reference) / np.linalg.norm(reference)
    row = [name, duration(cold), duration(ours), f"{ours / cold:.2f}", f"{error:.0e}"]
    targets = [(f"{name}: two solves over a value and gradient", 1, 2 * cold / ours)]
    if not with_peers:
        return [*row, "", "", ""], targets
    np.save(path := folder / "reference.npy", reference)
    times = [
        time_peer(python("benchmarks.gradient_peers", p, config, path, PEER_SECONDS), PEER_SECONDS)
        for p in PEERS
    ]
    ratio = min(seconds or PEER_SECONDS for seconds in times) / ours
    row += [duration(seconds) if seconds else f"> {duration(PEER_SECONDS)}" for seconds in times]
    return [*row, f"{'' if any(times) else '> '}{ratio:.0f}"], [
        *targets,
        (f"{name}: the faster peer over ours", 20, ratio),
    ]


def compare_batch(family: str, folder: Path, seed: int) -> tuple[list[object], Targets]:
    size, name = BATCHES[family]
    grounding = pj.Project.load(workloads.write(family, size, folder, False, seed)).ground(inputs=[name])
    mrf, values = grounding.mrf, grounding.mrf.inputs[name]
    batch = jnp.clip(
        values[None] + np.random.default_rng(seed).normal(0, 0.2, (BATCH_SIZE, len(values))), 0, 1
    )
    solve, rows = jax.jit(lambda mrf, x: pj.map_state(mrf.with_inputs({name: x})).value), list(batch)
    together = jax.jit(jax.vmap(solve, (None, 0)))
    np.testing.assert_allclose(together(mrf, batch), [solve(mrf, x) for x in rows], atol=1e-3)
    loop, ours = time_in_turn(
        lambda: jax.block_until_ready([solve(mrf, x) for x in rows]),
        lambda: together(mrf, batch).block_until_ready(),
    )
    row = [
        f"{family}:{size}",
        f"{grounding.ground_rules:,}",
        duration(loop),
        duration(ours),
        f"{loop / ours:.1f}",
    ]
    return row, [(f"{family}: the loop over the batch", 3, loop / ours)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-peers", action="store_true")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        batches = [compare_batch(family, Path(folder, family), flags.seed) for family in BATCHES]
        print_table("Program | Ground rules | Loop | Batch | Ratio", [row for row, _ in batches])
        gradients = [
            compare_gradient(name, Path(folder, name), flags.seed, name in WITH_PEERS and not flags.no_peers)
            for name in datasets.DATASETS
        ]
    print_table(
        "Program | Solve | Value and gradient | Ratio | Error | moreau | cvxpylayers | Ratio",
        [row for row, _ in gradients],
    )
    return report_targets([target for _, targets in batches + gradients for target in targets])


if __name__ == "__main__":
    sys.exit(main())
