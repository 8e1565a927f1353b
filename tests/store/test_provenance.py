"""What a run's folder records of the jobs that made it."""

import json
import shlex

from support import SMALL, plan

from ntk_vs_finite import data, experiment, version
from ntk_vs_finite.store import provenance
from ntk_vs_finite.store.data_summary import DataSummary
from ntk_vs_finite.store.folder import Folder


def begin_job(folder, keys, *arguments):
    planned = plan(SMALL | keys)
    summary = DataSummary.from_dataset(data.load(planned.settings.data, None, None))
    with provenance.command_line(arguments):
        folder.write_header(planned.settings, planned.rules, summary, experiment.environment())


def commands(folder):
    return [job.command for job in provenance.jobs(folder.header())]


def test_the_commands_that_begin_and_grow_a_run_are_kept_and_one_that_resumes_is_not(tmp_path):
    folder = Folder.at(tmp_path)
    begin_job(folder, {}, "--mode=forecast")
    begin_job(folder, {}, "--mode=train")
    (folder.checkpoints / "variance_1").mkdir()
    before = (tmp_path / "config.json").read_bytes()
    begin_job(folder, {}, "--workdir=here")
    assert (tmp_path / "config.json").read_bytes() == before
    begin_job(folder, {"finite.widths": (16, 32)}, "--config.finite.widths=16,32")
    arguments = ["--mode=forecast", "--mode=train", "--config.finite.widths=16,32"]
    assert commands(folder) == [f"ntk-vs-finite {argument}" for argument in arguments]


def test_a_folder_that_recorded_no_version_says_so_after_it_has_grown(tmp_path):
    folder = Folder.at(tmp_path)
    begin_job(folder, {})
    header = folder.header()
    del header["command"], header["commit"], header["versions"][version.NAME]
    (tmp_path / "config.json").write_text(json.dumps(header))
    begin_job(folder, {"finite.widths": (16, 32)}, "--grow")
    earlier, latest = provenance.jobs(folder.header())
    assert earlier == ("a release that recorded no version", None)
    assert latest.release.startswith(f"ntk-vs-finite {version.__version__}")


def test_a_command_can_be_pasted_back_into_a_shell_and_saved_as_utf_8():
    arguments = ["--workdir=my run's", "--config.taus=(1, 2)", "$HOME"]
    with provenance.command_line(arguments):
        assert shlex.split(provenance.command()) == ["ntk-vs-finite", *arguments]
    with provenance.command_line(["caf\udce9.csv"]):
        assert provenance.command().encode() == rb"ntk-vs-finite 'caf\xe9.csv'"


def test_the_arguments_of_a_users_own_program_are_left_out(monkeypatch):
    monkeypatch.setattr("sys.argv", ["/home/me/train.py", "--token=private"])
    assert provenance.command() == "python train.py"
