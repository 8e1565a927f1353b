"""Sweeps of closed-form runs: their tables, their folder, and what they refuse."""

import html
import re
import shutil
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from support import SMALL, contents, flags, rows, run, settings, without_figures

import ntk_vs_finite
from ntk_vs_finite import UserError, cli, config, experiment
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.sweeps import Sweep, SweepFailed, sweep

CLOSED = SMALL | {"finite.widths": (), "taus": (1.0,), "model.depth": 0}
OVER = {"data.train_size": (12, 6), "data.seed": (0, 1)}
X = np.random.default_rng(0).normal(size=(60, 3))
Y = 500 + 40 * np.sin(X.sum(1))


def swept(workdir, over=OVER, keys=(), y=Y, **arguments):
    nested = config.to_dict(settings(CLOSED | dict(keys)))
    with without_figures():
        return sweep(nested, workdir, over, train=(X, y), **arguments)


@pytest.fixture(scope="module")
def curve(tmp_path_factory):
    return swept(tmp_path_factory.mktemp("curve"))


@pytest.fixture
def copy(curve, tmp_path):
    return shutil.copytree(curve.workdir, tmp_path / "moved")


@pytest.fixture
def executed(monkeypatch):
    """The folders in which any work was done."""
    names, execute = [], experiment.execute

    def recording(plan, folder, *rest):
        names.append(folder.path.name)
        return execute(plan, folder, *rest)

    monkeypatch.setattr(experiment, "execute", recording)
    return names


@pytest.fixture
def command(monkeypatch):
    monkeypatch.setattr(cli, "_log_to_terminal", lambda: None)
    monkeypatch.setattr(cli, "_collect_garbage_rarely", lambda: None)

    def call(*arguments):
        with without_figures():
            cli.main(["launch.py", *map(str, arguments)])

    return call


def test_losses_are_in_the_targets_own_unit(curve):
    table = pd.read_csv(f"{curve.workdir}/results.csv")
    assert list(table.columns[:2]) == list(OVER)
    for single in curve.runs:
        cells = {"data.train_size": len(single.data.train), "data.seed": single.config.data.seed}
        # The line from standardised to original targets, from the targets themselves.
        z = np.concatenate([single.data.train.y, single.data.test.y])[:, 0]
        mean, deviation = single.data.target_mean[0], single.data.target_deviation[0]
        original = Y[np.abs(Y - (mean + deviation * z)[:, None]).argmin(1)]
        predicted = np.polyval(np.polyfit(z, original, 1), single.predictions().mean[:, 0])
        error = np.square(predicted - original[len(single.data.train) :]).mean() / 2
        [row] = rows(table, "infinite", "ensemble_loss", "test", **cells).itertuples()
        assert (row.value, row.unit) == (pytest.approx(error), "target units²")
        for quantity, power in {"path_length": 1, "path_energy": 2, "i_zx_lower": 0}.items():
            converted = rows(table, "infinite", quantity, **cells).value.item()
            standardized = rows(single.results, "infinite", quantity).value.item()
            assert converted == pytest.approx(
                standardized * original[: len(single.data.train)].std() ** power
            )


def test_the_figure_has_the_means_over_seeds(curve):
    ax = Figure().subplots()
    assert curve.plot("loss", ax) is ax.figure
    by_seed = rows(curve.results, "infinite", "loss", "test").value.to_numpy().reshape(2, 2)[::-1]
    np.testing.assert_allclose(
        ax.lines[0].get_xydata(), np.column_stack([(6, 12), by_seed.mean(1)])
    )
    np.testing.assert_allclose(
        [bar[:, 1] for bar in ax.collections[0].get_segments()], np.sort(by_seed)
    )
    with pytest.raises(UserError, match=r"no figure 'los'. It has .*loss"):
        curve.plot("los")


def test_several_targets_are_not_passed_off_as_one_unit(tmp_path):
    both = swept(tmp_path, {"data.seed": (0, 1)}, y=np.column_stack([Y, X[:, 0]]))
    assert set(rows(both.results, "infinite", "loss").unit) == {"own target SD²"}
    assert "could not be put in one unit" in both.notes[0]


def test_a_sweep_gains_values_and_keys_and_repeats_no_run(curve, copy, executed):
    swept(copy, {"data.seed": (0, 1), "data.train_size": (6, 12)})
    assert not executed
    swept(copy, OVER | {"data.seed": (0, 1, 2)}, mode="train")
    assert len(Sweep.load(copy).runs) == 4
    assert "2 of 6 runs are unfinished" in Sweep.load(copy).notes[0]
    executed.clear()
    grown = swept(copy, OVER | {"data.seed": (0, 1, 2), "seed": (0,)})
    assert executed == ["data.train_size=12,data.seed=2", "data.train_size=6,data.seed=2"]
    old = grown.results[grown.results["data.seed"] < 2].drop(columns="seed")
    pd.testing.assert_frame_equal(old.reset_index(drop=True), curve.results)


def test_a_run_that_has_grown_is_unfinished_until_it_is_analysed(copy):
    swept(copy, keys={"taus": (1.0, 2.0)}, mode="train")
    assert "4 of 4 runs are unfinished" in Sweep.load(copy).notes[0]


