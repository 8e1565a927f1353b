"""Reading a text or its ids, and cutting it into sequences."""

import gzip
import tracemalloc

import numpy as np
import pytest

from ntk_vs_finite import config, data
from ntk_vs_finite.errors import UserError

TEXT = "Größe zählt.\nWide networks → kernels.\n" * 4


def load(path=None, train=None, test=None, **keys):
    source = {"name": "text", "task": "next_token", "path": path, "context": 4}
    return data.load(config.parse({"data": source | keys}).data, train, test)


def saved(folder, name, content):
    path = folder / name
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif isinstance(content, dict):
        np.savez(path, **content)
    else:
        np.save(path, content)
    return path


def spelled(loaded, ids):
    return "".join(loaded.vocabulary[i] for i in ids.ravel())


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.txt", TEXT.encode()),
        ("windows.txt", TEXT.replace("\n", "\r\n").encode("utf-8-sig")),
        ("packed.txt.gz", gzip.compress(TEXT.encode())),
    ],
)
def test_the_sequences_spell_the_text_and_the_targets_are_one_further_on(tmp_path, name, content):
    loaded = load(saved(tmp_path, name, content))
    assert loaded.vocabulary == tuple(sorted(set(TEXT)))
    assert (loaded.train.x.dtype, loaded.train.x.shape) == (np.int32, (30, 4))
    assert (spelled(loaded, loaded.train.x), spelled(loaded, loaded.train.y)) == (
        TEXT[:120],
        TEXT[1:121],
    )
    assert spelled(loaded, loaded.test.x) == TEXT[122:150]


@pytest.mark.parametrize("length", [18, 41, 500, 5000])
def test_no_token_is_in_both_splits(length):
    loaded = load(train=np.arange(length))  # Each id is its own place in the text.
    train = loaded.corpus.sequences if loaded.corpus else loaded.train
    assert train.y.max() < loaded.test.x.min()


def test_files_of_ids_give_the_same_data_as_the_array(tmp_path):
    ids = np.arange(100) % 7
    expected = load(train=ids)
    assert expected.vocabulary == tuple("0123456")
    for name, content in {
        "a.npy": ids,
        "floats.npy": ids.astype(np.float32),
        "b.npz": {"tokens": ids.astype(np.uint16)},
        "c.npz": {"test": ids[80:], "train": ids[:80]},
    }.items():
        loaded = load(saved(tmp_path, name, content))
        np.testing.assert_array_equal(loaded.train.x, expected.train.x)
        np.testing.assert_array_equal(loaded.test.y, expected.test.y)


def test_a_long_text_takes_little_more_memory_than_its_tokens_and_is_measured_on_a_sample(tmp_path):
    length = 40_000_000
    path = saved(tmp_path, "long.txt", b"abcdefghi " * (length // 10))
    tracemalloc.start()
    loaded = load(path, context=32)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * length
    assert (len(loaded.train), len(loaded.test), loaded.corpus.size) == (32, 32, 999_999)


def test_a_larger_training_set_contains_a_smaller_one():
    small, large = (load(train=np.arange(5000), train_size=size) for size in (20, 600))
    assert (small.corpus, large.corpus.size) == (None, 600)
    assert set(small.train.x[:, 0]) < set(large.corpus.sequences.x[:, 0])


def test_the_built_in_text_repeats_no_paragraph_of_its_test_part():
    loaded = load(context=64, test_size=200)
    train = spelled(loaded, loaded.corpus.sequences.x)
    assert len(train) > 100_000
    assert np.mean([spelled(loaded, x) in train for x in loaded.test.x]) < 0.1


def test_each_position_is_a_point_whose_input_is_its_prefix():
    x, y = np.array([[3, 1, 2], [0, 0, 1]]), np.array([[1, 2, 0], [0, 1, 3]])
    points = load(train=(x, y), test=(x, y), context=None).by_prediction().train
    assert points.x[:4].tolist() == [[3, -1, -1], [3, 1, -1], [3, 1, 2], [0, -1, -1]]
    assert points.labels.tolist() == points.y.argmax(1).tolist() == [1, 2, 0, 0, 1, 3]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"", "is empty"),
        ("a.npy", np.zeros(0, int), "is empty"),
        ("a.txt", TEXT.encode("cp1252", "replace"), "not UTF-8 text: it has the byte 0xf6"),
        ("a.txt", TEXT.encode("utf-16"), "not UTF-8"),
        ("a.txt", ("plain " * 20).encode("utf-16-le"), "not UTF-8"),
        ("a.txt", b"abc", "too short for data.context=4: it has 3 tokens"),
        ("a.txt", b"a" * 99, "only repeats one token"),
        ("a.npy", np.arange(-1, 99), "token id -1, which is outside the vocabulary"),
        ("a.npy", np.arange(99) * 10**9, "outside the vocabulary"),
        ("a.npy", np.arange(50257), "50,257 tokens, which is too large to measure"),
        ("a.npy", np.arange(99) / 2, "whole numbers"),
        ("a.npy", np.ones((9, 9), int), "must be one-dimensional"),
        ("a.npy", np.array([{}]), "pickled"),
        ("a.npz", {"x": np.arange(99), "y": np.arange(99)}, "holds 'x', 'y'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_file_is_refused_by_its_cause(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        load(saved(tmp_path, name, content))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"name": "gaussian"}, "needs a text"),
        ({"task": None}, "Set data.task=next_token"),
        ({"standardize": True}, "Unset data.standardize"),
        ({"train": np.arange(99), "test_size": 5}, "more than the 4 test sequences"),
        ({"train": (np.eye(4, dtype=int), np.ones((4, 4), int))}, "may overlap"),
        ({"train": (np.eye(4, dtype=int),) * 2}, "each position would see its own target"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(keys, message):
    with pytest.raises(UserError, match=message):
        load(**keys)
