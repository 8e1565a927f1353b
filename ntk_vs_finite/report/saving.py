"""Turns a figure into the contents of its image files."""

import io
from collections.abc import Callable
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.text import Text

FORMATS = ("png", "pdf")

_DPI = 150
_SETTINGS: Any = {
    "pdf.fonttype": 42,  # Journals refuse the default, Type 3.
    "ps.fonttype": 42,  # A PDF heeds this too, and would otherwise embed its font again for Greek.
    "figure.autolayout": False,  # With either of these, every file would be laid out again.
    "figure.constrained_layout.use": False,
}


def render(draw: Callable[[], Figure]) -> dict[str, bytes]:
    """Calls `draw`, and returns the figure that it makes as a file in each of `FORMATS`."""
    figure, files = draw(), {}
    figure.set_dpi(_DPI)
    for text in figure.findobj(Text):  # For a ligature, a PDF would embed its font once more.
        text.set_fontfeatures(["-liga"])
    with mpl.rc_context(_SETTINGS):
        # The layout takes as long as the drawing, so it is computed once for all formats.
        if engine := figure.get_layout_engine():
            engine.execute(figure)
        figure.set_layout_engine(None)
        for suffix in FORMATS:
            buffer = io.BytesIO()
            figure.savefig(buffer, format=suffix, dpi=_DPI)
            files[suffix] = buffer.getvalue()
    return files
