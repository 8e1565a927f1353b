"""Sampling the features of untrained networks."""

import dataclasses

import numpy as np
import pytest
from etils import epath
from support import training_setup

from ntk_vs_finite.data import Dataset, Split
from ntk_vs_finite.infinite.solvers.features import draws
from ntk_vs_finite.infinite.solvers.features.sizes import SampleSize
from ntk_vs_finite.store.disk_cache import DiskCache


def test_every_row_and_column_of_a_tensor_gets_its_share_of_the_entries():
    rows, columns = draws.stratified_entries(np.random.default_rng(0), (5, 3), 30)
    assert np.bincount(rows).tolist() == [6] * 5 and np.bincount(columns).tolist() == [10] * 3


def test_draws_resume_from_the_cache_which_knows_their_network(tmp_path, monkeypatch):
    setup, x = training_setup({"model.depth": 0}), np.random.default_rng(0).normal(size=(6, 3))
    data = Dataset(Split(x[:4], x[:4, :1]), Split(x[4:], x[4:, :1]), "made up")
    cache = DiskCache(epath.Path(tmp_path), writable=True)
    sampler = draws.FeatureSampler(
        setup.model, setup.recipe, data, 1.0, SampleSize(8, 16), 4, 0, cache
    )
    monkeypatch.setattr(draws, "CACHE_SECONDS", -1.0)
    first = sampler.sample(4)

    next(tmp_path.iterdir()).unlink()  # As if the command had been killed before that draw.
    np.testing.assert_array_equal(sampler.sample(4).train, first.train)
    monkeypatch.setattr(draws, "_jacobian", None)
    np.testing.assert_array_equal(sampler.sample(4).test, first.test)
    with pytest.raises((TypeError, AttributeError)):
        dataclasses.replace(sampler, weight_variance=2.0).sample(4)
