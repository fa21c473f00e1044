"""The learning phase of `pgmjax psl`."""

import argparse
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import InputError
from ..psl._learners import choose_learner, learner_options
from ..psl._project import Project
from ._startup import wait_for_jax


class Learning:
    """Grounds the `learn` split at once, and learns when it is run."""

    def __init__(self, project: Project, flags: argparse.Namespace, folder: Path | None):
        options = project.options("learn")
        self.learner, self.program = choose_learner(options), project.program_for("learn")
        self.path = options.text("runtime.learn.output.model.path") or _default_path(flags.model, folder)
        self.max_steps = flags.max_steps
        if not len(self.program.weights):
            raise InputError("there is nothing to learn: no rule has a weight")
        self.grounding = project.ground("learn")
        if np.isnan(self.grounding.truth).all():
            raise InputError(
                "there is nothing to learn from: no target of the `learn` or `all` split has truth. "
                "To infer with the weights as written, pass -D runtime.learn=false"
            )
        _ = self.grounding.presolved  # needs no JAX, so it overlaps with the import
        unused = ", ".join(learner_options(project.unused_options()))
        print(
            f"pgmjax: learning with {self.learner}{'; unused learner options: ' * bool(unused)}{unused}",
            file=sys.stderr,
        )

    def run(self) -> dict[str, Any]:
        """Learn, save the rules, and return what the report says of it."""
        wait_for_jax()
        from .. import ADMM, Status, fit, losses
        from .._fit import TRAINING_TOLERANCE

        # Options may have given hard rules a weight, which is not the program's to learn.
        pairs = zip(self.program.rules, self.grounding.names.rules, strict=True)
        own = np.array([rule.weight is not None for rule, solved in pairs if solved.weight is not None])
        solver = ADMM(tolerance=TRAINING_TOLERANCE, max_steps=self.max_steps)
        loss = partial(getattr(losses, self.learner.loss), solver=solver)
        result = fit(self.grounding.mrf, self.grounding.truth, loss=loss, learn={"weights": own})
        learned = self.program.with_weights(np.asarray(result.model.weights)[own])
        if self.path:
            learned.save(self.path)
        else:
            sys.stdout.write(str(learned))
        ending = "" if result.status == Status.converged else ", and was still falling"
        print(
            f"pgmjax: in {len(result.losses)} steps the loss went from {result.losses[0]:.6g} to "
            f"{result.losses[-1]:.6g}{ending}" + (f"; the rules are in {self.path}" if self.path else ""),
            file=sys.stderr,
        )
        return {
            "loss": self.learner.loss,
            "status": result.status.name,
            "losses": result.losses.tolist(),
            "weights": learned.weights.tolist(),
        }


def _default_path(model: Path | None, folder: Path | None) -> Path | None:
    if model:
        return model.with_name(f"{model.stem}-learned.psl")  # as in PSL 2.3
    return folder / "learned.psl" if folder else None
