"""The table into figures, one self-contained page, and a few lines for the terminal."""

import base64
import io
import itertools
import json
import logging
from collections.abc import Callable

import jinja2
import matplotlib as mpl
from matplotlib.figure import Figure

from ntk_vs_finite.analysis import convergence
from ntk_vs_finite.report import contents, words
from ntk_vs_finite.report.results import Results
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.study import Study

log = logging.getLogger(__name__)

_DPI = 150


def write(study: Study, folder: Folder) -> str:
    """Writes `figures/`, `convergence.csv` and `report.html`. Returns the terminal's last lines."""
    results, notes = Results.read(study, folder), folder.notes()
    for note in notes:
        log.warning(note)

    files: dict[str, bytes] = {}
    shown = []
    for entry in contents.entries(results):
        if folder.brief and entry.name != "gap_output_rms":
            continue
        rendered = render(entry.draw)
        files |= {f"{entry.name}.{suffix}": content for suffix, content in rendered.items()}
        shown.append(entry._asdict() | {"png": base64.b64encode(rendered["png"]).decode()})

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, ""), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = templates.get_template("page.html").render(
        tolerance=study.settings.report.tolerance,
        compared=words.compared(results),
        setting=words.setting(results),
        notes=[*notes, *results.data.notes],
        verdicts=[found for v in results.variances if (found := words.verdicts(results, v))],
        lead=next((entry for entry in shown if entry["name"] == "gap_output_rms"), None),
        sections=[
            (name, list(group)) for name, group in itertools.groupby(shown, lambda e: e["section"])
        ],
        header=json.dumps(folder.header(), indent=2, ensure_ascii=False),
    )
    table = results.verdicts[convergence.COLUMNS].astype({"layer": "Int64", "step": "Int64"})
    folder.write_report(page, files, table.to_csv(index=False))
    return f"\n{words.terminal(results)}\n\nReport: {folder.report}"


def render(draw: Callable[[], Figure]) -> dict[str, bytes]:
    """The figure's files, by suffix."""
    figure, files = draw(), {}
    for suffix in ("png", "pdf"):
        buffer = io.BytesIO()
        with mpl.rc_context({"pdf.fonttype": 42}):  # Journals refuse the default, Type 3.
            figure.savefig(buffer, format=suffix, dpi=_DPI)
        files[suffix] = buffer.getvalue()
    return files
