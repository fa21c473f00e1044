"""Random programs against a grounder that tries every substitution."""

import itertools
import operator
import random
import warnings

import numpy as np
import pytest

import pgmjax as pj

DOMAIN = ["a", "b", "c"]
ARITY = {"Lit": 1, "Near": 2, "Bloom": 1, "Pair": 2}
CLOSED, OPEN = ["Lit", "Near"], ["Bloom", "Pair"]
COMPARISONS = {"!=": operator.ne, "==": operator.eq, "%": operator.lt}


def random_data(rng):
    observations, targets = {name: {} for name in ARITY}, {name: [] for name in OPEN}
    for name, arity in ARITY.items():
        for arguments in itertools.product(DOMAIN, repeat=arity):
            if name in OPEN and rng.random() < 0.65:
                targets[name].append(arguments)
            elif rng.random() < 0.7:
                observations[name][arguments] = rng.choice(
                    [0, 1, round(rng.random(), 2), round(rng.random(), 2)]
                )
    return observations, targets


def random_atom(rng, terms, names=tuple(ARITY)):
    name = rng.choice(names)
    return name, tuple(
        rng.choice(terms) if terms and rng.random() < 0.85 else "'a'" for _ in range(ARITY[name])
    )


def spell(atom):
    return f"{atom[0]}({', '.join(atom[1])})"


def bind(atom, values):
    return atom[0], tuple(values.get(term.lstrip("+"), term.strip("'")) for term in atom[1])


def variables_of(atoms):
    return sorted({term for _, terms in atoms for term in terms if term in "XYZ"})


def substitutions(names):
    return (dict(zip(names, values, strict=True)) for values in itertools.product(DOMAIN, repeat=len(names)))


def random_clause(rng):
    """The rule's text, and a function that yields each ground rule's distance and atoms."""
    negated = [("Bloom", ("X",))] if rng.random() < 0.5 else [("Near", ("X", "Y"))]
    negated += [random_atom(rng, "XYZ") for _ in range(rng.randint(0, 2))]
    names = variables_of(negated)
    plain = [random_atom(rng, names) for _ in range(rng.randint(1, 2))]
    left, symbol, right = rng.choice(names), rng.choice(list(COMPARISONS)), rng.choice([*names, "'b'"])
    compared = rng.random() < 0.4
    body = [
        *map(spell, negated),
        *[f"({left} {symbol} {right})"] * compared,
        *(f"!{spell(a)}" for a in plain[1:]),
    ]

    def ground(value):
        for values in substitutions(names):
            n, p = ([bind(atom, values) for atom in set(side)] for side in (negated, plain))
            passes = not compared or COMPARISONS[symbol](values[left], values.get(right, "b"))
            if passes and all(a in value for a in n) and all(a in value or a[0] in CLOSED for a in p):
                yield max(0, sum(value[a] for a in n) - sum(value.get(a, 0) for a in p) - len(n) + 1), n + p

    return f"{' & '.join(body)} -> {spell(plain[0])}", "", ground


