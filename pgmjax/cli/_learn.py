"""The learning phase of `pgmjax psl`."""

import argparse
import sys
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from .._errors import InputError
from ..psl._grounding import Grounding
from ..psl._learners import choose_learner, learner_options
from ..psl._project import Project
from ._startup import compiling_roughly, wait_for_jax

if TYPE_CHECKING:
    from .._fit import FitResult

SMALL_PROBLEM, SMALL_INFERENCE = 4096, 50_000
"""With this few presolved variables and terms, training takes far less time than compiling it.

The setting that trades one for the other is global, so inference too must have few ground rules.
"""


class Learning:
    """Checks its settings at once, and learns when it is run."""

    def __init__(self, project: Project, flags: argparse.Namespace, folder: Path | None):
        options = project.options("learn")
        self.project, self.max_steps = project, flags.max_steps
        self.learner, self.program = choose_learner(options), project.program_for("learn")
        self.path = options.text("runtime.learn.output.model.path") or _default_path(flags.model, folder)
        if self.path and Path(self.path).is_dir():
            raise InputError(f"cannot save the learned rules as {self.path}: it is a folder")
        if not len(self.program.weights):
            raise InputError("there is nothing to learn: no rule has a weight")

    def run(self, inference_rules: int = 0) -> dict[str, Any]:
        """Learn, save the rules, and return what the report says of it."""
        started, grounding = time.perf_counter(), self._ground()
        unused = ", ".join(learner_options(self.project.unused_options()))
        _say(f"learning with {self.learner}" + (f"; unused learner options: {unused}" if unused else ""))
        weights, result = self._fit(grounding, inference_rules)
        learned = self.program.with_weights(weights)
        if self.path:
            learned.save(self.path)
        else:
            sys.stdout.write(str(learned))
        _say(
            f"in {len(result.losses)} steps the loss went "
            f"from {result.losses[0]:.6g} to {result.losses.min():.6g}"
            + ("" if result.status.name == "converged" else ", and was still falling")
            + (f"; the rules are in {self.path}" if self.path else "")
        )
        return {
            "loss": self.learner.loss,
            "status": result.status.name,
            "losses": result.losses.tolist(),
            "weights": learned.weights.tolist(),
            "seconds": time.perf_counter() - started,
        }

    def _ground(self) -> Grounding:
        grounding = self.project.ground("learn")
        if np.isnan(grounding.truth).all():
            raise InputError(
                "there is nothing to learn from: no target of the `learn` or `all` split has truth. "
                "To infer with the weights as written, pass -D runtime.learn=false"
            )
        _ = grounding.presolved  # needs no JAX, so it overlaps with the import
        return grounding

    def _fit(
        self, grounding: Grounding, inference_rules: int
    ) -> tuple[Float[np.ndarray, " rules"], "FitResult"]:
        wait_for_jax()
        from .. import ADMM, fit, losses
        from .._objective import TRAINING_TOLERANCE
        from ..hinge._solve import problem_size

        # Options may have given hard rules a weight, which is not the program's to learn.
        pairs = zip(self.program.rules, grounding.names.rules, strict=True)
        own = np.array([rule.weight is not None for rule, solved in pairs if solved.weight is not None])
        solver = ADMM(tolerance=TRAINING_TOLERANCE, max_steps=self.max_steps)
        loss = partial(getattr(losses, self.learner.loss), solver=solver)
        is_small = problem_size(grounding.mrf) <= SMALL_PROBLEM and inference_rules <= SMALL_INFERENCE
        with compiling_roughly() if is_small else nullcontext():
            result = fit(grounding.mrf, grounding.truth, loss=loss, learn={"weights": own})
        return np.asarray(result.model.weights)[own], result


def _default_path(model: Path | None, folder: Path | None) -> Path | None:
    if model:
        return model.with_name(f"{model.stem}-learned.psl")  # as in PSL 2.3
    return folder / "learned.psl" if folder else None


def _say(message: str) -> None:
    print(f"pgmjax: {message}", file=sys.stderr)
