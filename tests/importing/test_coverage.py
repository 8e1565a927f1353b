"""A run is made of whatever was saved: one seed, no step 0, or members with different steps."""

import numpy as np
import pytest
from support import rows, settings, value, without_figures

import ntk_vs_finite
from ntk_vs_finite import Recorder, UserError, config

RATE, WIDTHS = 0.02, (64, 128, 256, 512, 1024)
KEYS = {"finite.learning_rate": RATE, "model.depth": 1, "taus": (0,)}
KEYS |= {"model.weight_variances": 1.0, "model.bias_variance": 0.0}
X, X_TEST = np.random.default_rng(0).normal(size=(2, 16, 6))
Y, Y_TEST = np.sin(2 * X[:, :1]), np.sin(2 * X_TEST[:, :1])
DATA = {"train": (X, Y), "test": (X_TEST, Y_TEST)}


def forward(w, a, x, gain=1.0):
    hidden = np.maximum(x @ w / 6**0.5, 0)
    return hidden @ a / len(a) ** 0.5 / gain, [hidden]


def train(width, seed, steps, gain=1.0):
    """Yields a ReLU network after each of these steps. A gain of √width makes it μP."""
    rng = np.random.default_rng([width, seed])
    w, a = rng.normal(size=(6, width)), rng.normal(size=(width, 1))
    for step in range(max(steps) + 1):
        if step in steps:
            yield step, w, a
        z, [h] = forward(w, a, X, gain)
        error = RATE * gain * (z - Y) / width**0.5
        w, a = w - X.T @ (error * a.T * (h > 0)) / 6**0.5, a - h.T @ error


def record(folder, steps_by_network):
    recorder = Recorder(config.to_dict(settings(KEYS)), folder, **DATA)
    for (width, seed), steps in steps_by_network.items():
        for step, w, a in train(width, seed, steps):
            z, hidden = forward(w, a, X)
            recorder.add(width, seed, step, z, forward(w, a, X_TEST)[0], hidden)
    with without_figures():
        return recorder.finish()


@pytest.mark.parametrize(
    ("scheme", "steps", "regime"),
    [("ntk", (0, 1, 40), "kernel"), ("mup", (0, 9, 40), "features")],
)
def test_one_seed_at_five_widths_gives_the_regime_and_a_width(tmp_path, scheme, steps, regime):
    def gain(width):
        return width**0.5 if scheme == "mup" else 1.0

    def predict(path, width, x):
        with np.load(path) as saved:
            return forward(saved["w"], saved["a"], x, gain(width))

    for width in WIDTHS:
        for step, w, a in train(width, 0, steps, gain(width)):
            np.savez(tmp_path / f"{width}-{step}.npz", w=w, a=a)
    described = settings(KEYS | {"model.parameterization": scheme, "model.center": False})
    pattern = f"{tmp_path}/{{width}}-{{step}}.npz"
    with without_figures():
        run = ntk_vs_finite.from_checkpoints(
            config.to_dict(described), tmp_path / "run", pattern, predict=predict, **DATA
        )
    assert list(run.regimes.regime) == [regime]
    assert run.results.query("ensemble in ('trained', 'gap', 'corrected')").stderr.isna().all()
    distance = run.summary().iloc[0]
    assert distance.quantity == "output_rms" and distance.gap > 0
    assert distance.width_low <= distance.width_needed <= distance.width_high
    assert not [note for note in run.notes if "do not fit" in note]
    with pytest.raises(UserError, match="a folder of its own"):
        Recorder(config.to_dict(described), tmp_path / "run", **DATA)


def test_rich_ensembles_of_different_sizes_are_extrapolated_and_checked(tmp_path):
    keys = KEYS | {"model.parameterization": "mup", "model.center": False}
    halved = config.to_dict(settings(keys | {"finite.learning_rate": RATE / 2}))
    recorder = Recorder(halved, tmp_path, **DATA)
    for width, members in zip(WIDTHS[1:], (5, 4, 3, 3), strict=True):
        for seed in range(members):
            for step, w, a in train(width, seed, (0, 1), width**0.5):
                outputs = (forward(w, a, x, width**0.5)[0] for x in (X, X_TEST))
                recorder.add(width, seed, step, *outputs)
    with without_figures():
        run = recorder.finish()
    assert "as under a rate of about 0.0" in " ".join(run.notes)
    trained, gap = (rows(run.results, e, "loss", "test", step=1) for e in ("trained", "gap"))
    [limit] = rows(run.results, "extrapolated", "loss", "test", step=1).stderr
    np.testing.assert_allclose(gap.stderr, np.hypot(trained.stderr, limit))


def test_without_step_0_the_gap_is_from_the_whole_ensemble(tmp_path):
    run = record(tmp_path, {(width, seed): (5, 20) for width in WIDTHS[:3] for seed in range(3)})
    trained, gap = (
        value(run.results, e, "loss", "test", step=20, width=64) for e in ("trained", "gap")
    )
    assert gap == pytest.approx(trained - value(run.results, "matched", "loss", "test", step=20))
    assert not {"twin", "corrected"} & set(run.results.ensemble)
    assert rows(run.results, "gap", "ensemble_loss").empty  # It depends on the ensemble's size.
    assert "step 0 is missing" in run.notes[0] and "step 0" in run.summary().verdict[0]


def test_members_with_different_steps_keep_their_own_twins_and_share_their_chords(tmp_path):
    steps = [(0, 4, 8), (0, 2, 4, 8, 12), (0, 4), (0, 4, 8, 12), (4, 8)]
    run = record(tmp_path, {(256, seed): own for seed, own in enumerate(steps)})
    assert "Member 4 of width 256 is left out" in " ".join(run.notes)
    ntk, lengths, twin_lengths, squares = run.kernels().ntk, [], [], []
    for seed in (1, 3):
        path = np.array([forward(w, a, X)[0] for _, w, a in train(256, seed, (0, 4, 8, 12))])
        four_steps = np.linalg.matrix_power(np.eye(16) - RATE * ntk, 4)
        twin = [Y + np.linalg.matrix_power(four_steps, i) @ (path[0] - Y) for i in range(4)]
        lengths.append(np.linalg.norm(np.diff(path, axis=0), axis=1).sum())
        twin_lengths.append(np.linalg.norm(np.diff(twin, axis=0), axis=1).sum())
        squares.append(np.square(path[-1] - twin[-1]).mean())
    for ensemble, quantity, expected in (
        ("trained", "path_length", np.mean(lengths)),
        ("gap", "path_length", np.mean(lengths) - np.mean(twin_lengths)),
        ("gap", "output_rms", np.mean(squares) ** 0.5),
    ):
        assert value(run.results, ensemble, quantity, "train", step=12) == pytest.approx(expected)
    errors = rows(run.results, "trained", "loss", "test").set_index("step").stderr
    assert list(errors.index[errors.isna()]) == [2, 12]
    assert rows(run.results, "infinite", "path_length").empty
