"""Write a synthetic PSL program (runtime config plus data files) of any size.

    python -m benchmarks.workloads FAMILY SIZE FOLDER [--linear] [--seed N]

voters      SIZE people in a heavy-tailed social network; two parties, at most one each
topics      SIZE documents in a citation graph; seven topics that sum to one
duplicates  SIZE records in blocks of 5 to 40; pairwise identity, transitive and symmetric

Needs NumPy only. PSL 2.4 and pgmjax both read the result: FOLDER/model.json.
"""

import argparse
import json
from pathlib import Path

import numpy as np


def table(*columns):
    return list(zip(*(np.asarray(column).tolist() for column in columns), strict=True))


def heavy_tailed_edges(rng, n, count, group=None, homophily=0.0):
    """Distinct directed edges whose heads follow a power law."""
    popularity = np.minimum(rng.pareto(1.8, n) + 1, np.sqrt(n))
    tail = rng.integers(n, size=4 * count)
    head = rng.choice(n, size=4 * count, p=popularity / popularity.sum())
    keep = tail != head
    if group is not None:
        keep &= (group[tail] == group[head]) | (rng.random(4 * count) > homophily)
    codes = rng.permutation(np.unique(tail[keep] * n + head[keep]))[:count]
    return codes // n, codes % n


def voters(rng, n):
    ties = {"Spouse": (0.9, 0.5), "Friend": (0.35, 2.0), "Colleague": (0.1, 3.0), "Admires": (0.6, 1.0)}
    lean = rng.uniform(-1, 1, n)
    person, party = np.divmod(np.arange(2 * n), 2)
    rules = ["0.5: Leans(A, P) -> Votes(A, P) ^2"]
    rules += [f"{w}: Votes(B, P) & {tie}(A, B) -> Votes(A, P) ^2" for tie, (w, _) in ties.items()]
    rules += ["0.01: !Votes(A, P) ^2", "Votes(A, +P) <= 1 ."]
    data = {
        f"{tie}/2": {"observations": table(*heavy_tailed_edges(rng, n, int(degree * n)))}
        for tie, (_, degree) in ties.items()
    }
    data["Leans/2"] = {"observations": table(np.arange(n), (lean > 0) * 1, np.abs(lean).round(4))}
    data["Votes/2"] = {"targets": table(person, party)}
    return rules, data


def topics(rng, n, k=7):
    label = rng.integers(k, size=n)
    logits = rng.normal(size=(n, k)) + 1.2 * np.eye(k)[label]
    score = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    document, topic = np.divmod(np.arange(n * k), k)
    value = (label[document] == topic) * 1.0
    seen = (rng.random(n) < 0.2)[document]
    rules = [
        "2: Classifier(D, T) -> Topic(D, T) ^2",
        "1: Cites(A, B) & Topic(A, T) -> Topic(B, T) ^2",
        "1.5: Cites(A, B) & Topic(B, T) -> Topic(A, T) ^2",
        "0.01: !Topic(D, T) ^2",
        "Topic(D, +T) = 1 .",
    ]
    return rules, {
        "Cites/2": {"observations": table(*heavy_tailed_edges(rng, n, 3 * n, label, 0.93))},
        "Classifier/2": {"observations": table(document, topic, score.ravel().round(4))},
        "Topic/2": {
            "observations": table(document[seen], topic[seen], value[seen]),
            "targets": table(document[~seen], topic[~seen]),
            "truth": table(document[~seen], topic[~seen], value[~seen]),
        },
    }


def duplicates(rng, n):
    block = np.repeat(np.arange(n), rng.integers(5, 41, size=n))[:n]
    entity = block * 100 + rng.integers(6, size=n)
    members = np.split(np.arange(n), np.flatnonzero(np.diff(block)) + 1)
    a = np.concatenate([np.repeat(m, len(m)) for m in members])
    b = np.concatenate([np.tile(m, len(m)) for m in members])
    a, b = a[a != b], b[a != b]
    same = (entity[a] == entity[b]) * 1.0
    similarity = np.clip(rng.normal(0.25 + 0.5 * same, 0.2), 0, 1).round(4)
    rules = [
        "10: Alike(A, B) -> Same(A, B) ^2",
        "4: Pair(A, B) & !Alike(A, B) -> !Same(A, B) ^2",
        "5: Pair(A, C) & Same(A, B) & Same(B, C) -> Same(A, C) ^2",
        "1: !Same(A, B) ^2",
        "Same(A, B) = Same(B, A) .",
    ]
    return rules, {
        "Pair/2": {"observations": table(a, b)},
        "Alike/2": {"observations": table(a, b, similarity)},
        "Same/2": {"targets": table(a, b), "truth": table(a, b, same)},
    }


FAMILIES = {family.__name__: family for family in (voters, topics, duplicates)}


def write_program(folder, rules, splits, evaluators, linear):
    """Write {split: {predicate: {partition: rows}}} and a config; return the config's path."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    predicates = {predicate: {"evaluations": [name]} for predicate, name in evaluators.items()}
    for split, data in splits.items():
        for predicate, partitions in data.items():
            for partition, rows in partitions.items():
                name = f"{split}_{predicate.split('/')[0].lower()}_{partition}.txt"
                (folder / name).write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
                predicates.setdefault(predicate, {}).setdefault(partition, {})[split] = [name]
    config = {
        "options": {"runtime.db.intids": True},
        "rules": [rule.removesuffix(" ^2") if linear else rule for rule in rules],
        "predicates": predicates,
    }
    (folder / "model.json").write_text(json.dumps(config, indent=2) + "\n")
    return folder / "model.json"


def write(family, size, folder, linear=False, seed=0):
    """Write the program and return the path of its config."""
    rules, data = FAMILIES[family](np.random.default_rng(seed), size)
    return write_program(folder, rules, {"infer": data}, {}, linear)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("family", choices=FAMILIES)
    parser.add_argument("size", type=int)
    parser.add_argument("folder")
    parser.add_argument("--linear", action="store_true", help="linear hinges instead of squared")
    parser.add_argument("--seed", type=int, default=0)
    print(write(**vars(parser.parse_args())))
