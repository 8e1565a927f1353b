"""What a folder refuses: other settings, other data, another job, a stranger's files."""

import json

import numpy as np
import pytest
from support import DATA, KEPT, SMALL, contents, plan, run

from ntk_vs_finite import UserError
from ntk_vs_finite.store import compatibility
from ntk_vs_finite.store.folder import Folder


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"finite.members": 3},
        {"finite.widths": 32},
        {"finite.headroom": 9},
        {"finite.max_tau": 0.3},
        {"model.activation": "relu"},
        {"data.train_size": 13},
        {"taus": (0.01, *SMALL["taus"])},
    ],
    ids=lambda change: next(iter(change)),
)
def test_any_other_change_is_refused_by_name(whole, change):
    with pytest.raises(UserError, match=f"other settings: {next(iter(change))} was .* and is now"):
        compatibility.check_settings(Folder.at(whole.workdir), plan(KEPT | change).settings)


@pytest.mark.parametrize("mode", ["all", "analyze"])
def test_a_refused_change_leaves_the_folder_untouched(copy, mode):
    before = contents(copy)
    with pytest.raises(UserError, match="other settings: seed was 0 and is now 1"):
        run(KEPT | {"seed": 1}, copy, mode=mode)
    assert contents(copy) == before


def test_changed_contents_of_the_data_are_refused(tmp_path):
    text = (DATA / "reference" / "train.csv").read_text()
    for name, content in {"a": text, "moved": text, "edited": text.replace("0.299", "0.3")}.items():
        (tmp_path / f"{name}.csv").write_text(content)

    def from_file(name, mode="all"):
        keys = {"data.name": "file", "data.path": tmp_path / f"{name}.csv", "finite.widths": ()}
        return run(keys, tmp_path / "run", mode=mode)

    from_file("a")
    from_file("moved", "train")
    before = contents(tmp_path / "run")
    for mode in ("all", "analyze", "report"):
        with pytest.raises(UserError, match=r"contents of the data, edited.csv, have changed"):
            from_file("edited", mode)
    assert contents(tmp_path / "run") == before


def test_a_folder_in_use_is_refused(copy):
    with Folder.at(copy).locked(), pytest.raises(UserError, match="in use by another job"):
        run(KEPT, copy)


def test_a_strangers_files_are_never_replaced(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(UserError, match=r"holds results.csv"):
        run(SMALL, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def write_table(path, target="y", scale=1.0, shift=0.0, seed=0):
    x = np.random.default_rng(seed).normal(size=(20, 2))
    table = np.column_stack([x, scale * np.sin(x.sum(1)) + shift])
    np.savetxt(path, table, delimiter=",", header=f"a,b,{target}", comments="")
    return {"data.name": "file", "data.path": path, "finite.widths": ()}


def test_a_job_that_is_overtaken_on_a_new_folder_compares_its_data(tmp_path, monkeypatch):
    folder, locked = tmp_path / "run", Folder.locked

    def overtaken(self):
        monkeypatch.setattr(Folder, "locked", locked)
        run(write_table(tmp_path / "first.csv"), folder, mode="train")
        return locked(self)

    monkeypatch.setattr(Folder, "locked", overtaken)
    with pytest.raises(UserError, match=r"contents of the data, second.csv, have changed"):
        run(write_table(tmp_path / "second.csv", seed=1), folder)
    assert json.loads((folder / "config.json").read_text())["data"]["name"] == "first.csv"


@pytest.mark.parametrize(
    ("change", "named"),
    [({"scale": 1000}, "mean"), ({"shift": 1e-3}, "mean"), ({"target": "z"}, "name")],
)
def test_a_rescaled_or_renamed_target_is_refused(tmp_path, change, named):
    run(write_table(tmp_path / "a.csv"), tmp_path / "run", mode="train")
    before = contents(tmp_path / "run")
    with pytest.raises(UserError, match=f"target of the data.* its {named} was .* and is now"):
        run(write_table(tmp_path / "a.csv", **change), tmp_path / "run")
    assert contents(tmp_path / "run") == before
