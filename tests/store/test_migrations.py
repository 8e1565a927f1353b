"""The folder's format: older versions, newer ones, and a header that is neither."""

import json
import math
import shutil

import numpy as np
import pandas as pd
import pytest
from support import DATA, KEPT, rows, run, value, without_figures

import ntk_vs_finite
from ntk_vs_finite import UserError
from ntk_vs_finite.store import migrations


def test_a_newer_format_is_refused(copy):
    header = json.loads((copy / "config.json").read_text())
    assert {"jax", "flax", "neural-tangents"} < set(header["versions"])
    assert header["devices"] == ["cpu"]
    (copy / "config.json").write_text(json.dumps(header | {"format_version": 99}))
    for open_it in (ntk_vs_finite.load, lambda folder: run(KEPT, folder)):
        with pytest.raises(UserError, match=r"format version 99, which is newer.*Upgrade"):
            open_it(copy)


def test_a_header_that_lacks_a_part_is_named(copy):
    (copy / "config.json").write_text(json.dumps({"format_version": 1}))
    with pytest.raises(UserError, match=r"config.json has no 'config'"):
        ntk_vs_finite.load(copy)


@pytest.mark.parametrize("version", range(1, migrations.RUN_FORMAT + 1))
def test_a_folder_of_each_format_opens_and_resumes(version, tmp_path, updates):
    shutil.unpack_archive(DATA / "runs" / f"format-{version}.tar.gz", tmp_path, filter="data")
    old = ntk_vs_finite.load(tmp_path)
    table, config = old.results, old.config
    assert (tmp_path / "digests.json").exists() == (version >= 3)
    module, variables = old.member(16, 2)
    outputs = old.predictions(16).members[2]
    np.testing.assert_allclose(module.apply(variables, old.data.test.x), outputs, atol=1e-5)

    config.taus, config.finite.max_tau = (0.3, 1.0, 2.0, math.inf), 2.0
    with without_figures():
        grown = ntk_vs_finite.run(config, tmp_path).results
    assert sum(updates) == 2 * (grown.step.max() - table.step.max())  # With the linearisations.
    place = list(table.columns[:-2])
    both = table.merge(grown, on=place, suffixes=("", "_now"))
    assert len(both) == len(table)
    if version < 3:  # Those tables have the bias of a small ensemble.
        both = both[~both.quantity.str.match("i_z[xd]")]
    sampled = 4 * both.stderr.fillna(0) * both.quantity.str.match("gibbs|path_length")
    assert ((both.value - both.value_now).abs() <= 1e-4 + sampled).all()
    assert rows(grown, "gap", "output_rms", "test", tau=2.0).value.item() < 0.6


@pytest.fixture
def old(tmp_path):
    shutil.unpack_archive(DATA / "runs" / "format-2-kinds.tar.gz", tmp_path, filter="data")
    return tmp_path


def old_config(parameterization="ntk", **finite):
    """The config that wrote those folders, with a second width. It sets no variance."""
    return {
        "taus": (0.1, 1.0),
        "data": {"train_size": 12, "test_size": 8},
        "model": {"depth": 1, "parameterization": parameterization},
        "finite": {"widths": (8, 16), "members": 3, "steps": (2, 40), "measure": ()} | finite,
    }


def assert_keeps_its_rows(before, after):
    """Except those whose estimator has been corrected, which are all made anew."""
    place = [column for column in before if column not in ("value", "stderr")]
    both = before.merge(after, on=place, suffixes=("", "_now"))
    assert len(both) == len(before)
    kept = both[~both.quantity.str.match("i_zx|output_rms|output_move")]
    np.testing.assert_allclose(kept.value_now, kept.value, rtol=1e-4, atol=1e-5)


