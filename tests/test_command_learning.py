"""`pgmjax psl --learn`."""

import json
from pathlib import Path

import pytest

import pgmjax as pj

RULES = ["1: Sunny(X) -> Bloom(X) ^2", "1: !Bloom(X) ^2", "Bloom(X) <= 0.9 ."]
PLOTS = [f"p{i}" for i in range(60)]
PREDICATES = {
    "Sunny/1": {"observations": {"learn": [[plot, 1] for plot in PLOTS], "infer": [["new", 0.8]]}},
    "Bloom/1": {
        "targets": {"learn": [[plot] for plot in PLOTS], "infer": [["new"]]},
        "truth": {"learn": [[plot, 0.75] for plot in PLOTS]},
    },
}


@pytest.fixture
def run(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(flags, **changes):
        Path("model.json").write_text(json.dumps({"rules": RULES, "predicates": PREDICATES} | changes))
        status, printed, log = command("psl", "-c", "model.json", *flags.split())
        assert status == 0, log
        return printed, log

    return run


def inferred():
    return float(Path("out/BLOOM.txt").read_text().split()[1])


def test_a_learn_split_trains_the_weights_that_inference_uses(run):
    run("-o out --report run.json --groundrules ground.txt")
    program, report = pj.Program.load("out/learned.psl"), json.loads(Path("run.json").read_text())
    sunny, prior = program.weights
    assert sunny / prior == pytest.approx(3, rel=0.1) and len(program.rules) == 3
    assert inferred() == pytest.approx(0.8 * sunny / (sunny + prior), abs=1e-3)
    assert report["learning"]["weights"] == [sunny, prior] and report["learning"]["loss"] == "squared_error"
    assert f"\n{float(sunny)}\t" in Path("ground.txt").read_text()


def test_psls_learners_select_a_loss_and_their_options_are_listed(run):
    options = {
        "gradientdescent.stepsize": 1,
        "admmreasoner.stepsize": 2,
        "runtime.learn.output.model.path": "w.psl",
    }
    _, log = run("--learn org.linqs.psl.StructuredPerceptron -D runtime.inference=false", options=options)
    assert "the perceptron loss, the nearest to PSL's StructuredPerceptron" in log
    assert "unused learner options: gradientdescent.stepsize\n" in log
    assert "cannot change the answer: admmreasoner.stepsize\n" in log
    assert pj.Program.load("w.psl").weights[0] > 1


def test_inference_keeps_the_learn_rules_unless_told_to_clear_them(run):
    sections = {
        "rules": RULES[:1],
        "learn": {"rules": RULES[1:]},
        "infer": {"rules": ["0.5: Bloom(X) = 0.1 ^2"]},
    }
    run("-o out", **sections)
    sunny, prior = pj.Program.load("out/learned.psl").weights
    assert inferred() == pytest.approx((0.8 * sunny + 0.05) / (sunny + prior + 0.5), abs=1e-3)
    run("-o out -D runtime.inference.clearrules=true", **sections)
    assert inferred() == pytest.approx(0.1, abs=1e-3)


def test_relaxed_hard_rules_stay_hard_in_the_learned_rules(run):
    printed, _ = run("-D inference.relax=true -D runtime.inference=false")
    assert [rule.weight is None for rule in pj.Program(printed).rules] == [False, False, True]


def test_psl_2_3_writes_beside_the_model(command, tmp_path):
    (tmp_path / "m.psl").write_text("\n".join(RULES))
    (tmp_path / "m.data").write_text("""
        predicates: {Sunny/1: closed, Bloom/1: open}
        observations: {Sunny: plots.txt}
        targets: {Bloom: plots.txt}
        truth: {Bloom: truth.txt}
    """)
    (tmp_path / "plots.txt").write_text("\n".join(PLOTS))
    (tmp_path / "truth.txt").write_text("".join(f"{plot}\t0.75\n" for plot in PLOTS))
    assert command("psl", "-m", tmp_path / "m.psl", "-d", tmp_path / "m.data", "--learn")[:2] == (0, "")
    sunny, prior = pj.Program.load(tmp_path / "m-learned.psl").weights
    assert sunny / prior == pytest.approx(3, rel=0.1)
