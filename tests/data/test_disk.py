"""The limit on a file's size, and files that are gzipped or cut short."""

import gzip

import pandas as pd
import pytest
from data_samples import (
    CLEAN,
    CLEAN_BODY,
    CLEAN_FRAME,
    IMAGES,
    PLOTS_TEXTS,
    load_path,
    save_cifar,
    save_images,
)

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import disk, load
from ntk_vs_finite.errors import UserError


def test_a_file_over_the_limit_is_refused(tmp_path):
    with (tmp_path / "t.csv").open("wb") as file:
        file.truncate(3 * 2**30)
    with pytest.raises(UserError, match=r"t\.csv takes 3\.00 GiB.*limit of 2 GiB"):
        load(DataSettings(name="file", path=str(tmp_path / "t.csv")))


def test_what_unpacks_to_over_the_limit_is_refused(read_table, monkeypatch):
    monkeypatch.setattr(disk, "SIZE_LIMIT", 20_000)
    packed = gzip.compress((CLEAN + CLEAN_BODY * 1000).encode())
    for contents, file in [
        (packed, "t.csv.gz"),
        (packed + gzip.compress(b"\n"), "t.csv.gz"),
        (pd.concat([CLEAN_FRAME] * 1000, ignore_index=True).to_parquet(), "t.parquet"),
    ]:
        with pytest.raises(UserError, match=r"unpacks to.*over the limit"):
            read_table(contents, file=file)


@pytest.mark.parametrize("file", PLOTS_TEXTS)
def test_gzipped_truncated_and_too_large(read_file, assert_reads_as_csv, monkeypatch, file):
    text = PLOTS_TEXTS[file]
    assert_reads_as_csv(gzip.compress(text.encode()), f"{file}.gz")
    with pytest.raises(UserError, match=r"(is|may be) truncated"):
        read_file(text[:-11], file)
    monkeypatch.setattr(disk, "SIZE_LIMIT", 5000)
    with pytest.raises(UserError, match=r"unpacks to.*over the limit"):
        read_file(gzip.compress((text + "\n" * 5000).encode()), f"{file}.gz")


@pytest.mark.parametrize(
    ("save", "file"), [(save_images, "ash/00.PNG"), (save_cifar, "test_batch.bin")]
)
def test_images_that_are_too_large_or_truncated(tmp_path, monkeypatch, save, file):
    path = save(tmp_path) / file
    with monkeypatch.context() as patch, pytest.raises(UserError, match="over the limit"):
        patch.setattr(disk, "SIZE_LIMIT", IMAGES.nbytes - 1)
        load_path(tmp_path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UserError, match=f"{file} is truncated"):
        load_path(tmp_path)
