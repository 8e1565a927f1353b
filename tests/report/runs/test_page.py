"""The page and the figures of a whole run."""

import base64
import itertools
import math
import re
import shutil
from unittest import mock

import jax
import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from support import contents, rows, without_figures

import ntk_vs_finite
from ntk_vs_finite import UserError
from ntk_vs_finite.report import saving
from ntk_vs_finite.report.runs import latex
from ntk_vs_finite.report.runs.first_screen import TextRow, TextTable
from ntk_vs_finite.store import provenance

pytestmark = pytest.mark.usefixtures("without_sharpness")

X = np.random.default_rng(0).normal(size=(40, 3))
Y = np.sin(X[:, 0]) + X[:, 1]
NAME = "<b>$x_{$</b>"


def describe(draw):
    """Draws a figure, but puts only its labels in its files, since saving takes far longer."""
    labels = repr([ax.get_ylabel() for ax in draw().axes])
    return {suffix: f"{suffix} of {labels}".encode() for suffix in saving.FORMATS}


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    """A whole run with its report, on a file whose names are not plain."""
    folder = tmp_path_factory.mktemp("reported")
    labels = np.where(Y > 0, "<script>", "$\\bad$")
    pd.DataFrame(X).add_prefix("x").assign(**{NAME: labels}).to_csv(folder / "<i>.csv", index=False)
    config = ntk_vs_finite.get_config("from_file")
    config.data.path, config.taus = folder / "<i>.csv", (0.1, 1, math.inf)
    config.finite.widths, config.finite.members, config.model.activation = (8, 16, 32), 8, "erf"
    config.model.depth = 1
    before = dict(mpl.rcParams), jax.config.jax_enable_x64
    with mock.patch.object(saving, "render", describe), provenance.command_line([NAME]):
        run = ntk_vs_finite.run(config, folder / "run")
    assert (dict(mpl.rcParams), jax.config.jax_enable_x64) == before
    return run, folder / "run"


def test_the_page_holds_every_figure_and_needs_nothing_else(reported):
    folder = reported[1]
    page = (folder / "report.html").read_text()
    names = re.findall(r'<figure id="(\w+)"', page)
    assert set(names) > {*reported[0].results.quantity, "gap_loss", "paper1_four_panels"}
    for name in names:
        assert base64.b64encode((folder / "figures" / f"{name}.png").read_bytes()).decode() in page
        assert (folder / "figures" / f"{name}.pdf").read_bytes().startswith(b"pdf of")
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    assert len(names) == len(set(names)) == page.count("<img")


def test_the_first_screen_has_the_regime_the_summary_and_one_figure(reported):
    first_screen = (reported[1] / "report.html").read_text().split("<details>")[0]
    assert re.search(r"</h1>\s*<p><strong>These networks are in ", first_screen)
    assert first_screen.index("How wide is wide enough?") < first_screen.index("of the way")
    assert first_screen.count("<img") == 1
    # On eight test points the bound on I(Z;X|D) is near its cap, so the observed one is added.
    estimators = ["I(Z;X|D), observed", "Fisher path length", "Gibbs I(X;T), layer 1"]
    assert re.findall(r'scope="row">(.*?)<', first_screen)[2:] == ["I(Z;X|D)", *estimators]
    panels = reported[0].plot("estimators").axes
    assert [ax.get_title("left") for ax in panels] == estimators
    for ax in panels:
        assert {"width 32", "infinite"} < {line.get_label() for line in ax.lines}


def test_the_latex_table_has_the_pages_cells_and_another_tolerance_changes_no_file(reported):
    finished, folder = reported
    before, page = contents(folder), (folder / "report.html").read_text()
    table = finished.summary_latex().partition(r"\end{tabular}")[0]
    assert table.isascii() and table.count("&") == 4 * (1 + len(finished.summary()))
    for cell in re.findall(r'<td data-label="gap">(.*?)<', page):
        assert cell.replace("±", r"$\pm$").replace("−", "$-$") in table
    assert "The tolerance is 2%" in finished.summary_latex(0.02)
    assert contents(folder) == before
    with pytest.raises(UserError, match=r"report\.tolerance"):
        finished.summary(-1)


def test_a_dagger_marks_only_an_extrapolated_width():
    lines = [TextRow("a", ["900"], extrapolated=True), TextRow("b", ["90"])]
    assert "a & 900$^\\dagger$ \\\\\nb & 90 \\\\" in latex._tabular(
        TextTable("", ["w"], lines), 0.05
    )


def test_the_saved_summary_is_that_of_the_api(reported):
    summary = reported[0].summary()
    saved = pd.read_csv(reported[1] / "summary.csv", dtype=summary.dtypes.to_dict())
    pd.testing.assert_frame_equal(saved, summary)
    assert ",".join(saved) == (
        "quantity,split,layer,weight_variance,width,tau,step,finite,finite_stderr,limit,"
        "limit_stderr,gap,gap_stderr,width_needed,width_low,width_high,verdict"
    )
    np.testing.assert_allclose(saved.finite - saved.limit, saved.gap, atol=1e-12)


@pytest.mark.parametrize(
    "name", ["estimators", "gap_output_rms", "coordinate_check", "paper2_generalisation"]
)
def test_no_label_is_clipped_or_covered_by_the_legend(reported, name):
    figure = reported[0].plot(name)
    saving.render(lambda: figure)
    legend, page = figure.legends[0].get_window_extent(), figure.bbox.padded(1)
    boxes = [legend, *(ax.get_tightbbox() for ax in figure.axes)]
    assert all(page.contains(*corner) for box in boxes for corner in box.get_points())
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_a_stale_figure_goes_and_the_users_own_stays(reported, tmp_path):
    figures = shutil.copytree(reported[1], tmp_path / "copy") / "figures"
    for name in ("gap_log_evidence.png", "mine.png"):
        (figures / name).touch()
    with without_figures():
        ntk_vs_finite.run(reported[0].config, figures.parent, mode="report")
    assert (figures / "mine.png").exists() and not (figures / "gap_log_evidence.png").exists()


def test_the_tables_have_the_promised_columns(reported):
    headers = [
        (reported[1] / f"{n}.csv").read_text().split()[0] for n in ("results", "convergence")
    ]
    assert headers == [
        "ensemble,weight_variance,width,step,tau,split,layer,quantity,value,stderr",
        "weight_variance,tau,split,layer,quantity,exponent,exponent_low,exponent_high,width_needed,"
        "step,width_low,width_high",
    ]


def test_names_stay_text(reported):
    page = (reported[1] / "report.html").read_text()
    assert not re.search("<b>|<i>|<script", page)
    assert all(text in page for text in ("&lt;b&gt;$x_{$", "&lt;i&gt;.csv", "&lt;script&gt;"))
    assert "<kbd>ntk-vs-finite &#39;&lt;b&gt;$x_{$&lt;/b&gt;&#39;</kbd>" in page


def test_a_figure_draws_the_corrected_rows_and_the_limit(reported):
    run = ntk_vs_finite.load(reported[1])
    [ax] = run.plot("path_length").axes
    lines = {line.get_label(): line for line in ax.lines}
    corrected = rows(run.results, "corrected", "path_length", width=16)
    np.testing.assert_array_equal(lines["width 16"].get_xydata(), corrected[["tau", "value"]])
    assert lines["infinite"].get_color() == "black"
    assert "[" in ax.get_xlabel() and "[" in ax.get_ylabel()
    assert "gap" in run.plot("gen_estimate").axes[1].get_ylabel()
    with pytest.raises(UserError, match=r"no figure 'los'.* loss"):
        run.plot("los")
