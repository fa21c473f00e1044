"""Gaussian networks to time, from a name such as `ecoli70`, `tree:100000` or `grid:200`, and a seed."""

import os
from pathlib import Path

import numpy as np

import pgmjax as pj


def edges(kind: str, size: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    later = np.arange(1, size)
    if kind == "chain":
        return later - 1, later
    if kind == "tree":
        return random.integers(later), later
    if kind == "grid":
        cells = np.arange(size * size).reshape(size, size)
        return np.append(cells[:-1], cells[:, :-1]), np.append(cells[1:], cells[:, 1:])
    if kind == "random":  # a tree, with a second parent for half of the nodes
        children = np.append(later, later[random.random(size - 1) < 0.5])
        return np.unique([random.integers(children), children], axis=1)
    raise SystemExit(f"unknown kind of network: {kind}")


def arrays(name: str, seed: int) -> dict[str, np.ndarray]:
    """The arguments of `from_arrays`."""
    (kind, size), random = name.split(":"), np.random.default_rng(seed)
    parents, children = edges(kind, int(size), random)
    nodes, signs = children.max() + 1, random.choice([-1, 1], len(parents))
    return {
        "parents": parents,
        "children": children,
        "coefficients": signs * random.uniform(0.3, 0.95, len(parents)) / np.bincount(children)[children],
        "intercepts": random.normal(size=nodes),
        "variances": random.uniform(0.5, 2, nodes),
    }


def named_network(name: str, seed: int) -> "pj.GaussianNetwork":
    if ":" not in name:
        return pj.GaussianNetwork.load(Path(os.environ["PGMJAX_DATA"], "gaussian", f"{name}.json"))
    given = arrays(name, seed)
    return pj.GaussianNetwork.from_arrays(
        **given, names=[f"x{node}" for node in range(len(given["variances"]))]
    )
