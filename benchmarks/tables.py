"""Measures the time and the memory that it takes to load a CSV file with text columns."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import harness
from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import load

ROWS = (100_000, 1_000_000)
CATEGORIES = (2, 5, 10, 20)  # The number of categories in each text input.


def _write_table(path: Path, rows: int) -> None:
    """Writes four text inputs, five numeric ones and a target. One input lacks 1% of its cells."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, 6)).round(5), columns=[*"abcde", "y"])
    frame.loc[::100, "a"] = np.nan
    for count in CATEGORIES:
        frame.insert(0, f"text{count}", rng.choice([f"kind {i}" for i in range(count)], rows))
    frame.to_csv(path, index=False)


def _timed_load(path: Path) -> tuple[float, int]:
    """Returns the CPU seconds that loading took, and the number of rows loaded."""
    start = time.process_time()
    data = load(DataSettings("file", str(path), missing="mean"))
    return time.process_time() - start, len(data.train) + len(data.test)


def tables() -> str:
    """Times the way from the file to standardised arrays, as the best of three fresh processes."""
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        for rows in ROWS:
            _write_table(path := Path(folder) / "table.csv", rows)
            best = min(harness.cost(_timed_load, path) for _ in range(3))
            lines.append(f"{best.result:,} rows ({path.stat().st_size / 1e6:.0f} MB): {best}")
    return "; ".join(lines)
