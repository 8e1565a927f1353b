"""Reads image classification sets from tensorflow-datasets (TFDS), without TensorFlow.

All the labels are read at once, but images are decoded only when their rows are chosen. A small
subset of a large set therefore needs little time and memory.
"""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
from tensorflow_datasets.core import DatasetBuilder, FileFormat, decode

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data.formats import tfds_folder, tfrecord
from ntk_vs_finite.data.messages import TABLE_KEYS, check_unset
from ntk_vs_finite.data.raw import RawDataset, RawSplit, RowOrigin
from ntk_vs_finite.errors import UserError, first_line

RECORDS_PER_READ = 1024


class SerializedRecords(Protocol):
    """The serialised examples of one split, which can be read by index."""

    def __len__(self) -> int: ...

    def __getitems__(self, rows: Sequence[int]) -> Sequence[bytes]: ...


@dataclasses.dataclass(frozen=True)
class TfdsSplit:
    """One split of a set that TFDS has prepared on disk.

    Attributes:
      builder: TFDS's description of the set, which knows how to parse a record.
      records: The split's serialised examples.
      image_key: The name of the feature that holds the image.
      name: What messages call the split.
    """

    builder: DatasetBuilder
    records: SerializedRecords
    image_key: str
    name: str

    def read_feature(self, key: str, rows: np.ndarray) -> list[np.ndarray]:
        """Returns the feature `key` of each of `rows`. Images are decoded only if asked for."""
        decoders = None if key == self.image_key else {self.image_key: decode.SkipDecoding()}
        parse = self.builder.info.features.deserialize_example_np
        with _explaining_damage(self.name):
            return [
                parse(record, decoders=decoders)[key]
                for start in range(0, len(rows), RECORDS_PER_READ)
                for record in self.records.__getitems__(
                    rows[start : start + RECORDS_PER_READ].tolist()
                )
            ]


@dataclasses.dataclass(frozen=True)
class TfdsImages:
    """A split's images as an array `(images, height, width, channels)` that decodes on demand."""

    split: TfdsSplit
    shape: tuple[int, ...]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        images = self.split.read_feature(self.split.image_key, rows)
        for row, image in zip(rows, images, strict=True):
            if image.shape != self.shape[1:]:
                raise UserError(
                    f"{self.split.name}: image {row} has shape {image.shape}, but image 0 has "
                    f"{self.shape[1:]}. Resize them to one shape, and save them as an .npz."
                )
        return np.stack(images)


@contextlib.contextmanager
def open_dataset(settings: DataSettings) -> Iterator[RawDataset]:
    """Opens the set that `data.name` names, in the TFDS data folder `data.path`.

    Yields:
      The set, whose images can be read only inside the `with` block. If it has no test labels, its
      validation split is the test set.

    Raises:
      UserError: If the set cannot be found or prepared, is damaged, or has no labelled images.
    """
    name, path = settings.name, settings.path
    if path and Path(path).expanduser().is_file():
        raise UserError(
            f"data.path={path} is a file, but data.name={name} takes a folder. "
            "Set data.name=file to read the file."
        )
    check_unset(settings, ("test_path", *TABLE_KEYS), f"data.name={name} is not `file`")
    with tfds_folder.open_builder(name, path) as builder:
        yield _read_dataset(builder, name)


def _read_dataset(builder: DatasetBuilder, name: str) -> RawDataset:
    image_key, label_key = tfds_folder.supervised_keys(builder.info, name)
    label_names = tuple(builder.info.features[label_key].names)
    if "train" not in builder.info.splits:
        raise UserError(f"{name} has no train split. Save the split you want as an .npz.")
    train = _read_split(builder, "train", image_key, label_key)
    if train is None:
        raise UserError(f"{name} has training images with no label. Take another data set.")
    if test := _read_split(builder, "test", image_key, label_key):
        return RawDataset(name, train, test, label_names)
    if test := _read_split(builder, "validation", image_key, label_key):
        note = f"The test set is {name}'s validation split."
        return RawDataset(name, train, test, label_names, (note,))
    return RawDataset(name, train, None, label_names)


def _read_split(
    builder: DatasetBuilder, split: str, image_key: str, label_key: str
) -> RawSplit | None:
    """Reads a split's labels. Returns None if the set lacks the split, or withholds its labels."""
    if split not in builder.info.splits:
        return None
    name = f"{builder.name}'s {split} split"
    with _explaining_damage(name):
        prepared = TfdsSplit(builder, _open_records(builder, split), image_key, name)
    rows = np.arange(len(prepared.records))
    [first_image] = prepared.read_feature(image_key, np.array([0]))
    labels = np.array(prepared.read_feature(label_key, rows), np.float64)
    if labels.min() < 0:
        return None
    images = TfdsImages(prepared, (len(rows), *first_image.shape))
    return RawSplit(images, labels[:, None], RowOrigin(name), (label_key,))


def _open_records(builder: DatasetBuilder, split: str) -> SerializedRecords:
    """Opens a split with TFDS's own reader if its format has one, and otherwise as TFRecord."""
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
    records = tfrecord.TFRecordReader([Path(shard.filename) for shard in info.file_instructions])
    if len(records) != info.num_examples:
        raise ValueError(f"it has {len(records)} records of {info.num_examples}")
    return records


@contextlib.contextmanager
def _explaining_damage(name: str) -> Iterator[None]:
    """Turns the errors of reading the split `name` into `UserError`s."""
    try:
        yield
    except UserError:
        raise
    except PermissionError as error:
        raise UserError(f"{error.filename} may not be read. Check its permissions.") from None
    except (OSError, RuntimeError, IndexError, ValueError) as error:
        raise UserError(
            f"{name} is truncated or damaged ({first_line(error)}). Prepare or copy it again."
        ) from None
