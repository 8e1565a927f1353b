"""The default run as a new user meets it: through the command, with nothing compiled yet."""

import os
import pathlib
import statistics
import subprocess
import sys
import tempfile

from benchmarks.harness import cost, timed

LAUNCH = pathlib.Path(__file__).parents[1] / "launch.py"


def _default_run() -> tuple[float, None]:
    """Times one run, from the start of Python to the report, with an empty compilation cache."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, str(LAUNCH), "--config=gaussian", f"--workdir={folder}/run"]
        cold = os.environ | {"XDG_CACHE_HOME": folder}
        cold.pop("JAX_COMPILATION_CACHE_DIR", None)
        seconds, _ = timed(
            lambda: subprocess.run(command, env=cold, check=True, capture_output=True)
        )
    return seconds, None


def first_run() -> str:
    """Returns the median time of three cold runs, their range, and the largest peak memory."""
    runs = [cost(_default_run) for _ in range(3)]
    seconds = [run.seconds for run in runs]
    return (
        f"{statistics.median(seconds):.0f} s ({min(seconds):.0f} to {max(seconds):.0f}), "
        f"with a peak of {max(run.gigabytes for run in runs):.2f} GB"
    )
