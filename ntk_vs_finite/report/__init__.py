"""The table into figures, one self-contained page, and a few lines for the terminal."""

import base64
import io
import itertools
import json
import logging

import jinja2
import matplotlib as mpl

from ntk_vs_finite import config
from ntk_vs_finite.analysis import convergence
from ntk_vs_finite.report import contents, words
from ntk_vs_finite.report.results import Results
from ntk_vs_finite.store.folder import Folder

log = logging.getLogger(__name__)

_DPI = 150


def write(settings: config.Settings, folder: Folder) -> str:
    """Writes `figures/`, `convergence.csv` and `report.html`. Returns the terminal's last lines."""
    results, notes = Results(folder.results(), settings, folder.summary()), folder.notes()
    for note in notes:
        log.warning(note)

    files, shown = {}, []
    for entry in contents.entries(results):
        figure = entry.draw()
        for suffix in ("png", "pdf"):
            buffer = io.BytesIO()
            with mpl.rc_context({"pdf.fonttype": 42}):  # Journals refuse the default, Type 3.
                figure.savefig(buffer, format=suffix, dpi=_DPI)
            files[f"{entry.name}.{suffix}"] = buffer.getvalue()
        png = base64.b64encode(files[f"{entry.name}.png"]).decode()
        shown.append(entry._asdict() | {"png": png, "pixels": round(84 * figure.get_figwidth())})

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, ""), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = templates.get_template("page.html").render(
        settings=settings,
        setting=words.setting(results),
        notes=[*notes, *results.data.notes],
        verdicts=[found for v in results.variances if (found := words.verdicts(results, v))],
        lead=next((entry for entry in shown if entry["name"] == "gap_output_rms"), None),
        sections=[
            (name, list(group)) for name, group in itertools.groupby(shown, lambda e: e["section"])
        ],
        header=json.dumps(folder.header(), indent=2, ensure_ascii=False),
    )
    table = results.verdicts[convergence.COLUMNS].astype({"layer": "Int64"})
    folder.write_report(page, files, table.to_csv(index=False))
    return f"\n{words.terminal(results)}\n\nReport: {folder.report}"
