"""The keys under `data`."""

import dataclasses
from typing import Any

from ntk_vs_finite import values
from ntk_vs_finite.config.key import key
from ntk_vs_finite.values import choice, integer, optional


@dataclasses.dataclass(frozen=True)
class DataSettings:
    name: str = key(
        "gaussian", values.text, "`gaussian`, `rotations`, `file`, or a tensorflow-datasets name."
    )
    path: str | None = key(
        None,
        optional(values.path),
        "For `file`: a table, an `.npz` or a folder of IDX files. For a tensorflow-datasets name: "
        "its data folder, or that data set's IDX folder.",
    )
    test_path: str | None = key(
        None, optional(values.path), "The test set. Unset, a seeded fifth of the rows becomes one."
    )
    target: tuple[str, ...] = key(
        (), values.names, "The target columns of a table. Unset, the last one."
    )
    drop: tuple[str, ...] = key((), values.names, "Columns to leave out, such as an id.")
    read_options: tuple[tuple[str, Any], ...] = key(
        (), values.options, "Passed to pandas' reader, as in `{'sep': ';', 'skiprows': 2}`."
    )
    task: str | None = key(
        None,
        optional(choice("regression", "classification", "parity")),
        "`regression`, `classification` or `parity` (even against odd labels). Unset, text labels "
        "and labelled images are classified, and other numbers are regressed.",
    )
    train_size: int | None = key(
        None, optional(integer(2)), "A seeded subset of the training set. Unset, all of it."
    )
    test_size: int | None = key(None, optional(integer(2)), "The same for the test set.")
    standardize: bool | None = key(
        None,
        optional(values.boolean),
        "Centre and scale by the training set. Unset, on for all but generated data.",
    )
    random_labels: bool = key(False, values.boolean, "Shuffle the targets within each split.")
    seed: int = key(0, values.seed, "Fixes generated data, the split and the subsets.")
