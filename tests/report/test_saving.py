"""A figure's image files."""

from unittest import mock

import matplotlib as mpl
from matplotlib.layout_engine import ConstrainedLayoutEngine

from ntk_vs_finite.report import saving, style


def draw():
    figure, [[ax]] = style.panels(1, 1)
    ax.plot([1, 1e8], [-1, 1], label="infinite")
    style.label_axes(ax, style.time_axis(ax, timed=True), "σw²", style.literal("$\\bad{$"))
    return style.finish(figure)


def test_a_pdf_embeds_its_font_once_for_all_of_greek_superscripts_and_fi():
    files = saving.render(draw)
    assert files["png"].startswith(b"\x89PNG") and files["pdf"].startswith(b"%PDF")
    assert files["pdf"].count(b"/FontFile2") == 1


def test_the_layout_is_computed_once_whatever_the_users_settings():
    with (
        mpl.rc_context({"figure.constrained_layout.use": True}),
        mock.patch.object(ConstrainedLayoutEngine, "execute") as execute,
    ):
        saving.render(draw)
    assert execute.call_count == 1
