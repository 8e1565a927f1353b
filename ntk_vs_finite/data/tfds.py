"""Image classification sets from tensorflow-datasets, read without TensorFlow."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
from tensorflow_datasets.core import DatasetBuilder, FileFormat, decode

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import disk, tfds_folder, tfrecord
from ntk_vs_finite.data.examples import TABLE_KEYS, Examples, Origin, Source, refuse_unused
from ntk_vs_finite.errors import UserError

BATCH = 1024


class Records(Protocol):
    """A split's serialised examples."""

    def __len__(self) -> int: ...

    def __getitems__(self, rows: Sequence[int]) -> Sequence[bytes]: ...


@dataclasses.dataclass(frozen=True)
class PreparedSplit:
    builder: DatasetBuilder
    records: Records
    image_key: str
    name: str

    def feature(self, key: str, rows: np.ndarray) -> list[np.ndarray]:
        """One feature of those rows. Images are decoded only if they are that feature."""
        decoders = None if key == self.image_key else {self.image_key: decode.SkipDecoding()}
        parse = self.builder.info.features.deserialize_example_np
        with _explaining_damage(self.name):
            return [
                parse(record, decoders=decoders)[key]
                for start in range(0, len(rows), BATCH)
                for record in self.records.__getitems__(rows[start : start + BATCH].tolist())
            ]


@dataclasses.dataclass(frozen=True)
class Images:
    """A split's images, of which only those that are asked for are decoded."""

    split: PreparedSplit
    shape: tuple[int, ...]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        images = self.split.feature(self.split.image_key, rows)
        for row, image in zip(rows, images, strict=True):
            if image.shape != self.shape[1:]:
                raise UserError(
                    f"{self.split.name}: image {row} has shape {image.shape}, but image 0 has "
                    f"{self.shape[1:]}. Resize them to one shape, and save them as an .npz."
                )
        return np.stack(images)


@contextlib.contextmanager
def opened(settings: DataSettings) -> Iterator[Source]:
    """The set, whose images can be read for as long as it is open."""
    name, path = settings.name, settings.path
    if path and Path(path).expanduser().is_file():
        raise UserError(
            f"data.path={path} is a file, but data.name={name} takes a folder. "
            "Set data.name=file to read the file."
        )
    refuse_unused(settings, ("test_path", *TABLE_KEYS), f"data.name={name} is not `file`")
    with tfds_folder.opened(name, path) as builder:
        yield _source(builder, name)


def _source(builder: DatasetBuilder, name: str) -> Source:
    image_key, label_key = tfds_folder.supervised_keys(builder.info, name)
    label_names = tuple(builder.info.features[label_key].names)
    if "train" not in builder.info.splits:
        raise UserError(f"{name} has no train split. Save the split you want as an .npz.")
    train = _examples(builder, "train", image_key, label_key)
    if train is None:
        raise UserError(f"{name} has training images with no label. Take another data set.")
    if test := _examples(builder, "test", image_key, label_key):
        return Source(name, train, test, label_names)
    if test := _examples(builder, "validation", image_key, label_key):
        note = f"The test set is {name}'s validation split."
        return Source(name, train, test, label_names, (note,))
    return Source(name, train, None, label_names)


def _examples(
    builder: DatasetBuilder, split: str, image_key: str, label_key: str
) -> Examples | None:
    """None for a split that the set lacks, or whose labels are withheld."""
    if split not in builder.info.splits:
        return None
    name = f"{builder.name}'s {split} split"
    with _explaining_damage(name):
        prepared = PreparedSplit(builder, _records(builder, split), image_key, name)
    rows = np.arange(len(prepared.records))
    [first] = prepared.feature(image_key, np.array([0]))
    labels = np.array(prepared.feature(label_key, rows), np.float64)
    if labels.min() < 0:
        return None
    images = Images(prepared, (len(rows), *first.shape))
    return Examples(images, labels[:, None], Origin(name), (label_key,))


def _records(builder: DatasetBuilder, split: str) -> Records:
    formats = builder.info.available_file_formats()
    if formats & FileFormat.with_random_access():
        raw = decode.DeserializeMethod.RAW_BYTES
        return builder.as_data_source(split, deserialize_method=raw)
    if builder.info.file_format != FileFormat.TFRECORD:
        raise UserError(
            f"{builder.name} is prepared as {builder.info.file_format.value}, which is not read. "
            "Set data.path to another folder, to prepare it there."
        )
    info = builder.info.splits[split]
    records = tfrecord.Records([Path(shard.filename) for shard in info.file_instructions])
    if len(records) != info.num_examples:
        raise ValueError(f"it has {len(records)} records of {info.num_examples}")
    return records


@contextlib.contextmanager
def _explaining_damage(name: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except PermissionError as error:
        raise UserError(f"{error.filename} may not be read. Check its permissions.") from None
    except (OSError, RuntimeError, IndexError, ValueError) as error:
        raise UserError(
            f"{name} is truncated or damaged ({disk.first_line(error)}). Prepare or copy it again."
        ) from None
