"""The binary versions of CIFAR-10 and CIFAR-100."""

import re
from pathlib import Path

import numpy as np

from ntk_vs_finite.data import disk, unread
from ntk_vs_finite.data.arrays import Arrays
from ntk_vs_finite.data.examples import Origin
from ntk_vs_finite.data.named import Found
from ntk_vs_finite.errors import UserError

NAME = re.compile(r"(data_batch_\d+|test_batch|train|test)\.bin")
FIRST_FILES = {"cifar10": "data_batch_1.bin", "cifar100": "train.bin"}
SHAPE = (3, 32, 32)


def files_in(folder: Path) -> list[Path]:
    return [path for path in disk.entries(folder) if NAME.fullmatch(path.name)]


def is_download(folder: Path, name: str) -> bool:
    """Whether the folder of `data.name=name` holds CIFAR's own files, and not a set of TFDS."""
    if name not in FIRST_FILES or (folder / name).is_dir():
        return False
    return (folder / FIRST_FILES[name]).is_file() or unread.holds_cifar_pickles(folder)


def read(folder: Path) -> Found:
    paths = files_in(folder)
    disk.check_size(folder, sum(path.stat().st_size for path in paths), "takes")
    train = [path for path in paths if not path.name.startswith("test")]
    test = [path for path in paths if path not in train]
    if not train:
        raise UserError(f"{folder} has no data_batch_1.bin or train.bin. Unpack CIFAR there again.")
    is_ten = train[0].name != "train.bin"
    notes = []
    if is_ten and len(train) != 5:
        notes.append(f"{folder} has {len(train)} training batch(es), where CIFAR-10 has 5.")
    if not test:
        notes.append(f"{folder} has no test batch.")
    listed = folder / ("batches.meta.txt" if is_ten else "fine_label_names.txt")
    names = tuple(listed.read_text("utf-8-sig").split()) if listed.is_file() else ()
    classes = len(names) or (10 if is_ten else 100)
    splits = []
    for batches in filter(None, (train, test)):
        records = np.concatenate([_records(path, 1 if is_ten else 2, classes) for path in batches])
        x, y = records["pixels"].transpose(0, 2, 3, 1), records["labels"][:, -1]
        splits.append(Arrays(np.ascontiguousarray(x), y, Origin(str(batches[0]))))
    return Found(splits, tuple(notes), names)


def _records(path: Path, labels: int, classes: int) -> np.ndarray:
    """Each is a byte for each label, the finest last, and then the red, green and blue planes."""
    record = np.dtype([("labels", "u1", (labels,)), ("pixels", "u1", SHAPE)])
    with disk.reading(path, "a CIFAR batch"):
        data = path.read_bytes()
        if not data or len(data) % record.itemsize:
            raise ValueError(f"its {len(data)} bytes are not records of {record.itemsize}")
        records = np.frombuffer(data, record)
        if (highest := records["labels"][:, -1].max()) >= classes:
            raise ValueError(f"it has the label {highest}, and there are {classes} classes")
        return records
