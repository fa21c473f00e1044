"""Tables from files, frames and rows."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pgmjax as pj

COPY = pj.Program("1: Out(X) = In(X) ^2")
FORMS = {
    "rows": lambda columns: list(zip(*columns.values(), strict=True)),
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "lazy polars": pl.LazyFrame,
    "arrow": pa.table,
}
AWKWARD = [
    "it's",
    'say "hi"',
    "a\tb",
    "two\nlines",
    "'); DROP TABLE p0; --",
    "$k0",
    "NULL",
    "",
    " a",
    "薔薇",
    "\\",
    "409_0",
    "4090",
    "07",
    "7",
]


def copied(observed, targets, program=COPY, **options):
    grounding = program.ground(observations={"In": observed}, targets={"Out": targets}, **options)
    return grounding.tables(pj.map_state(grounding.mrf).value)["Out"]


@pytest.mark.parametrize("form", FORMS)
def test_constants_come_back_as_given(form):
    values = np.linspace(0, 1, len(AWKWARD))
    table = copied(FORMS[form]({"x": AWKWARD, "v": values}), FORMS[form]({"select": AWKWARD[::-1]}))
    assert list(table.columns) == [0 if form == "rows" else "select", "value"]
    assert table.iloc[:, 0].tolist() == AWKWARD[::-1]
    np.testing.assert_allclose(table["value"], values[::-1], atol=1e-6)


def test_constants_in_rules_are_data():
    program = pj.Program("1: Out('\\'); DROP TABLE p0; --') = In('a\\tb') ^2")
    assert copied([("a\tb", 0.25)], [AWKWARD[4]], program)["value"].tolist() == [0.25]


def test_types_are_declared_not_guessed():
    assert copied(pd.DataFrame({"x": [7], "v": [True]}), np.array(["7"])).values.tolist() == [["7", 1.0]]
    assert copied([("07", 0.5)], pd.Series([7]), types=int).values.tolist() == [[7, 0.5]]
    assert copied(np.array([[1.5, 0.5]]), ["1.50"], types=float).values.tolist() == [[1.5, 0.5]]
    mixed = pd.DataFrame({"x": pd.Series([*range(3000), "409_0"], dtype=object)})
    assert copied(mixed, ["409_0"]).values.tolist() == [["409_0", 1.0]]


@pytest.mark.parametrize(
    "content",
    [
        b"a b\t0.25\n\xc3\xa9\t1\n",
        b"\xef\xbb\xbfa b\t0.25\r\n\xc3\xa9\t1",
        b"\n \na b\t2.5E-1\t\t\n\t\t\n  \xc3\xa9\t 1.0 \n\n",
        b"a b\t.25\r\xc3\xa9\tTRUE\r",
    ],
)
def test_files_as_people_save_them(content, tmp_path):
    path = tmp_path / "my [data] 1.txt"
    path.write_bytes(content)
    assert copied(path, ["a b", "é"])["value"].tolist() == [0.25, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a\t0.5\n\nb\t1.5\n", "line 3: the value 1.5 is outside [0, 1]"),
        (b"a\tNaN\n", "line 1: expected a number in column 2, found 'NaN'"),
        (b"a\t0_1\n", "line 1: expected a number in column 2, found '0_1'"),
        (b"a\t0,5\n", "line 1: expected a number in column 2, found '0,5'"),
        (
            b"name\tscore\na\t0.5\n",
            "line 1: expected a number in column 2, found 'score'; a data file has no header",
        ),
        (b"a\t0.5\nb\n", "line 2: 'b' has 1 column(s), but the first line has 2"),
        (b"a\tb\t0.5\n", "line 1: expected 1 argument(s) of In and an optional value, found 3"),
        (b"a\t0.5\nb\t1\na\t0.5\n", "line 3: In('a') is listed twice; see also"),
        (b"a 0.9\nb 1\n", "line 1: 'a 0.9' seems to end in a value"),
        (b"name,score\na,0.9\n", "line 2: 'a,0.9' seems to end in a value"),
        (b"a\t1\n\xe9\t1\n", "line 2: not UTF-8"),
        (b'"a"\t0.5\n', "line 1: '\"a\"' is 'a' elsewhere"),
        (b"a 1\nb 0", "line 1: 'a 1' is 'a' elsewhere"),
        (b"a \t0.5\n", "line 1: 'a ' is 'a' elsewhere"),
    ],
)
def test_file_errors_name_file_line_and_value(content, message, tmp_path):
    (tmp_path / "in.txt").write_bytes(content)
    with pytest.raises(pj.InputError, match=re.escape(f"in.txt, {message}")):
        copied(tmp_path / "in.txt", ["a"])


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ([("a", 0.5), ("b", -0.1)], {}, "observations of In, row 1: the value -0.1 is outside"),
        ([("409_0", 0.5)], {"types": int}, "expected an integer in column 1, found '409_0'"),
        ([("1.5", 0.5)], {"types": int}, "expected an integer in column 1, found '1.5'"),
        (pd.DataFrame({"x": ["a", None], "v": [1, 1]}), {}, "row 1: column 1 is empty"),
        (pd.DataFrame({"x": ["a"], "v": [np.nan]}), {}, "row 0: column 2 is empty"),
        (pd.DataFrame({"x": [1.0], "v": [1]}), {}, "'1.0' is not '1'"),
        (np.array([[1, 0.5]]), {}, "'1.0' is not '1'"),
        ([(1.0, 0.5)], {}, "row 0: it holds floating-point numbers"),
        ([{"x": "a"}], {}, "row 0: expected a constant or a value, found a dict"),
        (pa.table({"x": ["a"], "v": [1.5]}).to_reader(), {}, "row 0: the value 1.5 is outside"),
        ({"a": 0.5}, {}, "expected a path, a frame or a list of rows"),
        ("no such file.txt", {}, "no such file.txt: No such file"),
    ],
)
def test_other_table_errors(table, options, message):
    with pytest.raises(pj.InputError, match=re.escape(message)):
        copied(table, [1], **options)


def test_constants_may_end_in_a_number(tmp_path):
    (tmp_path / "in.txt").write_text("class 0\nclass 1\n")
    assert copied(tmp_path / "in.txt", {"class 0"}).values.tolist() == [["class 0", 1.0]]


def test_empty_tables_and_unused_predicates(tmp_path):
    (tmp_path / "empty.txt").touch()
    program = pj.Program("1: In(X) -> Out(X)\n1: Out(X) = 0.5 ^2")
    for empty in [], tmp_path / "empty.txt", pd.DataFrame(), pd.DataFrame({"x": []}), pl.DataFrame({"x": []}):
        grounding = program.ground(
            observations={"In": empty, "Idle": [("a", "b")]}, targets={"Out": ["a"], "Spare": empty}
        )
        assert pj.map_state(grounding.mrf).value.tolist() == [0.5]
