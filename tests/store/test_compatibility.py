"""Growing a run: more times, widths and members."""

from unittest import mock

import numpy as np
import pytest
from support import KEPT, SMALL, assert_same_table, contents, run

from ntk_vs_finite import UserError, config, data
from ntk_vs_finite.finite import memory, train_widths, trainer
from ntk_vs_finite.store import compatibility
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.store.widths import Stop


def test_a_run_grows_into_the_one_that_began_larger(tmp_path, updates):
    small = SMALL | {"finite.optimizer": "flow", "model.depth": 1, "finite.measure": ()}
    small |= {"taus": (1.0,)}
    large = small | {"taus": (1.0, 30), "finite.max_tau": 30}
    large |= {"finite.widths": (8, 16), "model.weight_variances": (1.0, 2.0)}
    run(small, tmp_path / "grown", mode="train")
    grown = run(large, tmp_path / "grown").results
    in_two_goes = sum(updates)
    assert_same_table(grown, run(large, tmp_path / "direct").results)
    assert sum(updates) == 2 * in_two_goes


def in_fours(keys, workdir, **arguments):
    """As if only four members fitted, for whom the programs are compiled already."""
    plan = memory.choose_layout
    with mock.patch.object(
        memory, "choose_layout", lambda *given: plan(*given)._replace(members=4)
    ):
        return run(keys, workdir, **arguments)


@pytest.fixture(scope="module")
def eleven(tmp_path_factory):
    return in_fours(SMALL | {"finite.members": 11}, tmp_path_factory.mktemp("eleven"))


def groups(folder):
    return sorted(int(path.name.split("_")[1]) for path in folder.glob("checkpoints/*/*/trained_*"))


def test_more_members_train_only_the_new_ones(eleven, copy, updates):
    before = contents(copy / "checkpoints/variance_1.0/width_16/trained_0")
    more = KEPT | {"finite.members": 11}
    for mode in ("analyze", "report"):
        with pytest.raises(UserError, match=r"finite.members was 4 and is now 11. Only --mode=all"):
            run(more, copy, mode=mode)
    grown = in_fours(more, copy)
    assert_same_table(grown.results, eleven.results, 1e-5)
    assert sum(updates) == 2 * eleven.results.step.max()
    assert before.items() <= contents(copy).items()
    (module, ours), (_, theirs) = grown.member(16, 6), eleven.member(16, 6)
    x = grown.data.test.x
    np.testing.assert_allclose(module.apply(ours, x), module.apply(theirs, x), atol=1e-5)


def test_a_partial_group_stays_partial_through_a_kill(eleven, tmp_path, monkeypatch):
    in_fours(SMALL | {"finite.members": 7}, tmp_path, mode="train")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(train_widths, "train", mock.Mock(side_effect=KeyboardInterrupt))
        run(SMALL | {"finite.members": 9}, tmp_path)
    grown = in_fours(SMALL | {"finite.members": 11}, tmp_path)
    assert groups(tmp_path) == [0, 4, 7]
    assert_same_table(grown.results, eleven.results, 1e-5)


@pytest.mark.parametrize("unstable", [1, 6], ids=["an old member", "a new member"])
def test_a_stop_holds_for_old_and_new_members(eleven, tmp_path, monkeypatch, unstable):
    judge, last = trainer.Trainer._judge, eleven.results.step.max()

    def unstable_at_the_end(self, step, *rest):
        unsound = step == last and unstable in self.group.members
        return Stop(step, "rose", 0.5) if unsound else judge(self, step, *rest)

    monkeypatch.setattr(trainer.Trainer, "_judge", unstable_at_the_end)
    run(SMALL, tmp_path, mode="train")
    grown = in_fours(SMALL | {"finite.members": 11}, tmp_path).results
    sound = eleven.results[eleven.results.width.isna() | (eleven.results.tau < 1)]
    assert_same_table(grown, sound.reset_index(drop=True), 1e-5)


def test_a_table_that_the_run_has_outgrown_says_so(copy):
    grown = KEPT | {"taus": (*SMALL["taus"], 2), "finite.max_tau": 2}
    assert "since this table was made" in run(grown, copy, mode="train").notes[0]
    assert "since this table" not in " ".join(run(grown, copy, mode="analyze").notes)


def test_data_has_not_changed_if_it_was_only_fitted_to_the_runs_module(tmp_path):
    rng, folder = np.random.default_rng(0), Folder.at(tmp_path)
    text = config.DataSettings(task="next_token", context=4)
    first, other = (data.load(text, rng.integers(5, size=99)) for _ in range(2))
    compatibility.check_data(folder, first.with_vocabulary_size(8), first)
    with pytest.raises(UserError, match="have changed"):
        compatibility.check_data(folder, first.with_vocabulary_size(8), other)
    series = data.load(config.DataSettings(), (rng.normal(size=(20, 3, 2)), rng.normal(size=20)))
    compatibility.check_data(folder, series.without_added_axis(), series)
