"""tensorflow-datasets, with no TensorFlow, no network, and a local folder for every bucket."""

import concurrent.futures
import importlib.util
import io
import json
import shutil
import socket
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds
from data_samples import TINY_IMAGES, TINY_LABELS, idx_bytes, load_unscaled
from etils.epath import backend, gpath
from fsspec.implementations.local import LocalFileSystem
from numpy.testing import assert_array_equal
from PIL import Image
from support import DATA
from tensorflow_datasets.core.utils import gcs_utils

from ntk_vs_finite.errors import UserError

TFDS = DATA / "tfds"


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    attempts = []

    def refuse(*args, **kwargs):
        attempts.append(args)
        raise OSError("These tests use no network.")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    yield
    assert not attempts


@pytest.fixture(autouse=True)
def buckets(tmp_path_factory, monkeypatch):
    """`gs://a/b` is `buckets.root / "a/b"`, and `buckets.asked` lists what was asked for."""

    class Buckets(LocalFileSystem):
        root, asked = tmp_path_factory.mktemp("buckets"), []

        @classmethod
        def _strip_protocol(cls, path):
            if str(path).startswith("gs://"):
                cls.asked.append(str(path))
            return str(path).replace("gs:/", str(cls.root))

    monkeypatch.setattr(gpath, "_is_tf_installed", lambda: False)
    monkeypatch.setattr(backend.fsspec_backend, "fs", lambda path: Buckets())
    return Buckets


def assert_same_arrays(one, other):
    for split in ("train", "test"):
        for field in ("x", "y", "labels"):
            arrays = (getattr(data.split(split), field) for data in (one, other))
            assert_array_equal(*arrays, strict=True)


def image_numbers(split):
    """Which of `TINY_IMAGES` a split holds: tensorflow-datasets shuffles them as it prepares."""
    return (split.x[:, 0, 0, 0] // 10).astype(int)


@pytest.mark.parametrize("name", ["tiny_shapes", "tiny_records", "tiny_records:1.0.0"])
@pytest.mark.parametrize("own_folder", [False, True])
def test_a_prepared_set(name, own_folder):
    data = load_unscaled(TFDS / name.partition(":")[0] if own_folder else TFDS, name)
    assert (data.name, data.classes) == (name, ("square", "circle", "star"))
    assert sorted(image_numbers(data.train)) == list(range(12))
    assert sorted(image_numbers(data.test)) == list(range(12, 18))
    for split in (data.train, data.test):
        assert_array_equal(split.x, TINY_IMAGES[image_numbers(split), ..., None])
        assert_array_equal(split.labels, TINY_LABELS[image_numbers(split)])


def test_a_subset_of_a_prepared_set():
    data = load_unscaled(TFDS, "tiny_shapes:1.0.0", task="parity", train_size=6, test_size=3)
    assert (len(data.train), len(data.test), data.classes) == (6, 3, ("even", "odd"))
    assert_array_equal(data.train.labels, TINY_LABELS[image_numbers(data.train)] % 2)


def test_validation_stands_in_for_withheld_test_labels():
    data = load_unscaled(TFDS, "tiny_withheld")
    assert sorted(image_numbers(data.test)) == [18, 19, 20]
    assert "validation split" in data.notes[0]


@pytest.mark.parametrize(
    ("name", "path", "message"),
    [
        ("fashion_mnst", TFDS, "Did you mean fashion_mnist"),
        ("my data.csv", TFDS, "set data.name=file"),
        ("mnist", __file__, "Set data.name=file"),
    ],
)
def test_tfds_faults(name, path, message):
    with pytest.raises(UserError, match=message):
        load_unscaled(path, name)


def test_a_truncated_prepared_set(tmp_path):
    shutil.copytree(TFDS / "tiny_shapes", tmp_path / "tiny_shapes")
    (shard,) = tmp_path.glob("*/*/*train.array_record*")
    shard.write_bytes(shard.read_bytes()[:500])
    with pytest.raises(UserError, match="truncated or damaged"):
        load_unscaled(tmp_path, "tiny_shapes")


def write_idx(folder, train, test):
    for prefix, rows in (("train", train), ("t10k", test)):
        for part, array in (("images-idx3", TINY_IMAGES[rows]), ("labels-idx1", TINY_LABELS[rows])):
            (folder / f"{prefix}-{part}-ubyte").write_bytes(idx_bytes(array))


def test_tfrecord_gives_the_arrays_of_its_idx_files(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)  # Importing it now fails.
    records = load_unscaled(TFDS, "tiny_records")
    write_idx(tmp_path, np.arange(12), np.arange(12, 18))
    assert_same_arrays(records.canonical(), load_unscaled(tmp_path, "tiny_records").canonical())

    write_idx(tmp_path, image_numbers(records.train), image_numbers(records.test))
    keys = {"train_size": 7, "test_size": 4, "standardize": True, "task": "parity"}
    assert_same_arrays(
        load_unscaled(TFDS, "tiny_records", **keys), load_unscaled(tmp_path, "tiny_records", **keys)
    )


@pytest.fixture
def shard(tmp_path):
    """The training file of a copy of `tiny_records` in `tmp_path`."""
    shutil.copytree(TFDS / "tiny_records", tmp_path / "tiny_records")
    [path] = tmp_path.glob("*/*/*train.tfrecord*")
    return path


def first_record(data):
    return data[: 16 + int.from_bytes(data[:8], "little")]


def test_several_shards_of_a_set_that_does_not_name_its_format(tmp_path, shard):
    data = shard.read_bytes()
    first = first_record(data)
    for i, part in enumerate((first, data[len(first) :])):
        shard.with_suffix(f".tfrecord-0000{i}-of-00002").write_bytes(part)
    shard.unlink()
    info = json.loads(shard.with_name("dataset_info.json").read_text())
    info["splits"][0]["shardLengths"] = ["1", "11"]
    del info["fileFormat"]
    shard.with_name("dataset_info.json").write_text(json.dumps(info))
    assert_same_arrays(load_unscaled(tmp_path, "tiny_records"), load_unscaled(TFDS, "tiny_shapes"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "ends inside a record"),
        (lambda data: data[:5], "ends inside a record"),
        (first_record, "1 records of 12"),
        (lambda data: b"\xff" + data[1:], "checksum"),
        (lambda data: data[:-5] + bytes([data[-5] ^ 1]) + data[-4:], "checksum"),
    ],
)
def test_a_damaged_tfrecord_file(tmp_path, shard, damage, message):
    shard.write_bytes(damage(shard.read_bytes()))
    with pytest.raises(UserError, match=rf"train split is truncated or damaged.*{message}"):
        load_unscaled(tmp_path, "tiny_records")


