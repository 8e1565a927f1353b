"""Checks on tables from the releases that saved no digests.

Nothing proves such a table whole. These checks find a last line that is cut short, wrong columns,
and rows that the folder's other files, or the table's own earlier rows, show to be missing. They
describe what those releases wrote, so they do not follow later changes to the tables.

Words such as `trained`, `twin`, `gap` and `matched` are values of the tables' `ensemble` column,
which says what a row describes.
"""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from etils import epath

from ntk_vs_finite.store import files, tables

Row = dict[str, str]  # Cells as they are spelled, which is alike in all of a run's tables.

_TIME = ("weight_variance", "width", "step", "tau")
_QUANTITY = ("split", "layer", "quantity")
_COLUMNS = {
    "results": "ensemble,weight_variance,width,step,tau,split,layer,quantity,value,stderr",
    "widths": "weight_variance,width,learning_rate,initial_loss,stable_sharpness,stopped_at,cause",
    "first_steps": "weight_variance,width,step,layer,quantity,value,stderr",
    "modes": "ensemble,weight_variance,width,step,tau,first_rank,last_rank,eigenvalue,"
    "target_share,learned",
    "forecast": "weight_variance,tau,split,coefficient,stderr,width_needed",
}
_WORDS = ("ensemble", "split", "quantity", "cause")  # Every other column holds numbers.
_OF_NETWORKS = ("trained", "linearized", "twin", "gap", "corrected")
# The notes with which a table says that it lacks some of the run's measurements.
_PARTIAL = re.compile("unfinished|not begun|is damaged|settings have changed|diverges")


class OlderRun(NamedTuple):
    """What the rest of an older run's folder says of the rows that a table should have.

    Attributes:
      path: The run's folder.
      config: The config, as `config.json` holds it.
      notes: The notes that were saved with the table.
    """

    path: epath.Path
    config: dict[str, Any]
    notes: list[str]

    @property
    def complete(self) -> bool:
        """Whether no note says that the table lacks some of the run's measurements."""
        return not any(map(_PARTIAL.search, self.notes))

    def rows(self, name: str) -> list[Row]:
        """Returns the rows of the table `NAME.csv`, as far as they can be read."""
        text = (tables.text(self.path, name) or b"").decode(errors="replace")
        lines = [line.split(",") for line in text.split("\n")[:-1]]
        return [dict(zip(lines[0], x, strict=True)) for x in lines[1:] if len(x) == len(lines[0])]

    def width_headers(self) -> dict[tuple[str, str], epath.Path]:
        """Returns each `setup.json`, by its weight variance and width as the tables spell them."""
        setups = {}
        for path in (self.path / "checkpoints").glob("variance_*/width_*/setup.json"):
            variance = path.parent.parent.name.removeprefix("variance_").replace("nan", "")
            setups[variance, path.parent.name.removeprefix("width_")] = path
        return setups

    def older_results(self) -> list[Row]:
        """Returns the rows of `results.csv`, or none if a later analysis has replaced it."""
        return [] if tables.has_digest(self.path, "results") else self.rows("results")


def check(run: OlderRun, name: str, content: bytes) -> None:
    """Raises a `UserError` if the table `name`, whose text is `content`, is seen to be damaged."""
    try:
        rows = _parsed(name, content)
    except (ValueError, csv.Error) as error:
        raise tables.damaged(run.path, name, str(error)) from None
    if name in _MISSING and (missing := next(_MISSING[name](run, rows), None)):
        raise tables.damaged(run.path, name, f"it lacks {missing}")


def corrections(results: bytes, objective: str) -> list[str]:
    """Returns a note on the numbers in an earlier release's `results.csv` that were wrong.

    Args:
      results: The table's text.
      objective: The run's `finite.objective`.
    """
    faults = []
    if re.search(rb"^trained,.*,i_zx_", results, re.MULTILINE):
        faults.append("its I(Z;X|D) of finite ensembles is biased upwards")
    if objective == "cross_entropy" and b",output_rms" in results:
        faults.append("its output_rms counts a shift of all logits, which the softmax ignores")
    if not faults:
        return []
    return [f"An earlier release wrote results.csv, and {', and '.join(faults)}. {tables.ANALYZE}"]


