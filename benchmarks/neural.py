"""An MLP on Cora's words, trained through the solver: `python -m benchmarks.neural [--seed N]`.

Half the papers have labels, as in `datasets`. Each step holds a random half of those as evidence and learns
from the others. The MLP alone gets the same labels, steps and optimiser. Needs PGMJAX_DATA; exits with 1 if a
target is missed.
"""

import argparse
import sys
import time
from itertools import product

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

import pgmjax as pj

from .datasets import data_folder, read
from .measuring import print_table

STEPS, HIDDEN, DROPOUT, TARGET = 100, 64, 0.5, 0.86
RULES = """
    0.5: Classifier(P, T) = Topic(P, T) ^2
    1: Cites(A, B) & Topic(A, T) -> Topic(B, T) ^2
    1: Cites(B, A) & Topic(A, T) -> Topic(B, T) ^2
    0.01: !Topic(P, T) ^2
    Topic(P, +T) = 1 .
"""
OPTIMIZER = optax.adamw(0.01, weight_decay=0.01)


def load() -> tuple[pj.HingeMRF, np.ndarray, np.ndarray]:
    """The model, each paper's words, and each paper's topic as a row of 0 and 1."""
    papers, label = read("cora/labels.txt")
    topics, links = np.unique(label), zip(*read("cora/links.txt"), strict=False)
    lines = (line.split() for line in (data_folder() / "cora/words.txt").read_text().splitlines())
    used = {int(paper): [int(word.partition(":")[0]) for word in words] for paper, *words in lines}
    words = np.zeros((len(papers), max(map(max, used.values())) + 1), np.float32)
    for row, paper in zip(words, papers, strict=True):
        row[used[paper]] = 1
    atoms = list(product(papers, topics))
    observations = {"Cites": [(a, b) for a, b in links if a != b], "Classifier": atoms}
    grounding = pj.Program(RULES).ground(
        observations=observations, targets={"Topic": atoms}, inputs=["Classifier"]
    )
    return grounding.mrf, words, np.float32(label[:, None] == topics)


def classify(network, words):
    return jax.nn.softmax(jax.vmap(network)(words))


def solve(model, words, evidence, **options):
    network, mrf = model
    inputs = {"Classifier": classify(network, words).ravel()}
    return pj.map_state(mrf.with_inputs(inputs), evidence=evidence.ravel(), **options)


@eqx.filter_jit
def step(params, state, rest, words, labels, start, key):
    """Without a `start`, the network trains alone."""
    noise, choice = jax.random.split(key)
    words = words * jax.random.bernoulli(noise, 1 - DROPOUT, words.shape) / (1 - DROPOUT)
    held = jax.random.bernoulli(choice, 0.5 * (start is not None), (len(labels), 1))

    def loss(params):
        model, solution = pj.combine(params, rest), None
        if start is None:
            predicted = classify(model[0], words)
        else:
            solution = solve(model, words, jnp.where(held, labels, jnp.nan), start=start)
            predicted = solution.value.reshape(labels.shape)
        return jnp.mean((predicted - jnp.nan_to_num(labels)) ** 2, where=~jnp.isnan(labels) & ~held), solution

    gradient, solution = jax.grad(loss, has_aux=True)(params)
    updates, state = OPTIMIZER.update(gradient, state, params)
    return optax.apply_updates(params, updates), state, solution


def train(model, words, labels, start):
    params, rest = pj.partition(model)
    state = OPTIMIZER.init(params)
    for key in jax.random.split(jax.random.key(1), STEPS):
        params, state, start = step(params, state, rest, words, labels, start, key)
    return pj.combine(params, rest)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    seed, (mrf, words, truth) = parser.parse_args().seed, load()
    known = np.random.default_rng(seed).permutation(len(truth)) % 4 < 2
    words, labels = jnp.asarray(words), jnp.where(known[:, None], truth, jnp.nan)
    model = eqx.nn.MLP(words.shape[1], truth.shape[1], HIDDEN, 1, key=jax.random.key(seed)), mrf

    def accuracy(value) -> float:
        return np.mean((np.reshape(value, truth.shape).argmax(1) == truth.argmax(1))[~known])

    rules_only = pj.map_state(mrf.with_weights(mrf.weights.at[0].set(0)), evidence=labels.ravel())
    rules, alone = accuracy(rules_only.value), accuracy(classify(train(model, words, labels, None)[0], words))
    started = time.perf_counter()
    together = accuracy(solve(train(model, words, labels, rules_only), words, labels).value)
    row = [seed, *(f"{x:.3f}" for x in (rules, alone, together)), f"{time.perf_counter() - started:.1f} s"]
    print_table("Seed | Rules alone | MLP alone | Together | Training them together", [row])
    return together < TARGET or together <= max(rules, alone)


if __name__ == "__main__":
    sys.exit(int(main()))
