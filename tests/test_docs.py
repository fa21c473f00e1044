"""The examples in the README, the manual and the notebooks run."""

import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def examples(path):
    text = path.read_text("utf-8")
    if path.suffix == ".md":
        return re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    return ["".join(cell["source"]) for cell in json.loads(text)["cells"] if cell["cell_type"] == "code"]


PAGES = [
    path
    for glob in ("README.md", "docs/*.md", "notebooks/*.ipynb")
    for path in ROOT.glob(glob)
    if examples(path)
]


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(PAGES), ids=lambda path: path.name)
def test_examples_run_and_their_solutions_are_certified(path):
    names = {}
    for code in examples(path):
        exec(compile(code, str(path), "exec"), names)
    assert any("assert " in code for code in examples(path)) or "solution" in names
    assert "solution" not in names or names["solution"].gap <= 1e-4


def test_ci_runs_the_readmes_test_command():
    command = re.search(r".*pytest.*", (ROOT / "README.md").read_text("utf-8"))[0]
    assert command in (ROOT / ".ci" / "run").read_text()
