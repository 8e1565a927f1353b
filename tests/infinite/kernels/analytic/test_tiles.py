"""Costly kernels: their blocks outlast a crash, and are never mistaken for another kernel's."""

import contextlib
import dataclasses
import itertools
import math
import pickle
from unittest import mock

import jax
import numpy as np
import pytest
from emulator import serving
from support import SMALL, contents, images, plan, run, settings, training_setup

import ntk_vs_finite
from ntk_vs_finite import data as data_lib
from ntk_vs_finite import preflight
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.infinite.kernels import AnalyticKernel
from ntk_vs_finite.infinite.kernels.analytic import arctangent, tiles
from ntk_vs_finite.infinite.kernels.analytic.formulas import Formula
from ntk_vs_finite.models.layers import ACTIVATIONS
from ntk_vs_finite.runtime.precision import on_host
from ntk_vs_finite.store.disk_cache import NO_CACHE, DiskCache
from ntk_vs_finite.store.folder import Folder

X = np.random.default_rng(0).normal(size=(20, 3))


@pytest.fixture
def costly(monkeypatch):
    """Every kernel counts as costly, in tiles of one point and so in blocks of eight."""
    monkeypatch.setattr(tiles, "KEEP_SECONDS", 0.0)
    monkeypatch.setattr(tiles, "KEEP_BELOW_BYTES_PER_SECOND", math.inf)
    monkeypatch.setattr(AnalyticKernel, "_tile_size", lambda *_: 1)


@contextlib.contextmanager
def counting_tiles(crash_after=math.inf):
    def tile(*arguments):
        if spy.call_count > crash_after:
            raise KeyboardInterrupt
        return real(*arguments)

    real = Formula.tile
    with mock.patch.object(Formula, "tile", autospec=True, side_effect=tile) as spy:
        yield spy


def network(folder):
    return AnalyticKernel(
        training_setup(SMALL).model, 1.5, cache=DiskCache.in_folder(Folder.at(folder), True)
    )


def test_finished_blocks_outlast_a_crash_and_a_damaged_one_is_made_again(costly, tmp_path):
    kept = network(tmp_path)
    whole = dataclasses.replace(kept, cache=NO_CACHE).on_train(X)
    with counting_tiles(crash_after=36 + 64 + 5), pytest.raises(KeyboardInterrupt):
        kept.on_train(X)
    with counting_tiles() as computed:
        np.testing.assert_array_equal(kept.on_train(X).ntk, whole.ntk)
    assert computed.call_count == 20 * 21 // 2 - 36 - 64

    for path in (tmp_path / "kept").iterdir():
        content = bytearray(path.read_bytes())
        content[220] ^= 1
        path.write_bytes(content)
    np.testing.assert_array_equal(kept.on_train(X).nngp, whole.nngp)


def test_no_other_kernel_takes_those_blocks(costly, tmp_path, monkeypatch):
    def differs_and_is_right(other, x):
        found = other.on_train(x).ntk
        np.testing.assert_array_equal(
            found, dataclasses.replace(other, cache=NO_CACHE).on_train(x).ntk
        )
        assert not np.allclose(found, before)

    kept, x = network(tmp_path), X[:4]
    before = kept.on_train(x).ntk
    differs_and_is_right(kept, x[::-1])
    differs_and_is_right(dataclasses.replace(kept, weight_variance=1.6), x)
    monkeypatch.setitem(ACTIVATIONS, "erf", ACTIVATIONS["sin"])  # Other code, of the same name.
    differs_and_is_right(kept, x)


def test_a_run_computes_each_block_once_and_loading_it_writes_nothing(costly, tmp_path):
    data = data_lib.load(settings(SMALL).data)
    with counting_tiles() as computed:
        preflight.check_training(plan(SMALL).limits.problem, data, Folder.at(tmp_path))
        found = run(SMALL | {"infinite.nngp": True, "finite.widths": (), "taus": 1}, tmp_path)
    of_outputs = [call for call in computed.call_args_list if "ntk" in call.args[0].fields]
    assert len(of_outputs) == 1 + 12 * 13 // 2 + 9 * 12  # One checks the range.

    with counting_tiles() as computed:
        kernel = found.kernels("test").ntk
    assert not computed.called
    direct = AnalyticKernel(training_setup(SMALL).model, 1.0).on_test(
        found.data.test.x, found.data.train.x
    )
    np.testing.assert_allclose(kernel, direct.ntk, atol=1e-13)

    for path in (tmp_path / "kept").iterdir():
        path.unlink()
    before = contents(tmp_path)
    ntk_vs_finite.load(tmp_path).kernels()
    assert contents(tmp_path) == before


def test_a_bucket_keeps_them_too(monkeypatch):
    with serving(monkeypatch) as bucket:
        cache = pickle.loads(pickle.dumps(DiskCache.in_folder(Folder.at("gs://bucket/run"), True)))
        assert not cache.in_use()
        for own in (cache, cache.unfinished):
            own.put("block", [X])
            assert own.in_use()
            np.testing.assert_array_equal(own.get("block"), [X])
        assert cache.get("other") is None
        cache.unfinished.clear()
        assert bucket.names("run/.*") == ["run/kept/block.npz"]


def test_a_cheap_kernel_is_not_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(tiles, "KEEP_SECONDS", math.inf)
    monkeypatch.setattr(AnalyticKernel, "_tile_size", lambda *_: 1)
    network(tmp_path).on_train(X)
    assert not list(tmp_path.iterdir())


def test_images_too_large_for_any_tile_are_refused(monkeypatch):
    monkeypatch.setattr("ntk_vs_finite.runtime.host.free_memory", lambda: 1e5)
    with pytest.raises(UserError, match="a few points at a time"):
        AnalyticKernel(training_setup({"model.kind": "cnn"}).model, 1.5).check_memory(images(2)[0])


def test_the_vectorised_arctangent_is_numpys():
    rng = np.random.default_rng(0)
    y, x = rng.normal(size=(2, 10_000)) * 10.0 ** rng.integers(-3, 3, (2, 10_000))
    y[:9], x[:9] = np.transpose(list(itertools.product((-1.0, 0.0, 1.0), repeat=2)))
    with on_host():
        np.testing.assert_allclose(jax.jit(arctangent.atan2)(y, x), np.arctan2(y, x), rtol=1e-15)


@pytest.mark.parametrize(
    "keys",
    [{"model.kind": "resnet", "model.parameterization": "pytorch"}, {"model.kind": "cnn"}],
    ids=["from products", "vectorised"],
)
def test_the_fast_formulas_give_the_kernel_of_stax(keys):
    limit, x = AnalyticKernel(training_setup(keys).model, 1.5, 7), images(9, side=3)[0]
    np.testing.assert_allclose(
        limit.block(x[:4], x[4:], "ntk"), limit.on_test(x[:4], x[4:]).ntk, rtol=1e-13
    )