@pytest.mark.parametrize(
    ("name", "path"),
    [("tiny_records", "gs://made-up/data"), ("tiny_shapes", "gs://made-up/data/tiny_shapes/")],
)
def test_a_data_folder_in_a_bucket(buckets, tmp_path, monkeypatch, name, path):
    shutil.copytree(TFDS / name, buckets.root / "made-up" / "data" / name)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert_same_arrays(load_unscaled(path, name), load_unscaled(TFDS, name))
    assert not list(tmp_path.iterdir())


def pretend_tensorflow(monkeypatch, installed):
    find_spec = importlib.util.find_spec

    def find(name, *package):
        return (installed or None) if name == "tensorflow" else find_spec(name, *package)

    monkeypatch.setattr(importlib.util, "find_spec", find)


def test_preparing_needs_tensorflow(tmp_path, monkeypatch):
    pretend_tensorflow(monkeypatch, installed=False)
    with pytest.raises(UserError, match=r"pip install tensorflow.*IDX files as data\.path"):
        load_unscaled(tmp_path, "mnist")
    assert not list(tmp_path.iterdir())


class Unprepared(tfds.core.GeneratorBasedBuilder):
    """Its images are PNG already, so that preparing it takes no TensorFlow."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "image": tfds.features.Image(shape=(4, 3, 1)),
            "label": tfds.features.ClassLabel(num_classes=3),
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        self.downloads.append(Path(dl_manager.download_dir))
        time.sleep(0.2)  # Long enough for a second reader to find nothing prepared.
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        for i, (image, label) in enumerate(zip(TINY_IMAGES, TINY_LABELS, strict=True)):
            png = io.BytesIO()
            Image.fromarray(image).save(png, "PNG")
            yield i, {"image": png.getvalue(), "label": int(label)}


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    """Allows `Unprepared` to be prepared, and lists the download folder of each time that it is."""
    pretend_tensorflow(monkeypatch, installed=True)
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "default"))
    monkeypatch.setattr(Unprepared, "downloads", [], raising=False)
    monkeypatch.chdir(tmp_path)
    return Unprepared.downloads


@pytest.mark.parametrize("folder", ["named", None])
def test_preparing_writes_only_into_the_data_folder(tmp_path, downloads, folder):
    data = load_unscaled(folder and tmp_path / folder, "unprepared")
    assert sorted([*image_numbers(data.train), *image_numbers(data.test)]) == list(range(18))
    [written] = tmp_path.iterdir()
    assert written.name == (folder or "default")
    assert downloads == [written / "downloads"]


def test_readers_that_start_together_prepare_once(tmp_path, downloads):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        one, other = pool.map(load_unscaled, [tmp_path / "named"] * 2, ["unprepared"] * 2)
    assert len(downloads) == 1
    assert_same_arrays(one, other)


def test_preparing_does_not_ask_the_bucket_of_tfds(tmp_path, downloads, buckets, monkeypatch):
    monkeypatch.setattr(gcs_utils, "_is_gcs_disabled", False)  # As in other versions of TFDS.
    load_unscaled(tmp_path / "named", "unprepared")
    assert len(downloads) == 1
    assert not buckets.asked


def test_nothing_is_prepared_in_a_bucket(tmp_path, downloads):
    with pytest.raises(UserError, match="not prepared in gs://made-up/data"):
        load_unscaled("gs://made-up/data", "unprepared")
    assert not list(tmp_path.iterdir())