def random_arithmetic(rng):
    plain = [(round(rng.uniform(-2, 2), 1), random_atom(rng, "XY")) for _ in range(rng.randint(0, 2))]
    summed = None
    if not plain or rng.random() < 0.6:
        summed = rng.choice(["Near", "Pair"]), tuple(rng.sample(["+K", rng.choice(["X", "Y", "'a'"])], 2))
    names = variables_of([atom for _, atom in plain] + [summed] * bool(summed))
    tests = [
        (rng.random() < 0.3, random_atom(rng, ["K", *names], CLOSED))
        for _ in range(rng.randint(0, 2) * bool(summed))
    ]
    connective, join = rng.choice([("&", all), ("|", any)])
    relation, constant, averaged = (
        rng.choice(["<=", ">=", "="]),
        round(rng.uniform(-0.5, 1.5), 1),
        rng.random() < 0.5,
    )
    terms = [f"{c} * {spell(atom)}" for c, atom in plain]
    terms += [f"{spell(summed)}{' / @Max[|K|, 1]' * averaged}"] if summed else []
    condition = f" {connective} ".join("!" * negate + spell(atom) for negate, atom in tests)

    def summands(values, value):
        place = summed[1].index("+K")
        matching = [
            a for n, a in value if n == summed[0] and (summed[1][1 - place] != "'a'" or a[1 - place] == "a")
        ]
        for k in sorted({arguments[place] for arguments in matching}):
            atom, truths = (
                bind(summed, values | {"K": k}),
                [(value.get(bind(a, values | {"K": k}), 0) > 0) != n for n, a in tests],
            )
            if (atom in value or atom[0] in CLOSED) and (not tests or join(truths)):
                yield atom

    def ground(value):
        for values in substitutions(names):
            atoms = [(c, bind(atom, values)) for c, atom in plain]
            if not all(atom in value for _, atom in atoms):
                continue
            if summed:
                if not any(bind(summed, values | {"K": k}) in value for k in DOMAIN):
                    continue
                kept = list(summands(values, value))
                atoms += [(1 / len(kept) if averaged else 1, atom) for atom in kept]
            excess = sum(c * value.get(atom, 0) for c, atom in atoms) - constant
            yield (
                {"<=": max(excess, 0), ">=": max(-excess, 0), "=": abs(excess)}[relation],
                [a for _, a in atoms],
            )

    return f"{' + '.join(terms)} {relation} {constant}", f"{{K: {condition}}}" * bool(tests), ground


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "with_inputs"), [(seed, seed >= 60) for seed in range(90)])
def test_random_programs_match_brute_force(seed, with_inputs):
    rng = random.Random(seed)
    observations, targets = random_data(rng)
    rules = [
        (
            rng.choice([None, 0.5, 2.0, 3.0]),
            rng.choice([1, 2]),
            *rng.choice([random_clause, random_arithmetic])(rng),
        )
        for _ in range(5)
    ]
    text = "\n".join(
        f"{w}: {body} ^{p} {filters}" if w else f"{body} . {filters}" for w, p, body, filters, _ in rules
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pj.ProgramWarning)
        rows = {
            name: [(*arguments, v) for arguments, v in table.items()] for name, table in observations.items()
        }
        filtered = "".join(filters for _, _, _, filters, _ in rules)
        inputs = [name for name in rows if with_inputs and f"{name}(" in text and f"{name}(" not in filtered]
        mrf = (
            pj.Program(text).ground(observations=rows, targets=targets, inputs=inputs, drop_missing=True).mrf
        )
    for name in inputs:
        assert mrf.inputs[name].tolist() == pytest.approx(list(observations[name].values()))
        observations[name] = {arguments: rng.choice([0, 1, rng.random()]) for arguments in observations[name]}
        mrf = mrf.with_inputs({name: list(observations[name].values())})

    free = [(name, arguments) for name in targets for arguments in targets[name]]
    for _ in range(4):
        state = [rng.choice([0, 1, rng.random()]) for _ in free]
        value = {(name, a): v for name in ARITY for a, v in observations[name].items()} | dict(
            zip(free, state, strict=True)
        )
        found = [
            (w, p, d) for w, p, _, _, ground in rules for d, atoms in ground(value) if set(atoms) & set(free)
        ]
        assert mrf.energy(state) == pytest.approx(sum(w * d**p for w, p, d in found if w), abs=1e-4), text
        assert mrf.violation(state) == pytest.approx(
            max([0, *(d for w, _, d in found if not w)]), abs=1e-5
        ), text


@pytest.mark.parametrize(
    ("rule", "size"),
    [
        ("1: Item(A) & Item(B) & Item(C) -> Good(A)", "27,000,000,000,000"),
        ("1: Good(A) + Good(B) + Good(C) <= 1", "27,000,000,000,000"),
        ("1: Item(A) + Good(+B) <= 1", "900,000,000 summands"),
    ],
)
def test_refuses_a_grounding_too_large_for_memory(rule, size, monkeypatch):
    monkeypatch.setattr("pgmjax.psl._database.Database.memory", lambda _: 10**9)
    items = list(range(30_000))
    with pytest.raises(pj.InputError, match="blocking predicate") as caught:
        pj.Program(rule).ground(observations={"Item": items}, targets={"Good": items})
    assert rule[3:] in str(caught.value) and size in str(caught.value)


def test_a_large_bound_alone_does_not_refuse(monkeypatch):
    monkeypatch.setattr("pgmjax.psl._database.Database.memory", lambda _: 10**7)
    star = [(0, i) for i in range(1, 2000)] + [(i, 2000) for i in range(2001, 4000)] + [(5, 6)]
    program = pj.Program("1: Link(A, B) & Link(B, C) -> Good(C)\n1: !Good(A)")
    assert program.ground(observations={"Link": star}, targets={"Good": range(4000)}).ground_rules == 4001


