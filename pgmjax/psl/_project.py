"""A PSL project: rules, data and options from the files that PSL reads."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Self

from numpy.typing import ArrayLike

from .._errors import InputError
from .._files import FilePath
from ._config import PARTITIONS, PHASES, Config, Declaration, read_data_file, read_runtime_config
from ._functions import Computed, Functions
from ._grounder import ground
from ._grounding import Grounding
from ._options import Options
from ._program import Program
from ._rules import reweighted
from ._schema import INTEGER, TEXT, Predicate, split_arity


class Project:
    """A program with its data, as a PSL config describes it.

    Attributes:
        program: The rules that inference uses.
    """

    def __init__(self, config: Config, options: Mapping[str, object] | None = None):
        self._config = config
        self._options = Options(config.sections["all"].options) | (options or {})
        self.program = self.program_for("infer")

    @classmethod
    def load(cls, path: FilePath, *, options: Mapping[str, object] | None = None) -> Self:
        """Read PSL 2.4's runtime config, in JSON or YAML. `options` override the file's, like PSL's `-D`."""
        if Path(path).suffix.lower() not in (".json", ".yaml", ".yml"):
            raise InputError(
                f"{path}: a config must end in .json or .yaml; a .data file goes with a .psl model"
            )
        return cls(read_runtime_config(Path(path)), options)

    @classmethod
    def load_legacy(
        cls, model: FilePath, data: FilePath, *, options: Mapping[str, object] | None = None
    ) -> Self:
        """Read PSL 2.3's pair of files: `model.psl` and `model.data`."""
        return cls(read_data_file(Path(data), Program.load(model).rules), options)

    def __repr__(self) -> str:
        return f"Project({self.program!r}, {len(self._config.predicates)} predicates)"

    def options(self, phase: str = "infer") -> Options:
        """The options in force during a phase."""
        return self._options | self._config.sections[phase].options

    def phases(self) -> list[str]:
        """Which of "learn" and "infer" PSL would run."""
        switches = {"learn": "runtime.learn", "infer": "runtime.inference"}
        phases = [
            phase for phase, name in switches.items() if self._options.flag(name, self._mentions(phase))
        ]
        return phases or ([] if self._options.text("runtime.inference") else ["infer"])

    def unused_options(self) -> list[str]:
        """The options that nothing has consulted so far."""
        given = {
            *self._options.values,
            *(name for section in self._config.sections.values() for name in section.options),
        }
        return sorted(given - self._options.consulted)

    def ground(
        self,
        phase: str = "infer",
        *,
        inputs: Sequence[str] = (),
        functions: Functions | None = None,
        evaluators: Sequence[str] = (),
    ) -> Grounding:
        """Ground the "infer", "learn" or "validation" split.

        `inputs` and `functions` are as in `Program.ground`, and `evaluators` score all that has truth.
        A predicate that the config gives to Java needs one of the `functions`.
        """
        program, options = self.program if phase == "infer" else self.program_for(phase), self.options(phase)
        given = {split_arity(name)[0].upper() for name in functions or {}}
        predicates = [
            _predicate(declared, phase, options, evaluators)
            for declared in self._config.predicates
            if declared.name.upper() not in given or any(declared.tables.values())
        ]
        rules, drop_missing = options.rules_to_solve(program.rules), not options.flag("pam.throw", True)
        typed = {
            declared.name.upper(): declared.types for declared in self._config.predicates if declared.types
        }
        computed = Computed(functions or {}, rules, predicates, typed, _default_type(options))
        return ground(rules, predicates, inputs, computed, drop_missing)

    def with_weights(self, weights: ArrayLike) -> Self:
        """The project with weights learned for `program_for("learn")`, whose rules inference then keeps."""
        sections = self._config.sections
        learned = reweighted([*sections["all"].rules, *sections["learn"].rules], weights)
        changes = {
            "all": replace(sections["all"], rules=learned),
            "learn": replace(sections["learn"], rules=[]),
        }
        project = copy(self)
        project._config = replace(self._config, sections=sections | changes)
        project.program = project.program_for("infer")
        return project

    def program_for(self, phase: str) -> Program:
        """The rules of a phase."""
        if phase not in PHASES:
            raise InputError(f"unknown phase {phase!r}; expected one of {', '.join(PHASES)}")
        sections = self._config.sections
        cleared = phase == "infer" and self.options().flag("runtime.inference.clearrules")
        return Program(
            [
                *([] if cleared else sections["all"].rules),
                *sections["learn" if phase == "validation" else phase].rules,
            ]
        )

    def _mentions(self, phase: str) -> bool:
        section = self._config.sections[phase]
        has_data = (
            declared.tables.get((part, phase)) for declared in self._config.predicates for part in PARTITIONS
        )
        return bool(section.rules or section.options or any(has_data))


def _default_type(options: Options) -> str:
    return INTEGER if options.flag("runtime.db.intids") else TEXT


def _predicate(
    declared: Declaration, phase: str, options: Options, more_evaluators: Sequence[str]
) -> Predicate:
    if declared.is_function:
        raise InputError(
            f"the predicate {declared.name} is computed by Java, which is not supported; give its values as "
            f"observations, or in Python ground with functions={{{declared.name!r}: ...}}"
        )
    observations, targets, truth = (
        [table for split in ("all", phase) for table in declared.tables.get((partition, split), [])]
        for partition in PARTITIONS
    )
    evaluators = [(options | own).evaluator(name) for name, own in declared.evaluations]
    evaluators += [options.evaluator(name) for name in more_evaluators if truth]
    for evaluator in evaluators:
        evaluator.entity_positions(declared.arity)  # fail before the solve, not after it
    return Predicate(
        declared.name,
        declared.types or (_default_type(options),) * declared.arity,
        declared.force_open or bool(targets),
        observations,
        targets,
        truth,
        list(dict.fromkeys(evaluators)),
    )
