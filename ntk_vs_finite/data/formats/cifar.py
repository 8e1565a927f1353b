"""Reads the binary versions of CIFAR-10 and CIFAR-100.

A batch file is a sequence of records. Each has one byte for its label (CIFAR-100 has a coarse label
and then a fine one), followed by the red, green and blue planes of a 32×32 image.
"""

import re
from pathlib import Path

import numpy as np

from ntk_vs_finite.data import disk
from ntk_vs_finite.data.arrays import ArraySplit, LoadedArrays
from ntk_vs_finite.data.formats import unsupported
from ntk_vs_finite.data.raw import RowOrigin
from ntk_vs_finite.errors import UserError

FILE_NAME = re.compile(r"(data_batch_\d+|test_batch|train|test)\.bin")
FIRST_BATCH = {"cifar10": "data_batch_1.bin", "cifar100": "train.bin"}
PIXELS_SHAPE = (3, 32, 32)


def files_in(folder: Path) -> list[Path]:
    """Returns the CIFAR batch files in a folder."""
    return [path for path in disk.list_folder(folder) if FILE_NAME.fullmatch(path.name)]


def holds_original_files(folder: Path, name: str) -> bool:
    """Returns whether a folder holds the set `name` as its authors publish it.

    It may otherwise be a data folder of tensorflow-datasets, which has a subfolder of that name.
    """
    if name not in FIRST_BATCH or (folder / name).is_dir():
        return False
    return (folder / FIRST_BATCH[name]).is_file() or unsupported.holds_cifar_pickles(folder)


def read(folder: Path) -> LoadedArrays:
    """Loads each split as `(images, 32, 32, 3)` bytes, with CIFAR-100's fine labels.

    The classes are named if the folder has CIFAR's list of their names.

    Raises:
      UserError: If the folder has no training batch, or a batch is damaged.
    """
    paths = files_in(folder)
    disk.check_size(folder, sum(path.stat().st_size for path in paths), "takes")
    train = [path for path in paths if not path.name.startswith("test")]
    test = [path for path in paths if path not in train]
    if not train:
        raise UserError(f"{folder} has no data_batch_1.bin or train.bin. Unpack CIFAR there again.")
    is_cifar10 = train[0].name != "train.bin"
    notes = []
    if is_cifar10 and len(train) != 5:
        notes.append(f"{folder} has {len(train)} training batch(es), where CIFAR-10 has 5.")
    if not test:
        notes.append(f"{folder} has no test batch.")
    names_file = folder / ("batches.meta.txt" if is_cifar10 else "fine_label_names.txt")
    names = tuple(names_file.read_text("utf-8-sig").split()) if names_file.is_file() else ()
    num_classes = len(names) or (10 if is_cifar10 else 100)
    label_bytes = 1 if is_cifar10 else 2
    splits = []
    for batches in filter(None, (train, test)):
        records = np.concatenate(
            [_read_records(path, label_bytes, num_classes) for path in batches]
        )
        x, y = records["pixels"].transpose(0, 2, 3, 1), records["labels"][:, -1]
        splits.append(ArraySplit(np.ascontiguousarray(x), y, RowOrigin(str(batches[0]))))
    return LoadedArrays(splits, tuple(notes), names)


def _read_records(path: Path, label_bytes: int, num_classes: int) -> np.ndarray:
    """Returns a batch as a structured array with the fields "labels" and "pixels"."""
    record = np.dtype([("labels", "u1", (label_bytes,)), ("pixels", "u1", PIXELS_SHAPE)])
    with disk.checked_read(path, "a CIFAR batch"):
        data = path.read_bytes()
        if not data or len(data) % record.itemsize:
            raise ValueError(f"its {len(data)} bytes are not records of {record.itemsize}")
        records = np.frombuffer(data, record)
        if (highest := records["labels"][:, -1].max()) >= num_classes:
            raise ValueError(f"it has the label {highest}, and there are {num_classes} classes")
        return records
