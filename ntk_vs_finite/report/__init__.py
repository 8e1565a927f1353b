"""Turns the tables of a run or a sweep into figures, one self-contained page and a few lines.

The report only reads. Every number in it comes from `analysis`, and it writes nothing but
`figures/` and `report.html`. The modules at the top are shared: `style` draws, `saving` makes image
files, `page` fills the templates and `numbers` formats. `runs/` and `sweeps/` say what to show.
"""

from ntk_vs_finite.report.runs.page import write
from ntk_vs_finite.report.sweeps.page import write as write_sweep

__all__ = ["write", "write_sweep"]