def test_an_unused_target_is_named_and_keeps_its_value():
    with pytest.warns(pj.ProgramWarning, match=r"2 target\(s\) are in no ground rule: P\('b'\), P\('c'\)"):
        grounding = pj.Program("1: P('a') = 0.5 ^2").ground(targets={"P": [("a", 0.9), ("b", 0.3), ("c",)]})
    np.testing.assert_allclose(pj.map_state(grounding.mrf).value, [0.5, 0.3, 0], atol=1e-6)


def test_weights_and_targets_keep_their_order():
    program = pj.Program("3: Never(X) -> B(X)\nA(X) <= 0.9 .\n2: A(X) = 1 ^2\n1: B(X) = Seen(X) ^2")
    observations = {"Never": [], "Seen": [("x", 0.1), ("y", 0.2)]}
    grounding = program.ground(
        observations=observations, targets={"B": ["y", "x"], "A": ["z"]}, truth={"B": [("x", 1)]}
    )
    np.testing.assert_array_equal(grounding.mrf.weights, [3, 2, 1])
    np.testing.assert_allclose(pj.map_state(grounding.mrf).value, [0.2, 0.1, 0.9], atol=2e-4)
    np.testing.assert_array_equal(grounding.truth, [np.nan, 1, np.nan])
    assert grounding.atom_names([0, -1]) == ["B('y')", "A('z')"]


def test_integer_ids_equal_their_constants():
    program = pj.Program("1: Plot(X) & (X == '07') -> P(X)\n0.5: !P(X)")
    with pytest.warns(pj.ProgramWarning, match="never equals a constant"):
        grounding = program.ground(observations={"Plot": [7, 8]}, targets={"P": [7, 8]}, types=int)
    assert pj.map_state(grounding.mrf).value.tolist() == [1, 0]


def test_nothing_to_infer():
    grounding = pj.Program("1: !P(X)").ground(targets={"P": []})
    solution = pj.map_state(grounding.mrf)
    assert solution.value.shape == (0,) and solution.energy == 0 and grounding.mrf.energy([]) == 0
    assert grounding.tables(solution.value)["P"].shape == (0, 2)


def test_a_cancelled_hard_rule_is_harmless_or_named():
    targets = {"P": [("a", "a")]}
    fine = pj.Program("P(X, Y) = P(Y, X) .\n1: P(X, Y) = 0.3 ^2").ground(targets=targets)
    assert pj.map_state(fine.mrf).value == pytest.approx([0.3])
    impossible = pj.Program("P(X, Y) = P(Y, X) + 0.5 .").ground(targets=targets)
    with pytest.raises(pj.SolveError, match=r"(?s)infeasible.*P\('a', 'a'\)"):
        pj.map_state(impossible.mrf)


def test_infeasible_rules_are_named_with_the_ties_between_them():
    program = pj.Program("Lit(X) -> A(X) .\nA(X) = B(X) .\nB(X) <= 0.5 .\n1: !A(X) ^2")
    lit = [(i, 0.8 if i == 17 else 0.1) for i in range(40)]
    mrf = program.ground(observations={"Lit": lit}, targets={"A": range(40), "B": range(40)}).mrf
    with pytest.raises(pj.SolveError) as caught:
        pj.map_state(mrf.with_weights([2.0]))
    named = sorted(line.strip().split(", from")[0] for line in str(caught.value).splitlines()[1:])
    assert named == ["A('17') - B('17') = 0", "A('17') >= 0.8", "B('17') <= 0.5"]
    assert "`B(X) <= 0.5 .` (line 3)" in str(caught.value)


@pytest.mark.parametrize(
    ("rule", "arguments", "message"),
    [
        ("1: Sunnny(X) -> P(X)", {}, "SUNNNY is not declared. Did you mean Sunny"),
        ("1: Sunny(X) & P(X, Y) -> P(X)", {}, "P takes"),
        ("1: P(+X) <= 1 {X: P(X)}", {}, "only closed predicates"),
        ("1: Sunny(X) -> P(X)", {"types": {"Sunny": [int]}}, "X is an integer in one place"),
        ("1: Sunny(X) -> P('rose')", {"types": int}, "'rose' must be an integer"),
        ("1: P(X) + Sunny(+Y) / |Y| >= 1 {Y: !Sunny(Y)}", {}, "divides by zero at X = '1'"),
        ("1: !P(X)", {"truth": {"Sunny": []}}, "truth but no targets"),
        ("1: !P(X)", {"types": {"Q": [int]}}, "types= names Q"),
    ],
)
def test_rules_that_do_not_fit_the_data(rule, arguments, message):
    with pytest.raises(pj.InputError, match=message):
        pj.Program(rule).ground(observations={"Sunny": [1]}, targets={"P": [1]}, **arguments)
