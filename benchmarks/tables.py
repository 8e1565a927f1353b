"""Loading a CSV file with text columns."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import harness
from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import load

ROWS = (100_000, 1_000_000)
CATEGORIES = (2, 5, 10, 20)


def _write(path: Path, rows: int) -> None:
    """Four text inputs, five of numbers, one of which lacks 1% of its values, and a target."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, 6)).round(5), columns=[*"abcde", "y"])
    frame.loc[::100, "a"] = np.nan
    for count in CATEGORIES:
        frame.insert(0, f"text{count}", rng.choice([f"kind {i}" for i in range(count)], rows))
    frame.to_csv(path, index=False)


def _load(path: Path) -> tuple[float, int]:
    start = time.process_time()
    data = load(DataSettings("file", str(path), missing="mean"))
    return time.process_time() - start, len(data.train) + len(data.test)


def tables() -> str:
    """CPU time from the file to standardised arrays: the best of three fresh processes."""
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        for rows in ROWS:
            _write(path := Path(folder) / "table.csv", rows)
            best = min(harness.cost(_load, path) for _ in range(3))
            lines.append(f"{best.result:,} rows ({path.stat().st_size / 1e6:.0f} MB): {best}")
    return "; ".join(lines)
