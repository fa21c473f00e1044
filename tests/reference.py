"""Independent answers: random problems, and their optimum by Clarabel's interior-point method."""

from dataclasses import dataclass, replace
from itertools import permutations, product

import clarabel
import numpy as np
from scipy import sparse
from scipy.special import softmax

import pgmjax as pj


@dataclass
class Arrays:
    """The arguments of `HingeMRF.from_arrays`, with one weight for each term."""

    matrix: np.ndarray
    offsets: np.ndarray
    weights: np.ndarray
    squared: np.ndarray
    inequalities: tuple
    equalities: tuple
    feasible: np.ndarray | None = None

    def mrf(self, inputs=None):
        """`inputs` take the place of the last atoms."""
        hard = {"inequalities": self.inequalities, "equalities": self.equalities}
        return pj.HingeMRF.from_arrays(
            self.matrix, self.offsets, self.weights, squared=self.squared, inputs=inputs, **hard
        )

    def given(self, values):
        """The problem over the first atoms, with the last ones fixed."""
        count = self.matrix.shape[1] - len(values)
        hard = (
            (rows[:, :count], bounds - rows[:, count:] @ values)
            for rows, bounds in (self.inequalities, self.equalities)
        )
        return Arrays(
            self.matrix[:, :count],
            self.offsets + self.matrix[:, count:] @ values,
            self.weights,
            self.squared,
            *hard,
        )

    def smoothed_optimum(self, width):
        """Huber's hinge is a squared one, less a slack that has a linear cost."""
        count, linear = self.matrix.shape[1], ~self.squared
        slack = np.eye(len(linear))[:, linear] * (abs(self.matrix).sum(1) + abs(self.offsets))[:, None]
        return Arrays(
            np.block([[self.matrix, -slack], [0 * self.matrix[linear], slack[linear]]]),
            np.r_[self.offsets, np.zeros(linear.sum())],
            np.r_[np.where(linear, self.weights / (2 * width), self.weights), self.weights[linear]],
            np.r_[np.ones(len(linear), bool), np.zeros(linear.sum(), bool)],
            *(
                (np.pad(rows, [(0, 0), (0, linear.sum())]), bounds)
                for rows, bounds in (self.inequalities, self.equalities)
            ),
        ).optimum()[:count]

    def energy(self, y):
        return self.weights @ np.maximum(self.matrix @ np.asarray(y, float) + self.offsets, 0) ** (
            1 + self.squared
        )

    def violation(self, y):
        (g, h), (e, f) = self.inequalities, self.equalities
        return np.r_[0, g @ np.asarray(y, float) - h, abs(e @ np.asarray(y, float) - f)].max()

    def optimum(self):
        """The best state, or None. Each hinge is a variable above its affine part and 0."""
        (g, h), (e, f) = self.inequalities, self.equalities
        m, n = self.matrix.shape
        rows = [[e, None], [g, None], [self.matrix, -sparse.eye(m)], [None, -sparse.eye(m)]]
        rows += [[-sparse.eye(n), None], [sparse.eye(n), None]]
        constraints = sparse.block_array(
            [[x if x is None else sparse.coo_array(x) for x in row] for row in rows]
        )
        bounds = np.r_[f, h, -self.offsets, np.zeros(m + n), np.ones(n)]
        settings = clarabel.DefaultSettings()
        settings.verbose = False
        settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-12
        result = clarabel.DefaultSolver(
            sparse.diags_array(np.r_[np.zeros(n), 2 * self.weights * self.squared]).tocsc(),
            np.r_[np.zeros(n), self.weights * ~self.squared],
            constraints.tocsc(),
            bounds,
            [clarabel.ZeroConeT(len(f)), clarabel.NonnegativeConeT(len(bounds) - len(f))],
            settings,
        ).solve()
        if "Infeasible" in str(result.status):
            return None
        assert "Solved" in str(result.status), result.status
        return np.array(result.x[:n])


def random_arrays(seed, atoms=12, terms=40, squared_share=0.5, decades=1.0, priors=True, widest=4):
    """A feasible problem with every kind of term. With `priors`, its optimum is unique."""
    rng = np.random.default_rng(seed)
    inside = rng.random(atoms)
    inside[1] = inside[0]

    def rows(count, narrowest=1):
        matrix = np.zeros((count, atoms))
        for row in matrix:
            columns = rng.choice(atoms, rng.integers(narrowest, widest + 1), replace=False)
            row[columns] = rng.choice([-1, 1], len(columns)) * rng.choice(
                [1, 1, rng.uniform(0.2, 3)], len(columns)
            )
        return matrix

    matrix = rows(terms)
    offsets = -matrix @ rng.uniform(-0.2, 1.2, atoms) + rng.normal(0, 0.3, terms)
    matrix[-2:], offsets[-2:] = matrix[:2] * [[1], [-1]], offsets[:2] * [1, -1]  # for presolve to merge
    squared = rng.random(terms) < squared_share
    if priors:
        matrix = np.r_[matrix, np.eye(atoms)]
        offsets, squared = np.r_[offsets, np.zeros(atoms)], np.r_[squared, np.ones(atoms, bool)]
    g, e = rows(atoms // 3), rows(atoms // 6 + 1, narrowest=2)
    e[0] = np.eye(atoms)[0] - np.eye(atoms)[1]
    weights = 10 ** rng.uniform(-decades, decades, len(offsets))
    return Arrays(
        matrix,
        offsets,
        weights,
        squared,
        (g, g @ inside + rng.uniform(0, 0.1, len(g))),
        (e, e @ inside),
        inside,
    )


def with_disjoint_sums(problem):
    """Replaces the hard rules by a tie and three sums of different kinds."""
    rows = np.zeros((4, problem.matrix.shape[1]))
    rows[0, :2], rows[1, 1:4], rows[2, 4:7], rows[3, 7:10] = [1, -1], 1, [2, 0.5, -1], 1
    rows[2, -1] = 0.3
    return replace(
        problem, equalities=(rows[:3], np.array([0, 1, 0.6])), inequalities=(rows[3:], np.array([0.5]))
    )


TOPICS = """
    2: Classifier(D, T) -> Topic(D, T) ^2
    1: Cites(A, B) & Topic(A, T) -> Topic(B, T) ^2
    0.1: !Topic(D, T) ^2
    Topic(D, +T) = 1 .
"""


def topics(seed, papers=12, links=20, rules=TOPICS):
    """A grounding with noisy scores as its input, and links that mostly join papers on one topic."""
    rng = np.random.default_rng(seed)
    label, atoms = rng.integers(3, size=papers), list(product(range(papers), range(3)))
    scores = softmax(rng.normal(size=(papers, 3)) + np.eye(3)[label], axis=1)
    pairs = [(a, b) for a, b in permutations(range(papers), 2) if label[a] == label[b] or rng.random() < 0.05]
    return pj.Program(rules).ground(
        observations={
            "Cites": rng.permutation(pairs)[:links].tolist(),
            "Classifier": [(paper, topic, scores[paper, topic]) for paper, topic in atoms],
        },
        targets={"Topic": atoms},
        truth={"Topic": [(paper, topic, int(label[paper] == topic)) for paper, topic in atoms]},
        inputs=["Classifier"],
    )
