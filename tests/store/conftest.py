"""A finished run to copy, and a count of what training does."""

import shutil
import threading

import pytest
from support import KEPT, run

from ntk_vs_finite.finite import ensemble


@pytest.fixture(scope="session")
def whole(tmp_path_factory):
    """An undisturbed run. Its folder has brackets and spaces, which Orbax could misread."""
    return run(KEPT, tmp_path_factory.mktemp("whole") / "proj [old]" / "run [2]")


@pytest.fixture
def copy(whole, tmp_path):
    return shutil.copytree(whole.workdir, tmp_path / "moved")


@pytest.fixture
def updates(monkeypatch):
    """How many updates each call of a compiled training program took."""
    taken, aside = [], set()
    advance, first_steps = ensemble.Ensemble.advance, ensemble.Ensemble.first_steps

    def counting(self, state, block):
        if threading.get_ident() not in aside:
            taken.append(int(block.length))
        return advance(self, state, block)

    def uncounted(self, coord_check_steps):
        """The first updates are also taken aside, for the regime."""
        aside.add(threading.get_ident())
        try:
            return first_steps(self, coord_check_steps)
        finally:
            aside.remove(threading.get_ident())

    monkeypatch.setattr(ensemble.Ensemble, "advance", counting)
    monkeypatch.setattr(ensemble.Ensemble, "first_steps", uncounted)
    return taken