def test_a_new_tolerance_stays_with_the_tables_that_it_made(copy, command):
    command(f"--workdir={copy}", "--mode=report", "--config.report.tolerance=0.01")
    assert [run.config.report.tolerance for run in Sweep.load(copy).runs] == [0.01] * 4
    one = Sweep.load(copy).runs[0].workdir
    command(f"--workdir={one}", "--mode=report", "--config.report.tolerance=0.1")
    assert len(Sweep.load(copy).runs) == 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"over": OVER | {"data.seed": (1, 2)}}, "data.seed had 0, which you must list again"),
        ({"over": {"data.seed": (0, 1)}}, "data.train_size was swept and is not now"),
        ({"over": OVER | {"seed": (1, 2)}}, "seed had 0"),
        ({"keys": {"model.depth": 1}}, "model.depth was 0 and is now 1"),
        ({"over": OVER | {"data.seed": (2, 0, 1)}, "y": Y[::-1]}, "contents of the data"),
        ({"over": {"data.sed": (0, 1)}}, "no config key data.sed. Did you mean data.seed"),
        ({"over": OVER | {"data.seed": (0, 1, -1)}}, "sweep over data.seed: -1 is too small"),
        ({"over": OVER | {"model.kind": ("mlp", "mpl")}}, "model.kind=mpl"),
        ({"over": {"data.seed": ()}}, "needs a list of one value or more"),
        ({"over": {"finite.optimizer": [lambda: 0, lambda: 1]}}, "could not tell them apart"),
    ],
)
def test_a_mistake_is_refused_before_any_work(copy, change, message):
    before = contents(copy)
    with pytest.raises(UserError, match=message):
        swept(copy, **change)
    assert contents(copy) == before


def test_a_sweep_and_a_run_are_not_mistaken_for_each_other(curve, copy):
    for as_a_run in (ntk_vs_finite.load, lambda folder: run(CLOSED, folder)):
        with pytest.raises(UserError, match="holds a sweep"):
            as_a_run(copy)
    with pytest.raises(UserError, match="holds a single run"):
        swept(curve.runs[0].workdir)
    with Folder.at(copy).locked(), pytest.raises(UserError, match="in use by another job"):
        swept(copy)


def test_one_failure_stops_no_other_run(copy):
    with pytest.raises(SweepFailed, match=r"2 of 6 runs failed.\n.*train_size=99") as caught:
        swept(copy, OVER | {"data.train_size": (99, 12, 6)})
    assert len(caught.value.sweep.runs) == 4
    assert "is more than the 48 rows" in (copy / "report.html").read_text()
    assert not swept(copy).failures


def test_the_command_resumes_by_its_folder_alone(tmp_path, command, executed, capsys):
    arguments = [*flags(CLOSED, tmp_path), "--sweep.taus=(0.1,1),(1,inf)"]
    interrupt = mock.patch.object(experiment, "_conclude", side_effect=["", KeyboardInterrupt])
    with interrupt, pytest.raises(SystemExit, match="130"):
        command(*arguments)
    command(f"--workdir={tmp_path}")
    table = pd.read_csv(tmp_path / "results.csv")
    assert table.groupby("taus").tau.max().to_dict() == {"(0.1, 1.0)": 1, "(1.0, inf)": np.inf}
    assert not (tmp_path / "averaged.csv").exists()
    for more, message in {"--distributed": "cannot join", "--sweep.tau=1": "mean taus"}.items():
        with pytest.raises(SystemExit, match="1"):
            command(*arguments, more)
        assert message in capsys.readouterr().err


def test_users_text_stays_text(tmp_path, command):
    name = "<b>$\\bad{$/../NA"
    pd.DataFrame({"a": X[:, 0], name: Y, "y": -Y}).to_csv(tmp_path / "t.csv", index=False)
    source = {"data.name": "file", "data.path": tmp_path / "t.csv"}
    with pytest.raises(SystemExit, match="1"):
        command(*flags(CLOSED | source, tmp_path / "s"), f"--sweep.data.target={name!r},y,<i>")
    page = (tmp_path / "s" / "report.html").read_text()
    assert html.escape(name) in page
    assert "<b>" not in page and "<i>" not in page
    loaded = Sweep.load(tmp_path / "s")
    assert len(loaded.runs) == len(list(tmp_path.glob("s/*/config.json"))) == 2
    assert set(rows(loaded.results, "infinite", "loss").unit) == {f"“{name}” units²", "“y” units²"}
    assert len(re.findall(r'href="[^"/]+/report.html"', page)) == 2
    loaded.plot("loss").savefig(tmp_path / "loss.png")


def test_a_forecast_needs_no_results_and_is_in_the_targets_own_unit(tmp_path, monkeypatch):
    def write_forecast(plan, folder, data):
        row = {"weight_variance": 1.0, "tau": 1.0, "split": "test", "width_needed": 400}
        folder.write_table("forecast", pd.DataFrame([row | {"coefficient": 1.0, "stderr": 0.1}]))

    monkeypatch.setattr(experiment, "_forecast", write_forecast)
    loaded = swept(tmp_path, {"data.seed": (0, 1)}, {"model.depth": 1}, mode="forecast")
    deviations = [single.data.target_deviation[0] for single in loaded.runs]
    np.testing.assert_allclose(pd.read_csv(tmp_path / "forecast.csv").coefficient, deviations)
    assert not (tmp_path / "results.csv").exists()
