"""The default run from a cold cache, against that of the first release."""

import os
import pathlib
import statistics
import subprocess
import sys
import tempfile

import pandas as pd

from benchmarks.harness import timed
from ntk_vs_finite.analysis.tables import rows

RELEASE = "5a5467a"
PLACE = [column for column in rows.COLUMNS if column not in ("value", "stderr")]


def default_run(source: str) -> tuple[float, tuple[pd.DataFrame, set[str]]]:
    """From the start of Python to the report. Gives its table, and the names of its figures."""
    subprocess.run([sys.executable, "-m", "compileall", "-q", "ntk_vs_finite"], cwd=source)
    with tempfile.TemporaryDirectory() as folder:
        line = [sys.executable, "launch.py", "--config=gaussian", f"--workdir={folder}/run"]
        cold = os.environ | {"XDG_CACHE_HOME": folder}
        cold.pop("JAX_COMPILATION_CACHE_DIR", None)
        seconds, _ = timed(
            lambda: subprocess.run(line, cwd=source, env=cold, check=True, capture_output=True)
        )
        figures = {path.name for path in pathlib.Path(folder, "run", "figures").iterdir()}
        return seconds, (pd.read_csv(f"{folder}/run/results.csv"), figures)


def first_run() -> str:
    """Three times each, in turn, with the same libraries."""
    with tempfile.TemporaryDirectory() as release:
        archive = subprocess.run(["git", "archive", RELEASE], check=True, capture_output=True)
        subprocess.run(["tar", "-x", "-C", release], input=archive.stdout, check=True)
        pairs = [(default_run("."), default_run(release)) for _ in range(3)]
    ours, theirs = ([seconds for seconds, _ in side] for side in zip(*pairs, strict=True))
    ratios = sorted(then / now for now, then in zip(ours, theirs, strict=True))
    (_, (table, figures)), (_, (old_table, old_figures)) = pairs[0]
    both = old_table.merge(table, how="left", on=PLACE, suffixes=("_old", ""))
    size = both.value_old.abs().groupby(both.quantity).transform("max")
    apart = ((both.value - both.value_old).abs() / size).max()
    return (
        f"{ratios[1]:.2f}× faster ({ratios[0]:.2f} to {ratios[2]:.2f}): "
        f"{statistics.median(ours):.0f} s against {statistics.median(theirs):.0f} s, for "
        f"{len(table):,} rows against {len(old_table):,} and {len(figures)} figure files against "
        f"{len(old_figures)}. It lacks {both.value.isna().sum()} of those rows and "
        f"{len(old_figures - figures)} of those files, and differs by {apart:.0e} of a "
        "quantity's size"
    )
