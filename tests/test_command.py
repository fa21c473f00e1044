"""`pgmjax psl`, its config files and its flags."""

import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest

import pgmjax as pj
from benchmarks import datasets, workloads
from pgmjax._progress import Progress

RULES = ["3: Sunny(X) -> Bloom(X) ^2", "1: !Bloom(X) ^2"]
PREDICATES = {"Sunny/1": {"observations": [["07", 0.8]]}, "Bloom/1": {"targets": [["07"]]}}


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(**changes):
        Path("model.json").write_text(json.dumps({"rules": RULES, "predicates": PREDICATES} | changes))
        return "model.json"

    return write


def test_prints_atoms_without_an_output_folder(command, config):
    assert command("psl", "-c", config())[:2] == (0, "BLOOM('07') = 0.6\n")
    assert command("psl", "-c", config(), "-int")[:2] == (0, "BLOOM('7') = 0.6\n")


def test_yaml_and_json_scalars_stay_text(command, tmp_path):
    rows = "[409_0, 0.4], [07, 0.8], [no, 1], [1.0, 0], [null, 0]"
    (tmp_path / "m.yaml").write_text(f"""
        rules: {json.dumps(RULES)}
        predicates:
          Sunny/1: {{observations: [{rows}]}}
          Bloom/1: {{targets: [{rows}]}}
          Idle/1:
          Spare/1: {{observations: null, force-open: no}}
        options: ~
    """)
    rows = r"""[07, +0.8], [1.0, .4], [1, 0], ['it\'s "\u00e9"', 1],"""
    predicates = f"'Sunny/1': {{'observations': [{rows}]}}, 'Bloom/1': {{'targets': [{rows}]}}"
    (tmp_path / "m.json").write_text(f"\ufeff{{'rules': {RULES}, 'predicates': {{{predicates}}}}}", "utf-8")
    for name, expected in {
        "m.yaml": "409_0\t0.3\n07\t0.6\nno\t0.75\n1.0\t0.0\nnull\t0.0\n",
        "m.json": '07\t0.6\n1.0\t0.3\n1\t0.0\nit\'s "é"\t0.75\n',
    }.items():
        assert command("psl", "-c", tmp_path / name, "-o", tmp_path)[0] == 0
        assert (tmp_path / "BLOOM.txt").read_text("utf-8") == expected


