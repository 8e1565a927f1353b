"""Runs on token ids: twins, resuming without the text in the folder, and what is refused."""

import functools

import flax.linen as nn
import jax
import numpy as np
import pytest
from support import plan, rows, run
from token_modules import IDS, Bigram, Tables

import ntk_vs_finite
from ntk_vs_finite import config, token_data
from ntk_vs_finite import data as data_lib
from ntk_vs_finite.errors import UserError

TEXT = {
    "data.task": "next_token",
    "data.context": 4,
    "finite.objective": "cross_entropy",
    "finite.widths": (8,),
    "finite.members": 3,
    "finite.steps": (6,),
    "finite.batch_size": 3,
    "finite.learning_rate": 0.5,
}


class Pooled(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x):
        return nn.Dense(1)(nn.Embed(13, self.width)(x.astype(int)).mean(1))


def sequences(keys, x, rules=config.Rules()):  # noqa: B008
    settings = plan(keys).settings
    y = np.arange(len(x)) / len(x)
    return data_lib.load(settings.data, (x, y), (x, y), token_data.detector(settings, rules))


X = np.arange(60).reshape(12, 5) % 13


@pytest.mark.parametrize(
    "keys", [{"model.module": Pooled}, {"model.kind": "transformer"}, {"data.tokens": True}]
)
def test_the_ids_of_whole_sequences_stay_as_they_are(keys):
    for x in (X, X.astype(float)):  # A table's whole numbers are read as floats.
        loaded = sequences(keys, x)
        assert (loaded.train.x.dtype, len(loaded.vocabulary)) == (np.int32, 13)
        np.testing.assert_array_equal(loaded.train.x, X)


def test_other_integers_are_standardised_and_so_are_those_of_an_older_folder():
    for loaded in (
        sequences({}, X),
        sequences({"model.module": lambda width: nn.Dense(1)}, X),
        sequences({"model.module": Pooled, "data.tokens": False}, X),
        sequences({"model.module": Pooled}, X, config.Rules(inferred_tokens=False)),
    ):
        assert loaded.vocabulary == ()
        np.testing.assert_allclose(loaded.train.x.std(0), 1)


def test_ids_beside_other_numbers_are_not_standardised_in_silence():
    with pytest.raises(UserError, match="uses its inputs as token ids, but arrays has"):
        sequences({"model.module": Pooled}, X + np.eye(5)[0] / 2)


def test_a_linear_model_of_a_short_text_equals_its_twin(tmp_path):
    keys = TEXT | {"model.module": Tables, "model.parameterization": "ntk", "infinite.draws": 8}
    result = run(keys, tmp_path, train=IDS[:60])
    trained, twin = (result.predictions(8, ensemble=name).members for name in ("trained", "twin"))
    assert np.abs(trained - result.predictions(8, step=0).members).max() > 0.1
    np.testing.assert_allclose(trained, twin, atol=1e-5)
    module, variables = result.member(8)
    logits = module.apply(variables, result.data.test.x)
    np.testing.assert_allclose(logits.reshape(-1, 3), trained[0], atol=1e-5)
    np.testing.assert_allclose(result.kernels(width=8, index=0).ntk, result.kernels().ntk, 1e-5)
    gaps = rows(result.results, "gap", "path_length")
    assert len(gaps) and gaps.value.abs().max() < 1e-4


def test_the_size_of_the_measured_sample_does_not_change_a_summed_loss(tmp_path):
    keys = TEXT | {"model.module": Bigram, "finite.objective": "squared", "finite.measure": ()}
    keys |= {"finite.learning_rate": 1e-4, "finite.count_steps": True}
    small, large = (
        run(keys | {"data.test_size": size}, tmp_path / str(size), train=IDS, mode="train")
        for size in (2, 8)
    )
    for a, b in zip(*(jax.tree.leaves(r.member(8)[1]) for r in (small, large)), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-6)


def test_a_linear_model_of_tokens_is_forecast_to_equal_its_twin(tmp_path):
    keys = TEXT | {"model.module": Tables, "model.parameterization": "ntk", "infinite.draws": 8}
    keys |= {"finite.objective": "squared", "finite.batch_size": None, "taus": 1.0}
    forecast = run(keys, tmp_path, train=IDS[:60], mode="forecast").forecast
    assert len(forecast) == 2 and forecast.coefficient.max() < 1e-4


def test_a_long_text_is_read_again_to_grow_a_run_and_must_be_unchanged(tmp_path):
    path, folder = tmp_path / "book.txt", tmp_path / "run"
    path.write_text(text := "".join(np.array(list("abc"))[IDS]))
    padded = functools.partial(Bigram, rows=4, outputs=4)
    keys = TEXT | {"data.name": "text", "data.path": path, "data.test_size": 2}
    keys |= {"model.module": padded, "finite.measure": ()}
    first = run(keys, folder, mode="train")
    assert first.data.vocabulary == ("a", "b", "c", "3") and len(first.data.train) == 2
    grown = run(keys | {"finite.steps": (6, 8)}, folder)
    assert set(rows(grown.results, "trained", "loss").step) == {6, 8}

    reread = token_data.reread_corpus(plan(keys).settings.data, grown.data)
    assert reread.corpus == grown.data.corpus and reread.corpus.sequences is not None
    path.write_text(text[:2001] + "abc"[(IDS[2001] + 1) % 3] + text[2002:])
    with pytest.raises(UserError, match="have changed since"):
        run(keys | {"finite.steps": (6, 8, 9)}, folder)
    path.unlink()
    with pytest.raises(UserError, match=r"needs the whole text.*does not exist"):
        token_data.reread_corpus(plan(keys).settings.data, grown.data)
    assert ntk_vs_finite.load(folder).predictions(8).members.shape == (3, 8, 4)


@pytest.mark.parametrize(
    ("keys", "ids", "message"),
    [
        ({}, IDS, "the built-in layers have no embedding"),
        ({"model.module": Pooled}, IDS, r"Given \(7, 4\), it returns \(7, 1\)"),
        ({"model.module": Bigram}, IDS + 1, "outputs for 3 tokens, and arrays has 4"),
        ({"model.module": Bigram, "finite.batch_size": None}, IDS, "Set finite.batch_size"),
        (
            {"model.kind": "transformer", "finite.members": 64},
            np.arange(8000),
            "8,000 tokens is too large to measure",
        ),
    ],
)
def test_a_run_that_cannot_work_is_refused_before_anything_is_written(tmp_path, keys, ids, message):
    with pytest.raises(UserError, match=message):
        run(TEXT | keys, tmp_path / "run", train=ids)
    assert not (tmp_path / "run").exists()
