import io

import pandas as pd
import pytest

import pgmjax as pj

from .reference import LECTURE, assert_close


@pytest.fixture
def query(command, tmp_path):
    pj.GaussianNetwork(LECTURE).save(tmp_path / "net.json")

    def run(text, *flags):
        (tmp_path / "rows.csv").write_bytes(text.encode())
        return command("query", tmp_path / "net.json", tmp_path / "rows.csv", *flags)

    return run


@pytest.mark.parametrize(
    ("text", "dialect"),
    [
        ("T3,T1\n6,\n,2.5\n", {}),
        ('\ufeffReadings, March\r\n\r\n"T3", T1 ,\r\n6.0,NA,\r\n\r\nnan,2.5,\r\n\r\n', {}),
        ("T3\tT1\n6\t\n\t2.5", {"sep": "\t"}),
        ("T3;T1\n6;\n;2,5\n", {"sep": ";", "decimal": ","}),
    ],
)
def test_empty_cells_are_filled_in_the_dialect_of_the_file(query, text, dialect):
    status, output, _ = query(text)
    table = pd.read_csv(io.StringIO(output), **dialect)
    assert (status, list(table)) == (0, ["T3", "T1", "T2", "T3_sd", "T1_sd", "T2_sd"])
    assert_close(table, [[6, 0.5, -4.25, 0, 3.5**0.5, 1.875**0.5], [3.25, 2.5, -2.25, 7**0.5, 0, 2]])


def test_other_columns_stay_text(query, tmp_path):
    assert query("id,T3\n007,6\n=1+1,\n-1e-5,\n", "--keep", "id", "--output", tmp_path / "out.csv") == (
        0,
        "",
        "",
    )
    table = pd.read_csv(tmp_path / "out.csv", dtype={"id": str})
    assert table["id"].tolist() == ["007", "'=1+1", "-1e-5"]
    assert_close(table["T1"], [0.5, 1, 1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("T1,t3\n1,2\n", "unknown column 't3'; the nearest name is 'T3'"),
        ("T1,T1\n1,2\n", "'T1' appears twice"),
        ('T1,T3\n1,2\n"1,234",3\n', "line 3: '1,234' under 'T1' is not a number"),
        ("T1,T3\n1,2\n3\n", "line 3: expected 2 cell(s); found 1"),
        ("T1,T3\n1,\n\n,inf\n", "line 4: the value of 'T3' is infinite"),
        ("", "the file is empty"),
    ],
)
def test_a_bad_table_gets_one_line_and_no_output(query, tmp_path, text, message):
    status, _, errors = query(text, "--output", tmp_path / "out.csv")
    assert (status, errors.count("\n")) == (1, 1)
    assert message in errors
    assert not (tmp_path / "out.csv").exists()
