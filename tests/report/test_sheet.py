"""Figures that are turned into files by other processes."""

import functools
import time
from unittest import mock

import matplotlib as mpl
import pytest

from ntk_vs_finite.report import sheet, style
from ntk_vs_finite.runtime import host


def curve(last):
    figure, [[ax]] = style.panels(1, 1)
    ax.plot([1, last], [0, 1], label="infinite")
    style.finish(ax, style.time_axis(ax, timed=True), "y")
    return style.legend(figure)


def slowly(save):
    """So that the helper's thread has its turn."""
    return lambda *arguments: time.sleep(1) or save(*arguments)


def test_other_processes_give_the_same_files_in_the_users_style(monkeypatch):
    monkeypatch.setattr(host, "cores", lambda: 2)
    draws = [functools.partial(curve, last) for last in (10, 1e8)]
    [unstyled] = sheet.render(draws[:1])
    with mpl.rc_context({"savefig.facecolor": "yellow"}):
        here = sheet.render(draws)
        monkeypatch.setattr(sheet, "_WORTH_A_PROCESS", 1)
        with mock.patch.object(sheet, "_save", side_effect=slowly(sheet._save)) as saved_here:
            shared = sheet.render(draws)
    assert saved_here.call_count < len(draws)
    assert [files["png"] for files in shared] == [files["png"] for files in here]
    assert here[0]["png"] not in (unstyled["png"], here[1]["png"])
    assert all(b"/FontFile2" in files["pdf"] for files in shared)


def test_a_figure_that_fails_leaves_no_helper_waiting_for_it(monkeypatch):
    monkeypatch.setattr(host, "cores", lambda: 2)
    monkeypatch.setattr(sheet, "_WORTH_A_PROCESS", 1)
    with pytest.raises(ZeroDivisionError):
        sheet.render([slowly(lambda: 1 / 0), functools.partial(curve, 10)])


def test_a_pdf_embeds_its_font_once_for_all_of_greek_superscripts_and_fi():
    [files] = sheet.render([functools.partial(curve, 1e8)])
    assert files["pdf"].count(b"/FontFile2") == 1
