"""The config keys under `data`.

Each is declared as `key(default, read, doc)`, where `read` converts and checks a user's value.
"""

import dataclasses
from typing import Any

from ntk_vs_finite.config import values
from ntk_vs_finite.config.values import choice, integer, key, optional


def _image_shape(value: Any) -> tuple[int, ...]:
    """Reads `data.image_shape` as two or three positive integers."""
    sizes = values.listed(value)
    if len(sizes) not in (2, 3):
        raise ValueError(f"{value!r} is not height,width or height,width,channels, as 28,28 is.")
    return tuple(integer(1)(size) for size in sizes)


@dataclasses.dataclass(frozen=True)
class DataSettings:
    """Where the data comes from, and how it is split and prepared."""

    name: str = key(
        "gaussian",
        values.text,
        "`gaussian`, `rotations`, `single_index`, `file`, or a tensorflow-datasets name.",
    )
    path: str | None = key(
        None,
        optional(values.path),
        "For `file`: a table, a file of arrays, or a folder of arrays or images. For a "
        "tensorflow-datasets name: its data folder, or that set's IDX or CIFAR folder.",
    )
    test_path: str | None = key(
        None, optional(values.path), "The test set. Unset, a seeded fifth of the rows becomes one."
    )
    target: tuple[str, ...] = key(
        (), values.names, "The target columns, or arrays. Unset, a table's last column."
    )
    drop: tuple[str, ...] = key((), values.names, "Columns or arrays to leave out, such as an id.")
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
    missing: str = key(
        "error",
        choice("error", "drop", "mean"),
        "What a missing value does: `error`, `drop` (its row) or `mean` (of the training set; a "
        "text column gets one more category).",
    )
    categorical: tuple[str, ...] = key(
        (), values.names, "Columns that hold categories, exactly as spelled, even as numbers."
    )
    image_shape: tuple[int, ...] | None = key(
        None,
        optional(_image_shape),
        "Read each row as an image of `(height, width)` or `(height, width, channels)`.",
    )
