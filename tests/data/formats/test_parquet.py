"""Parquet files."""

import pandas as pd
from data_samples import CLEAN_FRAME, EUROPEAN, assert_clean


def test_parquet_gives_the_arrays_of_the_csv(read_table):
    assert_clean(read_table(CLEAN_FRAME.to_parquet(), file="t.parquet"))
    assert_clean(read_table(CLEAN_FRAME.to_parquet(), test=EUROPEAN, file="t.parquet"))
    indexed = read_table(
        CLEAN_FRAME.set_axis(pd.Index(list("pqrs"), name="id")).to_parquet(), file="t.parquet"
    )
    assert_clean(indexed)
    assert "the index, 'id', is left out" in indexed.notes[0]
