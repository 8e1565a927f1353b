"""A sweep's tables, figures and page, and a few lines for the terminal."""

import base64
import functools
import logging

import jinja2

from ntk_vs_finite.report import sheet
from ntk_vs_finite.sweeps import curves, figures, keys, words
from ntk_vs_finite.sweeps.folder import SweepFolder
from ntk_vs_finite.sweeps.tables import Tables

log = logging.getLogger(__name__)

_FIGURES = ("loss", "accuracy", "gap_probability_rms", "gap_output_rms", "gap_loss")


def write(tables: Tables, folder: SweepFolder) -> str:
    """Returns the terminal's last lines."""
    for warning in tables.warnings:
        log.warning(warning)
    folder.write_table("results", tables.results)
    folder.write_table("averaged", tables.averaged)
    folder.write_table("runs", tables.overview)
    folder.write_table("forecast", tables.forecast)

    offered = curves.names(tables)
    drawn = [curves.Curves(tables, name) for name in _FIGURES if name in offered]
    files: dict[str, bytes | None] = {
        f"figures/{name}.{suffix}": None for name in _FIGURES for suffix in sheet.SUFFIXES
    }
    shown = []
    draws = [functools.partial(figures.figure, one) for one in drawn]
    for one, rendered in zip(drawn, sheet.render(draws), strict=True):
        files |= {f"figures/{one.name}.{suffix}": content for suffix, content in rendered.items()}
        shown.append(
            {
                "name": one.name,
                "png": base64.b64encode(rendered["png"]).decode(),
                "heading": words.heading(one),
                "caption": words.caption(one),
                "numbers": words.numbers(one),
            }
        )
    folder.write(files | {folder.report.name: _page(tables, shown)})

    lead = [
        f"{one['heading']}:\n{words.numbers(drawn[0]).to_string(index=False)}" for one in shown[:1]
    ]
    return "\n\n".join(["", *lead, f"Report: {folder.report}"]).removeprefix("\n")


def write_forecast(tables: Tables, folder: SweepFolder) -> str:
    for warning in tables.units.warnings():
        log.warning(warning)
    folder.write_table("forecast", tables.forecast)
    if tables.forecast is None:
        return ""
    lines = words.forecast(tables.forecast, list(tables.plan.over))
    return f"\n{lines}\n\nEvery time: {folder.path / 'forecast.csv'}"


def _page(tables: Tables, shown: list[dict]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("ntk_vs_finite", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    over, units = tables.plan.over, tables.units
    return templates.get_template("sweeps/page.html").render(
        over={key: [keys.text(value) for value in swept] for key, swept in over.items()},
        count=len(tables.plan.points),
        setting=words.setting(tables),
        failures=tables.failures,
        notes=tables.notes,
        figures=shown,
        units=f"{units.statement()} {units.left_alone(set(tables.results.quantity))}".strip(),
        runs=words.runs(tables),
        tolerances={point.settings.report.tolerance for point in tables.plan.points},
        averaged=tables.averaged is not None,
    )