def _parsed(name: str, content: bytes) -> list[Row]:
    if not content.endswith(b"\n"):
        raise ValueError("its last line is cut short" if content else "it is empty")
    header, *lines = csv.reader(io.StringIO(content.decode()))
    if name in _COLUMNS and ",".join(header) != _COLUMNS[name]:
        raise ValueError(f"its columns are not {_COLUMNS[name]}")
    rows = []
    for number, cells in enumerate(lines, start=2):
        if len(cells) != len(header):
            raise ValueError(f"line {number} has {len(cells)} cells, and not {len(header)}")
        rows.append(dict(zip(header, cells, strict=True)))
        for column, cell in rows[-1].items():
            if name in _COLUMNS and column not in _WORDS and cell:
                float(cell)  # Its error quotes the cell.
    return rows


def _missing_results(run: OlderRun, rows: list[Row]) -> Iterator[str]:
    gaps = _cells(_with_ensemble(rows, "gap"), "weight_variance", "tau", *_QUANTITY)
    if run.complete and not tables.has_digest(run.path, "convergence"):
        for row in run.rows("convergence"):
            if tuple(row.get(key) for key in ("weight_variance", "tau", *_QUANTITY)) not in gaps:
                yield f"the gap in {row.get('quantity')} that convergence.csv has a verdict on"
    if run.complete:
        yield from _missing_measurements(run, rows)
        yield from _missing_times(run, rows)
    yield from _missing_at_the_end(run, rows)


def _missing_measurements(run: OlderRun, rows: list[Row]) -> Iterator[str]:
    """The last measurement of each width that trained to its end must have rows."""
    trained = _cells(_with_ensemble(rows, "trained"), "weight_variance", "width", "step")
    for (variance, width), setup in run.width_headers().items():
        with files.reading(setup) as file:
            if json.load(file)["stop"]:
                continue
        names = (path.name for path in setup.parent.glob("trained_0/measurement_*"))
        steps = (re.fullmatch(r"measurement_(\d+)", name) for name in names)
        last = max((int(step[1]) for step in steps if step), default=0)
        if last and (variance, width, str(last)) not in trained:
            yield f"the rows of width {width} at step {last}, which the checkpoints hold"


def _missing_times(run: OlderRun, rows: list[Row]) -> Iterator[str]:
    """A run that has the closed form has it at every weight variance and τ."""
    solved = {
        (float(row["weight_variance"]), float(row["tau"]))
        for row in _with_ensemble(rows, "infinite")
    }
    variances = run.config["model"]["weight_variances"] or {variance for variance, _ in solved}
    if not rows and not run.config["finite"]["widths"]:
        yield "all of its rows"
    for variance, tau in itertools.product(variances, run.config["taus"]):
        if solved and (variance, float(tau)) not in solved:
            yield f"the rows at σw² = {variance:g} and τ = {float(tau):g}"


def _missing_at_the_end(run: OlderRun, rows: list[Row]) -> Iterator[str]:
    """The last time must go on as far as the time before it, apart from what the notes explain."""
    if not rows:
        return
    last = rows[-1]
    kinds = _OF_NETWORKS if last["ensemble"] in _OF_NETWORKS else (last["ensemble"],)
    if kinds[0] not in ("trained", "infinite", "lazy") or not run.complete:
        return
    times = _grouped(_with_ensemble(rows, *kinds), *_TIME)
    if len(times) > 1:
        expected = times[-2]
    else:  # With no time to compare, each gap in a quantity of the limit has its corrected value.
        matched = _cells(_with_ensemble(rows, "matched"), *_QUANTITY)
        gaps = [row for row in _with_ensemble(times[-1], "gap") if _key(row, *_QUANTITY) in matched]
        expected = [row for row in times[-1] if row["ensemble"] != "corrected"]
        expected += [row | {"ensemble": "corrected"} for row in gaps]
    for row in _after(expected, last, "ensemble", *_QUANTITY):
        if not any(row["quantity"] in note for note in run.notes):
            yield f"its last rows, from {row['ensemble']} {row['quantity']} on"


