"""Reads Parquet files."""

import dataclasses
from pathlib import Path

import pandas as pd
from pyarrow.parquet import read_metadata

from ntk_vs_finite.data import disk
from ntk_vs_finite.data.messages import quote_names
from ntk_vs_finite.data.raw import RowOrigin
from ntk_vs_finite.data.tables.table import RawTable, ReadOptions, column_names
from ntk_vs_finite.errors import UserError, first_line


def read(path: Path, options: ReadOptions) -> RawTable:
    """Reads a Parquet file as a table, without any pandas index that was saved in it.

    Args:
      path: The file.
      options: The value of `data.read_options`: keyword arguments of `pandas.read_parquet`.
    """
    metadata = read_metadata(path)
    stated_size = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
    disk.check_size(path, max(stated_size, 8 * metadata.num_rows * metadata.num_columns))
    column_names(metadata.schema.to_arrow_schema().names, str(path))  # Raises if one is repeated.
    try:
        frame = pd.read_parquet(path, **options)
    except (TypeError, ValueError) as error:
        if not options:
            raise
        raise UserError(
            f"pandas cannot read {path} with data.read_options: {first_line(error)}."
        ) from None
    table = RawTable.from_frame(frame, RowOrigin(str(path)))
    if index := [name for name in frame.index.names if name is not None]:
        note = f"{path}: the index, {quote_names(index)}, is left out."
        return dataclasses.replace(table, notes=(note,))
    return table
