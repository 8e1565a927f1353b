"""Parquet files."""

import dataclasses
from pathlib import Path

import pandas as pd
from pyarrow.parquet import read_metadata

from ntk_vs_finite.data import disk, tables
from ntk_vs_finite.data.examples import Origin, listing
from ntk_vs_finite.errors import UserError


def read(path: Path, options: tables.ReadOptions) -> tables.Table:
    layout = read_metadata(path)
    stated = sum(layout.row_group(i).total_byte_size for i in range(layout.num_row_groups))
    disk.check_size(path, max(stated, 8 * layout.num_rows * layout.num_columns))
    tables.column_names(layout.schema.to_arrow_schema().names, str(path))  # Refuses a repeated one.
    try:
        frame = pd.read_parquet(path, **options)
    except (TypeError, ValueError) as error:
        if not options:
            raise
        raise UserError(
            f"pandas cannot read {path} with data.read_options: {disk.first_line(error)}."
        ) from None
    table = tables.from_frame(frame, Origin(str(path)))
    if index := [name for name in frame.index.names if name is not None]:
        note = f"{path}: the index, {listing(index)}, is left out."
        return dataclasses.replace(table, notes=(note,))
    return table
