"""Turn a public data set into a PSL program with learn and infer splits.

    python -m benchmarks.datasets NAME FOLDER [--seed N] [--linear] [--infer-only]

cora, citeseer  topics of papers from citations; half the labels observed (accuracy)
epinions        signs of trust links from triads; one eighth hidden (AUROC)
jester          joke ratings from similar jokes; half hidden (mean squared error)
drugs           drug interactions from seven similarities; one tenth hidden (AUROC)

The seed picks the split, except for jester and drugs, which come with theirs.
The environment variable PGMJAX_DATA names the data; docs/benchmarks.md has its layout and credits.
PSL 2.4 and pgmjax both read the result: FOLDER/model.json.
"""

import argparse
import os
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from .workloads import table, write_program


def data_folder():
    return Path(os.environ["PGMJAX_DATA"]) / "psl"


def read(path):
    """Columns of a tab-separated file: two integer ids, then any values."""
    first, second, *values = np.loadtxt(data_folder() / path, unpack=True)
    return first.astype(int), second.astype(int), *values


def open_predicate(a, b, value, observed, labelled, hidden):
    return {
        "observations": table(a[observed], b[observed], value[observed]),
        "targets": table(a[hidden], b[hidden]),
        "truth": table(a[labelled], b[labelled], value[labelled]),
    }


def citations(name, rng):
    papers, label = read(f"{name}/labels.txt")
    source, cited = read(f"{name}/links.txt")
    topics = np.unique(label)
    row, topic = np.repeat(np.arange(len(papers)), len(topics)), np.tile(topics, len(papers))
    atoms = papers[row], topic, (label[row] == topic) * 1.0
    quarter = (rng.permutation(len(papers)) % 4)[row]
    rules = [
        f"1: Cites({ends}) & Topic(A, '{t}') -> Topic(B, '{t}') ^2"
        for t in topics
        for ends in ("A, B", "B, A")
    ] + ["0.01: !Topic(P, T) ^2", "Topic(P, +T) = 1 ."]
    links = {"Cites/2": {"observations": table(source[source != cited], cited[source != cited])}}
    # While learning, the test half stays in the graph as targets without truth.
    learn = {"Topic/2": open_predicate(*atoms, quarter == 0, quarter == 1, quarter > 0)}
    infer = {"Topic/2": open_predicate(*atoms, quarter < 2, quarter >= 2, quarter >= 2)}
    return rules, links | learn, links | infer, {"Topic/2": "CategoricalEvaluator"}


def epinions(rng):
    a, b, sign = read("epinions/trusts.txt")
    a, b, sign = a[a != b], b[a != b], sign[a != b]
    fold = rng.permutation(len(a)) % 8
    rules = [
        f"1: Rates({ab}) & Rates({bc}) & Rates(A, C) & {s}Trusts({ab}) & {t}Trusts({bc})"
        f" -> {'' if s == t else '!'}Trusts(A, C) ^2"
        for ab, bc, s, t in product(("A, B", "B, A"), ("B, C", "C, B"), ("", "!"), ("", "!"))
    ]
    rules += [f"1: Rates(A, B) & Rates(B, A) & {s}Trusts(A, B) -> {s}Trusts(B, A) ^2" for s in ("", "!")]
    rules += [f"1: Trusts(A, B) = {sign[fold > 1].mean():.3f} ^2"]

    def split(k):
        return {
            "Rates/2": {"observations": table(a[fold >= k], b[fold >= k])},
            "Trusts/2": open_predicate(a, b, sign, fold > k, fold == k, fold == k),
        }

    return rules, split(1), split(0), {"Trusts/2": "AUCEvaluator"}


def jester(rng):
    def split(name):
        user, joke, rating = read(f"jester/{name}_observed.txt")
        hidden = read(f"jester/{name}_hidden.txt")
        users, u = np.unique(user, return_inverse=True)
        jokes, j = np.unique(joke, return_inverse=True)
        user_mean, joke_mean = (np.bincount(i, rating) / np.bincount(i) for i in (u, j))
        residual = np.zeros((len(users), len(jokes)))
        residual[u, j] = rating - user_mean[u] - joke_mean[j] + rating.mean()
        nearest = np.argsort(-np.corrcoef(residual.T), axis=1)[:, 1:11]
        return {
            "Alike/2": {"observations": table(np.repeat(jokes, 10), jokes[nearest.ravel()])},
            "UserMean/1": {"observations": table(users, user_mean.round(4))},
            "JokeMean/1": {"observations": table(jokes, joke_mean.round(4))},
            "Rating/2": {
                "observations": table(user, joke, rating),
                "targets": table(*hidden[:2]),
                "truth": table(*hidden),
            },
        }

    rules = [
        "1: Alike(J, K) & Rating(U, J) -> Rating(U, K) ^2",
        "1: Rating(U, J) <= UserMean(U) ^2",
        "1: Rating(U, J) >= UserMean(U) ^2",
        "1: Rating(U, J) <= JokeMean(J) ^2",
        "1: Rating(U, J) >= JokeMean(J) ^2",
        "1: Rating(U, J) = 0.5 ^2",
    ]
    return rules, split("learn"), split("infer"), {"Rating/2": "ContinuousEvaluator"}


def drugs(rng):
    kinds = {
        path.stem.split("_")[1].title(): path for path in sorted(data_folder().glob("drugs/similarity_*"))
    }
    similar = {f"{kind}/2": {"observations": table(*read(path))} for kind, path in kinds.items()}

    def split(name):
        return similar | {
            "Pair/2": {"observations": table(*read(f"drugs/{name}/valid_interactions_obs.txt"))},
            "Interacts/2": {
                "observations": table(*read(f"drugs/{name}/interacts_obs.txt")),
                "targets": table(*read(f"drugs/{name}/interacts_target.txt")),
                "truth": table(*read(f"drugs/{name}/interacts_truth.txt")),
            },
        }

    rules = [
        f"1: {kind}(A, B) & Interacts(A, C) & Pair(B, C) & (A != B) -> Interacts(B, C) ^2" for kind in kinds
    ] + ["1: !Interacts(A, B) ^2", "1: Interacts(A, B) = Interacts(B, A) ^2"]
    return rules, split("learn"), split("infer"), {"Interacts/2": "AUCEvaluator"}


DATASETS = {
    "cora": partial(citations, "cora"),
    "citeseer": partial(citations, "citeseer"),
    "epinions": epinions,
    "jester": jester,
    "drugs": drugs,
}


def write(name, folder, seed=0, linear=False, infer_only=False):
    """Write the program and return the path of its config."""
    rules, learn, infer, evaluators = DATASETS[name](np.random.default_rng(seed))
    splits = {"infer": infer} if infer_only else {"learn": learn, "infer": infer}
    return write_program(folder, rules, splits, evaluators, linear)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", choices=DATASETS)
    parser.add_argument("folder")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--linear", action="store_true", help="linear hinges instead of squared")
    parser.add_argument("--infer-only", action="store_true", help="leave out the learn split")
    print(write(**vars(parser.parse_args())))