def steps_of_path(run, width):
    """The twins' path length, along every step of a plain loop on the kernel."""
    ntk, y = run.kernels(width=width).ntk, run.data.train.y
    rates = pd.read_csv(f"{run.workdir}/widths.csv").set_index("width").learning_rate
    z, length = run.predictions(width, step=0, split="train").members, 0
    for _ in range(run.config.finite.steps[-1]):
        move = rates[width] * ntk @ (y - z)
        z, length = z + move, length + np.linalg.norm(move, axis=(1, 2)).mean()
    return length


def test_an_old_run_grows_with_its_own_variances_and_path_rule(old):
    before = ntk_vs_finite.load(old / "lecun").results
    with without_figures():
        grown = ntk_vs_finite.run(old_config("lecun"), old / "lecun")
    assert_keeps_its_rows(before, grown.results)
    assert (grown.config.model.weight_variances, grown.config.model.bias_variance) == ((1.5,), 0.01)
    length = value(grown.results, "twin", "path_length", width=16, step=40)
    assert length == pytest.approx(steps_of_path(grown, 16), rel=1e-6)
    assert any(
        "keeps that release's path" in note for note in ntk_vs_finite.load(old / "lecun").notes
    )


def test_an_old_classifier_grows_with_a_rate_for_each_width(old):
    before = ntk_vs_finite.load(old / "cross_entropy")
    table, config = before.results, before.config
    config.finite.widths = (8, 16)
    with without_figures():
        grown = ntk_vs_finite.run(config, before.workdir).results
    assert_keeps_its_rows(table, grown)
    assert pd.read_csv(f"{before.workdir}/widths.csv").learning_rate.nunique() == 2
    assert set(rows(grown, "matched", "loss").width) == {8, 16}


def test_new_runs_of_an_old_sweep_follow_its_rules(old):
    before = ntk_vs_finite.Sweep.load(old / "sweep").results
    with without_figures():
        config = old_config("pytorch", widths=(8,))
        grown = ntk_vs_finite.sweep(config, old / "sweep", {"seed": (0, 1)})
    assert_keeps_its_rows(before, grown.results)
    assert set(grown.results.weight_variance) == {1.5}
    length = value(grown.runs[1].results, "twin", "path_length", step=40)
    assert length == pytest.approx(steps_of_path(grown.runs[1], 8), rel=1e-6)


def test_an_old_record_is_finished_again_under_its_own_rules(old):
    before = ntk_vs_finite.load(old / "recorded")
    table, splits = before.results, ((s.x, s.y) for s in (before.data.train, before.data.test))
    config = old_config("lecun", learning_rate=0.01)
    config["model"]["depth"] = 0
    with without_figures():
        again = ntk_vs_finite.Recorder(config, before.workdir, *splits).finish()
    assert_keeps_its_rows(table, again.results)


def test_a_run_that_began_in_evaluation_mode_goes_on_so(caplog):
    assert migrations.may_use_train_mode("runs/a", [])
    assert migrations.may_use_train_mode("runs/a", [True, True])
    assert not caplog.text
    assert not migrations.may_use_train_mode("runs/a", [migrations.migrate_width({})["modal"]])
    assert "runs/a was begun with the module always in evaluation mode" in caplog.text


def test_an_old_run_keeps_its_copy_of_a_file_that_is_now_refused(tmp_path, caplog):
    path, folder = tmp_path / "table.csv", tmp_path / "run"
    table = pd.DataFrame({"x": np.sin(range(20)), "label": ["a", "b", "c", "a"] * 5})
    table.to_csv(path, index=False)
    keys = {"data.name": "file", "data.path": path, "finite.widths": (), "taus": 1.0}
    before = run(keys, folder).results
    table.replace("c", "?").to_csv(path, index=False)
    with pytest.raises(UserError, match="counts as missing"):
        run(keys, folder)

    header = json.loads((folder / "config.json").read_text())
    header["rules"]["nested_params"] = False
    (folder / "config.json").write_text(json.dumps(header))
    pd.testing.assert_frame_equal(run(keys, folder).results, before)
    assert "goes on with its own copy" in caplog.text
