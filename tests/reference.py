"""Independent answers: random problems, and their optimum by Clarabel's interior-point method."""

from dataclasses import dataclass

import clarabel
import numpy as np
from scipy import sparse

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

    def mrf(self):
        hard = {"inequalities": self.inequalities, "equalities": self.equalities}
        return pj.HingeMRF.from_arrays(self.matrix, self.offsets, self.weights, squared=self.squared, **hard)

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
        matrix, offsets, weights, squared, (g, g @ inside + rng.uniform(0, 0.1, len(g))), (e, e @ inside)
    )
