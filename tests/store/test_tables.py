"""Tables that were cut short or changed, with digests and in the folders of earlier releases."""

import json
import shutil

import pandas as pd
import pytest
from support import DATA, KEPT, assert_same_table, run, without_figures

import ntk_vs_finite
from ntk_vs_finite import UserError
from ntk_vs_finite.store import files
from ntk_vs_finite.store.folder import Folder

OLD, NEW = pd.DataFrame({"value": [1, 2]}), pd.DataFrame({"value": [3, 4, 5]})


@pytest.fixture
def older(tmp_path):
    shutil.unpack_archive(DATA / "runs" / "format-2.tar.gz", tmp_path / "older", filter="data")
    return tmp_path / "older"


def cuts(content):
    """The file emptied, cut after each of its rows, and cut within a few."""
    ends = [i + 1 for i, byte in enumerate(content[:-1]) if byte == ord("\n")]
    return [content[:size] for size in (0, 5, len(content) // 2, len(content) - 3, *ends)]


def assert_every_cut_is_named(folder, name, stride=1):
    path = folder / f"{name}.csv"
    assert len(Folder.at(folder).table(name))
    for cut in cuts(path.read_bytes())[::stride]:
        path.write_bytes(cut)
        with pytest.raises(UserError, match=rf"{name}\.csv is damaged: .*--mode=analyze"):
            Folder.at(folder).table(name)


@pytest.mark.parametrize("name", ["results", "widths", "first_steps", "modes", "convergence"])
def test_a_table_that_is_cut_anywhere_is_named(copy, name):
    assert_every_cut_is_named(copy, name, stride=7)  # To a digest, one cut is like another.


@pytest.mark.parametrize("name", ["results", "widths", "modes"])
def test_an_older_table_that_is_cut_anywhere_is_named(older, name):
    assert_every_cut_is_named(older, name)


@pytest.mark.parametrize(
    ("old", "new"), [(b"stderr", b"error"), (b",loss,", b",loss,x"), (b",loss,", b",")]
)
def test_an_older_table_with_wrong_columns_or_cells_is_named(older, old, new):
    (older / "results.csv").write_bytes((older / "results.csv").read_bytes().replace(old, new, 1))
    with pytest.raises(UserError, match=r"results\.csv is damaged"):
        _ = ntk_vs_finite.load(older).results


def test_a_cut_file_gives_no_report_until_the_run_is_analysed_again(whole, copy):
    for name in ("widths.csv", "results.csv", "digests.json"):
        content = (copy / name).read_text()
        (copy / name).write_text("".join(content.splitlines(keepends=True)[:-1]))
        with pytest.raises(UserError, match=rf"{name} is .*damaged.*--mode=analyze"):
            run(KEPT, copy, mode="report")
        (copy / name).write_text(content)
    for name in ("widths.csv", "results.csv", "digests.json"):
        (copy / name).write_text("")
    assert_same_table(run(KEPT, copy, mode="analyze").results, whole.results)


def test_a_lost_table_is_named(copy):
    (copy / "first_steps.csv").unlink()
    with pytest.raises(UserError, match=r"first_steps\.csv is missing.*--mode=analyze"):
        run(KEPT, copy, mode="report")


def test_a_damaged_forecast_names_its_own_cure(tmp_path):
    Folder.at(tmp_path).write_table("forecast", OLD)
    (tmp_path / "forecast.csv").write_text("value\n1\n")
    with pytest.raises(UserError, match="--mode=forecast"):
        Folder.at(tmp_path).table("forecast")


def test_windows_line_ends_are_no_damage(copy, older):
    for folder in (copy, older):
        before, path = Folder.at(folder).results(), folder / "results.csv"
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
        pd.testing.assert_frame_equal(Folder.at(folder).results(), before)


@pytest.mark.parametrize("first", range(3))
@pytest.mark.parametrize("second", range(3))
def test_a_kill_between_two_writes_leaves_a_sound_table(tmp_path, monkeypatch, first, second):
    folder, write = Folder.at(tmp_path), files.write
    folder.write_table("results", OLD)
    expected = OLD
    for writes, table in ((first, NEW), (second, NEW + 1)):
        left = iter(range(writes))

        def until_killed(path, content, left=left):
            if next(left, None) is None:
                raise KeyboardInterrupt
            write(path, content)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(files, "write", until_killed)
            folder.write_table("results", table)
        expected = table if writes == 2 else expected
        pd.testing.assert_frame_equal(folder.results(), expected)


def test_an_older_table_is_noted_as_biased_until_it_is_made_anew(older):
    def noted():
        return [note for note in ntk_vs_finite.load(older).notes if "wrote results.csv" in note]

    config = ntk_vs_finite.load(older).config
    with without_figures():
        ntk_vs_finite.run(config, older, mode="report")
        [note] = noted()
        assert "I(Z;X|D)" in note and "--mode=analyze" in note and "output_rms" not in note
        assert "biased upwards" in (older / "report.html").read_text()
        ntk_vs_finite.run(config, older, mode="analyze")
    assert not noted()


def test_under_cross_entropy_an_older_output_rms_is_noted_too(older):
    header = json.loads((older / "config.json").read_text())
    header["config"]["finite"]["objective"] = "cross_entropy"
    (older / "config.json").write_text(json.dumps(header))
    assert "output_rms counts a shift of all logits" in Folder.at(older).notes()[0]


def test_a_sweep_names_a_cut_table_and_the_same_command_mends_it(tmp_path):
    def sweep():
        config = {"data": {"train_size": 12, "test_size": 9}, "finite": {"widths": ()}}
        with without_figures():
            return ntk_vs_finite.sweep(config, tmp_path / "a [1]", {"data.seed": (0, 1)})

    sound = sweep().results
    paths = [tmp_path / "a [1]" / name for name in ("data.seed=1/modes.csv", "averaged.csv")]
    contents = [path.read_bytes() for path in paths]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(cuts(content)[-1])
    with pytest.raises(UserError, match=r"data.seed=1/modes\.csv is damaged"):
        _ = ntk_vs_finite.Sweep.load(tmp_path / "a [1]").overview
    pd.testing.assert_frame_equal(sweep().results, sound)
    assert [path.read_bytes() for path in paths] == contents
