"""The rule language: what parses, what is refused, and where PSL reads a rule otherwise."""

import random
import re
import warnings

import numpy as np
import pytest

import pgmjax as pj


def distance(rule, p, q=0.0):
    """A rule's distance to satisfaction when P('a') is `p` and Q('a') is `q`."""
    return float(
        pj.Program(f"1: {rule}\n0: P(X) & Q(X) -> Q(X)")
        .ground(targets={"P": ["a"], "Q": ["a"]})
        .mrf.energy([p, q])
    )


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("1 - P(X) <= 0", 0.4),
        ("P(X) / 2 + Q(X) <= 0", 0.5),
        ("P(X) / 2 + 0.5 * Q(X) <= 0", 0.4),
        ("P(X) + -0.5 * Q(X) <= 0", 0.5),
        ("P(X) - (Q(X) - 0.1) <= 0", 0.5),
        ("(1 + 2) P(X) <= 2 * 3 / 12", 1.3),
        ("@Max[1, 2] P(X) >= @Min(3, 2e0) - 1.0E-1", 0.7),
        ("P(X)-Q(X)<=-1", 1.4),
        ("P(X) >= 1 - 0.2 + 0.1", 0.3),
        ("P(X) + 2 * (X != 'b') >= 0.9", 0.3),
        ("P(X)\n -1 * Q(X) <= 0", 0.4),
        ("0 <= Q(X)\n - 2 P(X)", 1.0),
        ("!!P(X)->Q(X)^2", 0.16),
        ("Q(X)|!P(X)|(X=='b')", 0.4),
    ],
)
def test_meaning(rule, expected):
    assert distance(rule, 0.6, 0.2) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("1 + 2 * P(X) <= 0", 2.2),
        ("Q(X) - 0.2 + 0.5 P(X) <= 0", 0.3),
        ("P(X) / 2 + 1 <= 0", 1.3),
        ("P(X) - 0.2 + 0.3 <= 0", 0.7),
        ("P(X) / 2 / 3 <= 0", 0.1),
    ],
)
def test_ordinary_precedence_where_psl_is_greedy(rule, expected):
    with pytest.warns(pj.ProgramWarning, match="ordinary precedence"):
        assert distance(rule, 0.6, 0.2) == pytest.approx(expected)


@pytest.mark.parametrize("first", ["1: P(X) -> Q(X)", "1: P(X) = 0.3", "1: !P(X)"])
@pytest.mark.parametrize("second", ["-1 * K(X, +Y) = -1 .", "K(X, +Y) = 1 .", "P(X) -> Q(X) ."])
def test_a_hard_rule_on_the_next_line_is_a_new_rule(first, second):
    assert str(pj.Program(f"{first}\n{second}")).splitlines() == [f"1.0{first[1:]}", second]


def test_a_contrapositive_is_a_repeat():
    with pytest.warns(pj.ProgramWarning, match="counts both"):
        pj.Program("1: P(X) -> Q(X)\n2: !Q(X) -> !P(X)")


@pytest.mark.parametrize(
    ("text", "column", "message"),
    [
        ("1: P(X -> Q(X)", 8, "expected ')' or ','; found '->'"),
        ("P(X) -> Q(X)", 13, "the '.' that ends a hard rule"),
        ("1: P(X, 1) -> Q(X)", 9, "a quoted constant"),
        ("1: P(X) < 1", 9, "'<=', '>=', '='"),
        ("1: P(X) -> Q(X) ^3", 17, "expected '^1' or '^2'"),
        ("1: P('a) -> Q(X)", 6, "a closing quote"),
        ("1: P(_) -> Q(X)", 6, "no wildcard"),
        ("-1: !P(X)", 1, "not negative"),
        ("1e999: !P(X)", 1, "finite"),
        ("1: P(X) | Q(X) -> R(X)", 4, "not a disjunction"),
        ("1: !(P(X) & Q(X))", 6, "not a conjunction"),
        ("1: P(X)", 4, "nothing binds the variable X"),
        ("1: !P('a')", 4, "needs a variable"),
        ("1: !P(+X)", 5, "only appear in an arithmetic"),
        ("1: -P(X) <= 1", 5, "expected a number"),
        ("1: P(X) * 2 <= 1", 11, "coefficient before its atom"),
        ("1: 2 * (P(X) + Q(X)) <= 1", 8, "coefficient * Atom / coefficient"),
        ("1: !P(X) <= 1", 4, "coefficient * Atom / coefficient"),
        ("1: P(X) / (1 - 1) <= 1", 11, "division by zero"),
        ("1: 1 <= 2", 4, "needs an atom"),
        ("1: P(+X) + Q(+X) <= 1", 4, "only once"),
        ("1: P(X) / |X| <= 1", 11, "needs a summation variable"),
        ("1: P(+X, +Y) <= 1 {X: Q(Y)}", 19, "not Y"),
        ("1: !P(X) {X: Q(X)}", 10, "only an arithmetic rule"),
        ("1: " + " + ".join(["P(X)"] * 201) + " <= 1", 4, "200 atoms at most"),
        ("1: " + "(" * 5000 + "P(X)", 54, "nest"),
    ],
)
def test_errors_name_line_column_and_cause(text, column, message):
    with pytest.raises(pj.InputError, match=f"^line 3, column {column}: .*{re.escape(message)}"):
        pj.Program(f"# a comment\n1: !P(X) ^2\n{text}")


def test_mangled_rules_parse_or_raise_input_error():
    rng = random.Random(0)
    seeds = [
        "2.5: A(X, 'b') & !B(X) & (X != Y) & A(X, Y) -> C(Y) | ~D(X) ^2",
        "@Min[|K|, 2] * A(X, +K) / (1 + 2) - (B(X) - 0.5) + (X % 'a') >= 1e-1 . {K: C(K) & (!D(K)|E(X, K))}",
    ]
    outcomes = set()
    for _ in range(3000):
        tokens = re.findall(r"\w+|\S", rng.choice(seeds))
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(tokens))
            tokens[at : at + rng.randint(0, 5)] = rng.sample(tokens, rng.randint(0, 1))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", pj.ProgramWarning)
                program = pj.Program("".join(tokens))
                assert [r.formula for r in pj.Program(str(program)).rules] == [
                    r.formula for r in program.rules
                ]
            outcomes.add("parsed")
        except pj.InputError:
            outcomes.add("refused")
    assert outcomes == {"parsed", "refused"}


def test_saved_programs_load_again(tmp_path):
    program = pj.Program(
        "1: A(X, 'it\\'s # 1') /* why */\n -> B(X) ^2\n0.5 B(+X) <= 1. {X: A(X, 'b')}\n2: !B(X)"
    )
    program.with_weights([1e-7, 1e22]).save(tmp_path / "model.psl")
    assert (tmp_path / "model.psl").read_text().splitlines() == [
        "1e-07: A(X, 'it\\'s # 1') -> B(X) ^2",
        "0.5 B(+X) <= 1 . {X: A(X, 'b')}",
        "1e22: !B(X)",
    ]
    np.testing.assert_array_equal(pj.Program.load(tmp_path / "model.psl").weights, [1e-7, 1e22])
