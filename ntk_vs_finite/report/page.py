"""Writes a report's files: its figures, and one page that holds them and needs nothing else."""

import base64
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jinja2
from matplotlib.figure import Figure

from ntk_vs_finite.report import saving
from ntk_vs_finite.store.folder import Folder

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("ntk_vs_finite.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
)


def write_files(
    folder: Folder,
    template: str,
    variables: Mapping[str, Any],
    figures: Mapping[str, Callable[[], Figure]],
    possible_names: Iterable[str],
) -> None:
    """Writes `report.html` and the files in `figures/`.

    Args:
      folder: The folder of the run or of the sweep.
      template: The name of a file in `templates/`.
      variables: What the template is filled with. All text is escaped. The template also gets
        `images`, which maps each figure's name to its PNG in base 64.
      figures: The function that draws each figure, by the name of its files.
      possible_names: The names of all figures that such a report can have. Where an earlier report
        has left one that is not in `figures`, it is removed. The user's own files stay.
    """
    files = {
        f"{name}.{suffix}": content
        for name, draw in figures.items()
        for suffix, content in saving.render(draw).items()
    }
    images = {name: base64.b64encode(files[f"{name}.png"]).decode() for name in figures}
    html = _TEMPLATES.get_template(template).render(**variables, images=images)
    stale = [f"{name}.{suffix}" for name in possible_names for suffix in saving.FORMATS]
    folder.write_report(html, files, stale)
