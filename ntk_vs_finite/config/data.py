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
        "Where the data comes from: `file` for your own, `text` for a text, a tensorflow-datasets "
        "name such as `mnist`, or a generated set: `gaussian`, `rotations` or `single_index`.",
    )
    path: str | None = key(
        None,
        optional(values.path),
        "For `file`: a table, a file of arrays, or a folder of arrays or images. For a "
        "tensorflow-datasets name: its data folder, or that set's IDX or CIFAR folder. For `text`: "
        "a UTF-8 file or an array of token ids, and unset, Python's language reference.",
    )
    test_path: str | None = key(
        None,
        optional(values.path),
        "A separate file for the test set. Unset, a random fifth of the rows becomes the test "
        "set, unless the source has its own.",
    )
    target: tuple[str, ...] = key(
        (),
        values.names,
        "The names of the columns or arrays to predict. Unset, a table's last column.",
    )
    drop: tuple[str, ...] = key(
        (), values.names, "The names of columns or arrays to leave out, such as an id."
    )
    read_options: tuple[tuple[str, Any], ...] = key(
        (), values.options, "Arguments for pandas' reader, as in `{'sep': ';', 'skiprows': 2}`."
    )
    task: str | None = key(
        None,
        optional(choice("regression", "classification", "parity", "next_token")),
        "`regression`, `classification`, `parity` (even against odd labels) or `next_token`. "
        "Unset, text labels and labelled images are classified, and other numbers are regressed.",
    )
    train_size: int | None = key(
        None,
        optional(integer(2)),
        "How many training points to use, as a random subset. Unset, all of them.",
    )
    test_size: int | None = key(
        None,
        optional(integer(2)),
        "How many test points to use, as a random subset. Unset, all of them. For a long text it "
        "is the number of sequences that are measured in each split, unset about 1,024 tokens.",
    )
    standardize: bool | None = key(
        None,
        optional(values.boolean),
        "Whether to centre and scale the inputs and real targets, by their mean and deviation in "
        "the training set. Unset, it is on except for generated data.",
    )
    random_labels: bool = key(
        False,
        values.boolean,
        "Whether to shuffle the targets within each split, so that they can only be memorised.",
    )
    seed: int = key(
        0,
        values.seed,
        "The seed of generated data, the split, the subsets and the order of the batches.",
    )
    missing: str = key(
        "error",
        choice("error", "drop", "mean"),
        "What to do about a missing value: `error` stops the run, `drop` leaves its row out, and "
        "`mean` fills in the training set's mean (or gives a text column one more category).",
    )
    categorical: tuple[str, ...] = key(
        (),
        values.names,
        "The names of columns to read as categories, exactly as they are spelled, even if they "
        "look like numbers.",
    )
    image_shape: tuple[int, ...] | None = key(
        None,
        optional(_image_shape),
        "Reads each row of a table as an image of this shape: `(height, width)` or `(height, "
        "width, channels)`.",
    )
    tokens: bool | None = key(
        None,
        optional(values.boolean),
        "Whether the inputs are token ids, which stay integers and are never scaled. Unset, they "
        "are for a text, and for whole numbers that the network uses as indices.",
    )
    context: int | None = key(
        None,
        optional(integer(1)),
        "For `next_token`: the number of tokens in each sequence. Unset, 32.",
    )
