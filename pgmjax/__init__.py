"""Fast, certified inference for continuous graphical models in JAX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._errors import InputError as InputError
    from ._errors import ProgramWarning as ProgramWarning
    from ._errors import SolveError as SolveError
    from .hinge._admm import ADMM as ADMM
    from .hinge._map_state import map_state as map_state
    from .hinge._mrf import HingeMRF as HingeMRF
    from .hinge._projected_gradient import ProjectedGradient as ProjectedGradient
    from .hinge._solution import Solution as Solution
    from .hinge._solution import Status as Status
    from .psl._evaluators import Evaluator as Evaluator
    from .psl._grounding import Grounding as Grounding
    from .psl._program import Program as Program
    from .psl._project import Project as Project

__version__ = "0.1.0"

# Names load on first use: the numeric core needs no DuckDB, and grounding needs no JAX.
_MODULES = {
    "ADMM": "hinge._admm",
    "Evaluator": "psl._evaluators",
    "Grounding": "psl._grounding",
    "HingeMRF": "hinge._mrf",
    "InputError": "_errors",
    "Program": "psl._program",
    "ProgramWarning": "_errors",
    "Project": "psl._project",
    "ProjectedGradient": "hinge._projected_gradient",
    "Solution": "hinge._solution",
    "SolveError": "_errors",
    "Status": "hinge._solution",
    "map_state": "hinge._map_state",
}
__all__ = list(_MODULES)  # pyright: ignore[reportUnsupportedDunderAll]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'pgmjax' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f".{_MODULES[name]}", __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