def test_the_files_and_flags_of_psl_2_3(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    for name, text in {
        "m.psl": "\n".join(RULES),
        "data/m.data": "predicates:\n  Sunny: [closed, block, types: [UniqueStringID]]\n  Bloom/1: open\n"
        "observations: {Sunny: [s1.txt, s2.txt]}\ntargets: {Bloom: b.txt}\ntruth: {bloom: s1.txt}",
        "data/s1.txt": "a\t0.8",
        "data/s2.txt": "b\t0.4",
        "data/b.txt": "a\nb",
        "psl.properties": "# comment\ndiscreteevaluator.threshold = 0.7\nlog4j.threshold=DEBUG",
    }.items():
        Path(name).write_text(text)
    status, printed, log = command(
        *shlex.split(
            "psl -m m.psl -d data/m.data --infer -o out -p psl.properties -4j x --postgres --h2path y"
        ),
        *shlex.split("--eval org.linqs.psl.evaluation.DiscreteEvaluator --satisfaction s.txt --groundrules"),
    )
    assert status == 0
    assert Path("out/BLOOM.txt").read_text() == "a\t0.6\nb\t0.3\n"
    assert "3.0\ttrue\t( ~( SUNNY('a') ) | BLOOM('a') )\n" in printed and "Accuracy: 0.000000" in printed
    assert "3.0\ttrue\t( ~( SUNNY('a') ) | BLOOM('a') )\t0.96\n" in Path("s.txt").read_text()
    assert "--h2path, --postgres, --log4j, log4j.threshold" in log


def test_options_are_honoured_or_listed(command, config):
    options = {
        "runtime.inference.output.results.dir": "a",
        "admmreasoner.stepsize": 2,
        "runtime.db.type": "H2",
    }
    status, _, log = command(
        "psl", "-c", config(options=options), "-D", "runtime.inference.output.results.dir=b"
    )
    assert status == 0 and Path("b/BLOOM.txt").exists() and not Path("a").exists()
    assert "cannot change the answer: admmreasoner.stepsize, runtime.db.type\n" in log

    hard = config(rules=[*RULES, "Bloom(X) <= 0 ."])
    assert float(command("psl", "-c", hard)[1].split()[-1]) == pytest.approx(0, abs=1e-4)
    assert float(command("psl", "-c", hard, "-i", "SGDInference")[1].split()[-1]) == pytest.approx(
        2.4 / 304, abs=1e-6
    )
    cleared = config(
        infer={"rules": ["1: Bloom(X) = 0.25 ^2"], "options": {"runtime.inference.clearrules": True}}
    )
    assert command("psl", "-c", cleared)[1] == "BLOOM('07') = 0.25\n"


@pytest.mark.parametrize(
    ("changes", "flags", "message"),
    [
        ({"rule": []}, "", "unknown key 'rule'; expected 'rules'"),
        ({"predicates": {"Bloom": {}}}, "", "expected one arity"),
        ({"predicates": {"Bloom/1": {"arity": 2}}}, "", "found 1 and 2"),
        ({"predicates": {"Bloom/1": {"targets": "b.txt"}}}, "", "targets: expected a list"),
        ({"predicates": {"Bloom/1": {}, "BLOOM/1": {}}}, "", "declared twice"),
        ({"predicates": {"Bloom/1": {"types": ["Date"]}}}, "", "unknown argument type 'Date'"),
        ({"predicates": {"Bloom/1": {"function": "a.B"}}}, "", "computed by Java"),
        ({"predicates": {"Bloom/1": {"type": "DeepPredicate"}}}, "", "deep model"),
        ({"predicates": {"Bloom/1": {"evaluations": ["Best"]}}}, "", "unknown evaluator 'Best'"),
        (
            {"rules": [], "predicates": {"P/1": {"targets": [["a"], ["b", 2]]}}},
            "",
            "P/1: targets, item 2: the value 2",
        ),
        ({"rules": "none.psl"}, "", "none.psl: No such file"),
        ({"rules": ["1: !Bloom(X"]}, "", "rule 1, line 1, column 12: expected"),
        ({"learn": {"rules": ["1: !Sunny(X)"]}}, "", "nothing to learn from"),
        ({"rules": ["Bloom(X) <= 0.5 ."]}, "--learn", "no rule has a weight"),
        ({}, "--learn Guessing", "unknown learner 'Guessing'"),
        ({}, "-D inference.skip=true", "inference.skip is not supported"),
        ({}, "-D pam.throw=maybe", "must be true or false"),
        ({}, "-D oops", "NAME=VALUE"),
        ({}, "-i LazyMPEInference", "LazyMPEInference is not supported"),
        ({}, "--tolerance 0", "tolerance"),
        ({}, "-m x.psl", "expected either --config"),
        ({}, "-o model.json", "is a file"),
    ],
)
def test_mistakes_get_a_short_message(command, config, changes, flags, message):
    status, printed, log = command("psl", "-c", config(**changes), *flags.split())
    assert (status, printed) == (1, "")
    assert message in log and log.count("\n") <= 3


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.json", '{"rules": []\n "options": {}}', "line 2, column 2: expected ',' or '}'"),
        ("m.json", '{"rules": [],\n "rules": []}', "line 2: the key 'rules' is given twice"),
        ("m.json", '{"rules": "a\\b.psl\\q"}', "backslash must be doubled"),
        ("m.yaml", "rules: [\n", "line 2, column 1"),
        ("m.yaml", "rules:\n  - 1.0: P(X) = 1", "put the rule in quotes"),
    ],
)
def test_malformed_configs(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(pj.InputError, match=message):
        pj.Project.load(tmp_path / name)


def test_auc_counts_ties_evenly_and_says_so(command, config):
    bloom = {"targets": [["a"], ["b"]], "truth": [["a", 1], ["b", 0]], "evaluations": ["AUCEvaluator"]}
    _, printed, log = command("psl", "-c", config(predicates={"Sunny/1": {}, "Bloom/1": bloom}))
    assert "AUROC: 0.500000" in printed and "PSL's AUC for Bloom may differ" in log


def test_no_output_unless_all_of_it_is_good(command, config):
    Path("out").mkdir()
    Path("out/BLOOM.txt").write_text("earlier")
    tabbed = {"Sunny/1": {}, "Bloom/1": {"targets": [["a\tb"]]}}
    for changes, flags, expected_status, message in [
        (
            {"rules": [*RULES, "Bloom(X) >= 0.7 .", "Bloom(X) <= 0.2 ."]},
            [],
            3,
            "Bloom('07') <= 0.2, from the rule",
        ),
        ({"rules": [*RULES, "Bloom(X) >= 0.7 ."]}, ["--max-steps", 1], 3, "Raise --max-steps"),
        ({"predicates": tabbed}, [], 1, "holds a tab"),
        ({}, ["--report", "model.json/report.json"], 1, "cannot write"),
    ]:
        status, _, log = command("psl", "-c", config(**changes), "-o", "out", *flags)
        assert status == expected_status and message in log
        assert [(path.name, path.read_text()) for path in Path("out").iterdir()] == [("BLOOM.txt", "earlier")]


@pytest.mark.slow
def test_the_same_input_gives_the_same_bytes_in_new_processes(tmp_path):
    path = workloads.write("topics", 3000, tmp_path)
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache")}
    arguments = [sys.executable, "-m", "pgmjax", "psl", "-c", path]
    first, second = (
        subprocess.check_output(arguments, env=environment | {"PYTHONHASHSEED": seed}) for seed in "12"
    )
    assert first == second and first.count(b"TOPIC(") > 10_000


def test_demo_matches_pen_names_and_keeps_sisters_apart(command):
    status, printed, _ = command("demo")
    pairs = [" ".join(line.split()[1:]) for line in printed.splitlines()]
    assert status == 0 and "George Eliot Mary Ann Evans" in pairs and "Emily Brontë E. Bronte" in pairs
    assert "Anne Bronte" not in printed and "George Sand" not in printed


def test_progress_appears_only_for_slow_work(capsys, monkeypatch):
    monkeypatch.delenv("PGMJAX_PROGRESS", raising=False)
    with Progress("quick"):
        pass
    monkeypatch.setattr("pgmjax._progress.PATIENCE_SECONDS", 0.01)
    with Progress("slow") as progress:
        progress.detail = "step 7"
        time.sleep(0.5)
    printed, log = capsys.readouterr()
    assert printed == "" and log.startswith("pgmjax: slow step 7") and "quick" not in log


def test_the_numeric_core_and_the_grounder_load_separately():
    for names, absent in (
        ("pj.map_state, pj.RelationalModel", ["duckdb", "lark", "pandas"]),
        ("pj.Program", ["jax", "pandas"]),
    ):
        code = f"import sys, pgmjax as pj; {names}; print([m for m in {absent} if m in sys.modules])"
        assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.slow
@pytest.mark.skipif("PGMJAX_DATA" not in os.environ, reason="PGMJAX_DATA does not name the public data")
@pytest.mark.parametrize(
    ("name", "ground_rules", "energy", "metric", "score"),  # as PSL 2.4.0 reports them
    [
        ("cora", 49_787, 561.07, "accuracy", 0.833),
        ("jester", 1_049_584, 12_520.0, "mse", 0.0482),
        ("drugs", 964_173, 1_443.8, "auroc", 0.929),
    ],
)
def test_public_data(command, tmp_path, name, ground_rules, energy, metric, score):
    path = datasets.write(name, tmp_path, infer_only=True)
    assert command("psl", "-c", path, "-o", tmp_path, "--report", tmp_path / "run.json")[0] == 0
    report = json.loads((tmp_path / "run.json").read_text())
    assert report["ground_rules"] == ground_rules
    assert report["energy"] == pytest.approx(energy, rel=1e-3)
    assert next(iter(report["metrics"].values()))[metric] == pytest.approx(score, rel=0.015)
