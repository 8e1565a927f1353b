"""Image classification sets from tensorflow-datasets, read without TensorFlow."""

import dataclasses
import difflib
import importlib.util
from pathlib import Path
from typing import Any

import numpy as np

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import disk, idx
from ntk_vs_finite.data.examples import TABLE_KEYS, Examples, Origin, Source, refuse_unused
from ntk_vs_finite.errors import UserError

BATCH = 1024


@dataclasses.dataclass(frozen=True)
class Images:
    """A split's images, of which only those that are asked for are decoded."""

    records: Any
    key: str
    shape: tuple[int, ...]
    name: str

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        images = _field(self.records, self.key, rows)
        for row, image in zip(rows, images, strict=True):
            if image.shape != self.shape[1:]:
                raise UserError(
                    f"{self.name}: image {row} has shape {image.shape}, but image 0 has "
                    f"{self.shape[1:]}. Resize them to one shape, and save them as an .npz."
                )
        return np.stack(images)


def read(settings: DataSettings) -> Source:
    name = settings.name
    folder = Path(settings.path).expanduser() if settings.path else None
    if folder and folder.is_file():
        raise UserError(
            f"data.path={folder} is a file, but data.name={name} takes a folder. "
            "Set data.name=file to read the file."
        )
    if folder and idx.files_in(folder):
        return idx.read(folder, name, settings)
    refuse_unused(settings, ("test_path", *TABLE_KEYS), f"data.name={name} is not `file`")

    builder = _prepared(name, folder) or _prepare(name, folder)
    image, label = _keys(builder.info, name)
    if "train" not in builder.info.splits:
        raise UserError(f"{name} has no train split. Save the split you want as an .npz.")
    train = _examples(builder, "train", image, label)
    if train is None:
        raise UserError(f"{name} has training images with no label. Take another data set.")
    test = None
    notes: tuple[str, ...] = ()
    for split in ("test", "validation"):
        if split in builder.info.splits and (test := _examples(builder, split, image, label)):
            notes = () if split == "test" else (f"The test set is {name}'s validation split.",)
            break
    return Source(name, train, test, tuple(builder.info.features[label].names), notes)


def _prepared(name: str, folder: Path | None) -> Any:
    """A builder from local files alone: it needs neither the set's code nor the network."""
    from tensorflow_datasets.core import read_only_builder, registered

    if folder and folder.name == name and any(folder.glob("*/dataset_info.json")):
        folder = folder.parent  # The set's own folder stands for the data folder above it.
    try:
        return read_only_builder.builder_from_files(name, data_dir=folder)
    except registered.DatasetNotFoundError:
        return None
    except ValueError as error:
        raise UserError(
            f"data.name={name} cannot be read by tensorflow-datasets: {disk.first_line(error)}. "
            "For a file, set data.name=file and data.path."
        ) from None


def _prepare(name: str, folder: Path | None) -> Any:
    import tensorflow_datasets as tfds

    known = ["gaussian", "rotations", "file", *tfds.list_builders(with_community_datasets=False)]
    if name.partition("/")[0].partition(":")[0] not in known:
        close = difflib.get_close_matches(name.lower(), known, n=1)
        raise UserError(
            f"data.name={name} is not gaussian, rotations, file or a tensorflow-datasets name."
            + (f" Did you mean {close[0]}?" if close else "")
        )
    if importlib.util.find_spec("tensorflow") is None:
        raise UserError(
            f"{name} is not prepared in {folder or tfds.core.constants.DATA_DIR}, and preparing "
            "it needs TensorFlow. Run `pip install tensorflow`, or pass a folder of its IDX "
            "files as data.path."
        )
    try:
        builder = tfds.builder(name, data_dir=folder, file_format="array_record")
        _keys(builder.info, name)
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
    except UserError:
        raise
    except Exception as error:  # Each data set runs code of its own, which may raise anything.
        raise UserError(
            f"tensorflow-datasets could not prepare {name}: {disk.first_line(error)}. Pass a "
            "folder in which it is prepared, or one of its IDX files, as data.path."
        ) from None
    return builder


def _keys(info: Any, name: str) -> tuple[str, str]:
    """The names of the image feature and of its label."""
    from tensorflow_datasets.core import features

    keys = info.supervised_keys or ("image", "label")
    kinds = (features.Image, features.ClassLabel)
    if len(keys) != 2 or not all(
        isinstance(key, str) and key in info.features and isinstance(info.features[key], kind)
        for key, kind in zip(keys, kinds, strict=True)
    ):
        raise UserError(
            f"{name} is not an image classification set. Save what you need of it as a table or "
            "an .npz, and set data.name=file."
        )
    return keys


def _examples(builder: Any, split: str, image: str, label: str) -> Examples | None:
    """None for a split whose labels are withheld."""
    from tensorflow_datasets.core import decode

    name = f"{builder.name}'s {split} split"
    try:
        undecoded = builder.as_data_source(split, decoders={image: decode.SkipDecoding()})
        labels = np.array(_field(undecoded, label, np.arange(len(undecoded))), np.float64)
        records = builder.as_data_source(split)
        shape = (len(labels), *records[0][image].shape)
    except NotImplementedError:
        raise UserError(
            f"{builder.data_dir} is prepared as TFRecord, which only TensorFlow reads. Set "
            "data.path to another folder, to prepare it as array_record, or to its IDX folder."
        ) from None
    except (OSError, RuntimeError, IndexError, ValueError) as error:
        raise UserError(
            f"{builder.data_dir} is truncated or damaged ({disk.first_line(error)}). "
            "Prepare or copy it again."
        ) from None
    if labels.min() < 0:
        return None
    return Examples(Images(records, image, shape, name), labels[:, None], Origin(name), (label,))


def _field(records: Any, key: str, rows: np.ndarray) -> list[np.ndarray]:
    batches = (rows[start : start + BATCH].tolist() for start in range(0, len(rows), BATCH))
    return [record[key] for batch in batches for record in records.__getitems__(batch)]
