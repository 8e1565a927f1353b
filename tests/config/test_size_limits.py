"""Sizes that could only hang or exhaust the memory are refused while the config is read."""

import itertools
import logging
import tracemalloc
from unittest import mock

import pytest
from support import ROOT, plan, settings

from ntk_vs_finite import UserError, config, data, experiment
from ntk_vs_finite.config import DataSettings, size_limits
from ntk_vs_finite.models.layers import Activation, Conv, Dense, Residual
from ntk_vs_finite.runtime import host
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.sweeps import keys

BLOCK = (Activation("relu"), Dense())

# Each key with the largest value that is accepted, the next one, and the limit in the message.
EDGES = [
    ("model.depth", 1000, 1001, "1,000"),
    ("finite.members", 10_000, 10_001, "10,000"),
    ("data.train_size", 10**7, 10**7 + 1, "10,000,000"),
    ("data.test_size", 10**7, 10**7 + 1, "10,000,000"),
    ("finite.batch_size", 10**7, 10**7 + 1, "10,000,000"),
    ("data.image_shape", (1, 10**6), (1, 10**6 + 1), "1,000,000"),
    ("finite.widths", (8, 10**7), (8, 10**7 + 1), "10,000,000"),
    ("finite.widths", ((8, 10**7),), ((8, 10**7 + 1),), "10,000,000"),
    ("finite.widths", range(1, 101), range(1, 102), "100"),
    ("taus", range(1000), range(1001), "1,000"),
    ("model.weight_variances", range(1, 1001), range(1, 1002), "1,000"),
    ("finite.steps", range(10_000), range(10_001), "10,000"),
    ("finite.steps", 2 * 10**7, 2 * 10**7 + 1, "20,000,000"),
    ("model.layers", BLOCK * 2500, (Dense(), *BLOCK * 2500), "5,000"),
    ("model.layers", (Dense(), Residual(*BLOCK * 2499)), (Residual(*BLOCK * 2500),), "5,000"),
    ("model.layers", (Conv((10_000, 1)),), (Conv((10_001, 1)),), "10,000"),
]


@pytest.mark.parametrize(("key", "largest", "too_large", "limit"), EDGES, ids=[e[0] for e in EDGES])
def test_a_size_is_accepted_up_to_its_limit(key, largest, too_large, limit):
    settings({key: largest})
    with pytest.raises(UserError, match=rf"^{key}: .* the limit of {limit}\.$"):
        settings({key: too_large})


@pytest.mark.parametrize("key", ["model.depth", "finite.members", "finite.widths"])
@pytest.mark.parametrize("size", ["1e30", 10**400, "inf"], ids=["1e30", "10**400", "inf"])
def test_an_absurd_size_gets_a_short_error(key, size):
    with pytest.raises(UserError, match=rf"^{key}: .{{10,110}}$"):
        settings({key: size})


def test_an_endless_list_is_refused():
    with pytest.raises(UserError, match="taus: it has more than 1,000,000 values"):
        settings({"taus": itertools.count()})


def test_a_swept_size_has_the_same_limit():
    with pytest.raises(UserError, match=r"model\.depth: .* limit of 1,000"):
        keys.read({"model.depth": (2, 10_000)})
    assert keys.read_stored({"model.depth": (2, 10_000)}) == {"model.depth": (2, 10_000)}


def test_a_stored_run_may_exceed_a_limit_but_not_be_told_to():
    stored = config.parse_stored({"finite": {"members": 20_000}})
    assert config.override(stored, {"finite.widths": 8}).finite.members == 20_000
    with pytest.raises(UserError, match=r"finite\.members"):
        config.override(stored, {"finite.members": 30_000})


@pytest.mark.parametrize(("depth", "notices"), [(20, 0), (1000, 1)])
def test_a_slow_size_is_announced_before_the_data_is_read(tmp_path, caplog, depth, notices):
    with (
        caplog.at_level(logging.INFO, "ntk_vs_finite"),
        mock.patch.object(data, "load", side_effect=InterruptedError),
        pytest.raises(InterruptedError),
    ):
        experiment.load_data(plan({"model.depth": depth}), Folder.at(tmp_path), starts=True)
    assert caplog.text.count("model.depth: the number of hidden layers is") == notices


@pytest.mark.parametrize("name", data.GENERATED)
def test_generated_data_is_refused_where_it_would_not_fit(name):
    wanted = DataSettings(name, train_size=2000, test_size=2, standardize=True)
    tracemalloc.start()
    data.load(wanted)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    with mock.patch.object(host, "free_memory", return_value=3 * peak):
        assert len(data.load(wanted).train) == 2000
    with (
        mock.patch.object(host, "free_memory", return_value=peak),
        pytest.raises(UserError, match=r"2,000 training .* GB is free\. Lower data\.train_size"),
    ):
        data.load(wanted)


def test_the_manual_lists_the_limits():
    manual = (ROOT / "docs/reference/config.md").read_text()
    for limit in size_limits.LIMITS:
        slow = f"{limit.slow_from:,}" if limit.slow_from else ""
        assert f"| `{limit.key}` | {limit.what} | {limit.maximum:,} | {slow} |" in manual