def _missing_widths(run: OlderRun, rows: list[Row]) -> Iterator[str]:
    yield from _widths_not_in(rows, _with_ensemble(run.older_results(), "trained"))
    if run.complete:
        for _, width in sorted(
            run.width_headers().keys() - _cells(rows, "weight_variance", "width")
        ):
            yield f"width {width}, which the checkpoints hold"


def _missing_first_steps(run: OlderRun, rows: list[Row]) -> Iterator[str]:
    # Format 1 recorded neither the drift nor the first steps, also in a folder that grew later.
    by_width = _grouped(_with_ensemble(run.older_results(), "trained"), "weight_variance", "width")
    earliest = [row for width in by_width for row in _grouped(width, "step")[0]]
    yield from _widths_not_in(rows, [r for r in earliest if r["quantity"] == "feature_drift"])
    widths = _grouped(rows, "weight_variance", "width")
    if len(widths) > 1 and _after(widths[-2], rows[-1], "step", "layer", "quantity"):
        yield f"the last rows of width {rows[-1]['width']}"
    steps = _grouped(rows, "weight_variance", "width", "step")
    if len(steps) > 1 and _after(steps[-2], rows[-1], "layer", "quantity"):
        yield f"the last rows of step {rows[-1]['step']}"


def _missing_modes(run: OlderRun, rows: list[Row]) -> Iterator[str]:
    if not rows:
        yield "all of its rows"
        return
    limit = _with_ensemble(run.older_results(), rows[0]["ensemble"])
    time = ("weight_variance", "step", "tau")
    if run.complete and limit and _key(limit[-1], *time) not in _cells(rows, *time):
        yield "the last time that results.csv has"
    measured = _cells(_with_ensemble(run.older_results(), "trained"), *_TIME)
    if rows[-1]["ensemble"] == "matched" and _key(rows[-1], *_TIME) in measured:
        yield "the trained networks' last rows"
    blocks = _grouped(rows, "ensemble", *_TIME)
    alike = len(blocks) > 1 and blocks[-2][0]["weight_variance"] == rows[-1]["weight_variance"]
    if alike and _after(blocks[-2], rows[-1], "first_rank"):
        yield "its last modes"


def _missing_forecast(run: OlderRun, rows: list[Row]) -> Iterator[str]:
    if not rows or len(_cells(rows, "weight_variance", "tau")) * 2 != len(rows):
        yield "its last rows"
    limit = _with_ensemble(run.older_results(), "infinite")
    times = _cells(limit, "weight_variance", "tau") - _cells(rows, "weight_variance", "tau")
    if times and run.complete:
        yield f"τ = {min(times)[1]}, which results.csv has"


_MISSING = {
    "results": _missing_results,
    "widths": _missing_widths,
    "first_steps": _missing_first_steps,
    "modes": _missing_modes,
    "forecast": _missing_forecast,
}


def _widths_not_in(rows: list[Row], results: list[Row]) -> Iterator[str]:
    columns = ("weight_variance", "width")
    for _, width in sorted(_cells(results, *columns) - _cells(rows, *columns)):
        yield f"width {width}, which results.csv has"


def _with_ensemble(rows: list[Row], *ensembles: str) -> list[Row]:
    return [row for row in rows if row.get("ensemble") in ensembles]


def _key(row: Row, *columns: str) -> tuple[str, ...]:
    return tuple(row.get(column, "") for column in columns)


def _cells(rows: list[Row], *columns: str) -> set[tuple[str, ...]]:
    return {_key(row, *columns) for row in rows}


def _grouped(rows: list[Row], *columns: str) -> list[list[Row]]:
    """Splits the rows wherever one of these columns changes."""
    return [list(group) for _, group in itertools.groupby(rows, lambda row: _key(row, *columns))]


def _after(rows: list[Row], row: Row, *columns: str) -> list[Row]:
    """Returns the rows after the first that agrees with `row` in these columns, if any does."""
    keys = [_key(other, *columns) for other in rows]
    return rows[keys.index(_key(row, *columns)) + 1 :] if _key(row, *columns) in keys else []
