"""Ids, row counters and rows of totals are pointed out, and refused where they spoil the result."""

import numpy as np
import pandas as pd
import pytest
from data_samples import CASES, PLOTS, PLOTS_CSV, load_as_both_splits

from ntk_vs_finite import UserError


def test_an_input_that_counts_the_rows_is_noted(read_table):
    data = read_table("id,y\n" + "".join(f"{i},{i / 7}\n" for i in range(1, 9)))
    assert "'id' just numbers the rows" in data.notes[0]


def test_a_counter_with_a_gap():
    [note] = load_as_both_splits(CASES / "counter-with-gap.csv").notes
    assert "'row.names' just numbers the rows" in note


WITH_GAPS = np.delete(np.arange(1, 31), [3, 4, 11, 25])
SHUFFLED = np.random.default_rng(0).permutation(WITH_GAPS)


@pytest.mark.parametrize(
    ("name", "values", "counts"),
    [
        ("n", WITH_GAPS, True),
        ("n", WITH_GAPS[::-1], True),
        ("n", SHUFFLED, True),
        ("n", [1, 2, 3, 4, 101, 102, 103], True),
        ("n", [1, 2, None, 4, 5, 6, 7], True),
        ("rownames", [907, 15, 4410, 262, 78], True),
        ("price", [15, 78, 262, 907, 4410], False),
        ("rooms", [3, 1, 5, 2, 6, 4], False),
        ("month", [*range(1, 13)] * 3, False),
        ("depth", WITH_GAPS + 0.5, False),
    ],
)
def test_other_counters(read_columns, name, values, counts):
    notes = read_columns({name: values, "b": np.cos(range(len(values)))}, missing="mean").notes
    assert any(f"{name!r} just numbers the rows" in note for note in notes) == counts


def test_an_id_in_the_last_column_is_noted():
    [note] = load_as_both_splits(CASES / "id-last.csv").notes
    assert "'sample_id'" in note
    assert "data.target" in note
    assert not load_as_both_splits(CASES / "id-last.csv", drop=("sample_id",)).notes
    assert not load_as_both_splits(CASES / "id-last.csv", target=("sample_id",)).notes


SCATTERED = [907, 15, 4410, 262, 78, 1999, 531, 64]


@pytest.mark.parametrize(
    ("name", "values", "is_id"),
    [
        ("n", range(8, 0, -1), True),
        ("n", sorted(SCATTERED), True),
        ("n", [3, 7, 0, 5, 1, 6, 2, 4], True),
        ("n", [f"S{i}" for i in SCATTERED], True),
        ("Patient ID", SCATTERED, True),
        ("patientId", SCATTERED, True),
        ("price", SCATTERED, False),
        ("paid", SCATTERED, False),
        ("price", np.sort(SCATTERED) / 7, False),
        ("kind_id", list("abababab"), False),
    ],
)
def test_other_ids(read_columns, name, values, is_id):
    notes = read_columns({"a": np.sin(range(8)), name: values}, drop=("y",)).notes
    assert any("looks like an id" in note for note in notes) == is_id


def test_a_row_of_sums_is_refused_until_it_is_left_out(read_file, assert_reads_as_csv):
    text = PLOTS_CSV + "Total,,{:.0f},{:.1f},{:.2f}\n".format(*PLOTS.iloc[:, 2:].sum())
    with pytest.raises(UserError, match="line 42 looks like the sum"):
        read_file(text, "t.csv", missing="mean")
    assert "dropped 1 of 41 rows" in read_file(text, "t.csv", missing="drop").notes[0]
    assert not assert_reads_as_csv(text, "t.csv", {"skipfooter": 1}).notes


SPECIES = np.repeat(["setosa", "virginica", "versicolor"], 10)


@pytest.mark.parametrize("target", [SPECIES, np.sqrt(range(30))], ids=["classes", "numbers"])
@pytest.mark.parametrize("rows", [range(30), np.random.default_rng(0).permutation(30)])
def test_an_id_that_gives_the_target_away_is_refused(read_table, target, rows):
    table = pd.DataFrame({"Id": range(30), "petal": np.cos(range(30)), "y": target}).iloc[rows]
    with pytest.raises(UserError, match=r"'Id' numbers rows that are sorted.*data\.drop='Id'"):
        read_table(table.to_csv(index=False))
    assert not read_table(table.to_csv(index=False), drop=("Id",)).notes
    read_table(table.rename(columns={"Id": "day"}).to_csv(index=False))
    read_table(table.assign(y=np.resize(target[::10], 30)[rows]).to_csv(index=False))
