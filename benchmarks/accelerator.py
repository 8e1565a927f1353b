"""Checks that an accelerator gives the same tables as the CPU, and times both.

`make accelerator` runs this file. Each case is a whole run in a fresh process, first on the
machine's first accelerator and then on its CPU. The exit status is 1 if there is no accelerator,
if a table differs by more than `disagreements` allows, or if it all takes over eight minutes.
"""

import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pandas as pd

from benchmarks import harness

Keys = Mapping[str, Any]
Runner = Callable[[Keys, str], Any]

TIME_LIMIT_SECONDS = 8 * 60

# The tolerances for rounding are shares of the largest value that a quantity takes.
# Float64 rounds at 1e-16, and solving with these kernels magnifies that by their condition number.
# This leaves room for one of 1e9, and is about what rounding a single kernel to float32 costs.
EXACT = 1e-7
# The iterative solver stops at a residual of 1e-4, and accepts 3e-4 when it checks the solution.
# Two devices may stop at different passes, and a loss doubles the error of an output.
ITERATIVE = 1e-3
# Networks train in float32. Summing in another order, as chunks do, stays below this in the tests.
TRAINED = 1e-4

# Both devices train the same members, so their rows must agree far better than two independent
# ensembles would. Rounding can still flip a prediction, or end the sharpness iteration earlier.
SAME_MEMBERS_STDERRS = 0.25
# A sampled limit draws in the kernel's eigenbasis. Rounding can turn or flip eigenvectors, and the
# two devices then have independent draws. Those differ by more than four standard errors of their
# difference in about one row out of 16,000.
SAMPLED_STDERRS = 4.0

_LIMITS = ("infinite", "matched", "nngp", "lazy", "forecast")
_ROW_KEYS = ["ensemble", "weight_variance", "width", "step", "tau", "split", "layer", "quantity"]


class Case(NamedTuple):
    """A run: the keys that differ from the default config, and its solver's tolerance."""

    name: str
    keys: Keys
    tolerance: float = EXACT


# From 2,000 points the exact solver's algebra goes to the accelerator. The ridge bounds the
# condition number, so that every time converges.
_LARGE = {
    "data.train_size": 2048,
    "data.test_size": 256,
    "model.activation": "relu",
    "finite.widths": (),
    "finite.ridge": 0.1,
    "infinite.nngp": True,
    "taus": (0.1, 10.0, float("inf")),
}
_IN_BATCHES = {
    "data.train_size": 256,
    "finite.widths": (64,),
    "finite.members": 8,
    "finite.batch_size": 32,
    "finite.max_tau": 0.1,
    "taus": (0.03, 0.1),
}
CASES = (
    Case("default config", {}),
    Case("exact", _LARGE | {"infinite.solver": "exact"}),
    Case("iterative", _LARGE | {"infinite.solver": "iterative"}, ITERATIVE),
    Case("exact, in batches", _IN_BATCHES | {"infinite.solver": "exact"}),
    Case("iterative, in batches", _IN_BATCHES | {"infinite.solver": "iterative"}, ITERATIVE),
)


class Device(NamedTuple):
    """One of JAX's devices, in a form that can be sent to another process."""

    platform: str
    number: int = 0


CPU = Device("cpu")


class Outcome(NamedTuple):
    """A run's table, and the name of the device on which JAX placed its arrays."""

    table: pd.DataFrame
    device: str


def disagreements(ours: pd.DataFrame, reference: pd.DataFrame, tolerance: float) -> pd.DataFrame:
    """Returns the rows in which two tables of the same run differ by more than they may.

    A row disagrees if only one table has it, if its values differ by more than rounding and its
    standard errors allow, or if one standard error is over twice the other.

    Args:
      ours, reference: Tables with the columns of `results.csv`.
      tolerance: The solver's error, as a share of the largest value of each quantity.
    """
    # Where a row has a step, its time is that step times a rate that was itself computed.
    keyed = (table.assign(tau=table.tau.where(table.step.isna())) for table in (ours, reference))
    both = pd.merge(*keyed, how="outer", on=_ROW_KEYS, suffixes=("", "_reference"))
    is_limit = both.ensemble.isin(_LIMITS)
    size = both.value_reference.abs().groupby([both.quantity, is_limit]).transform("max")
    rounding = size * np.where(is_limit, tolerance, max(tolerance, TRAINED))

    stderrs = both[["stderr", "stderr_reference"]].fillna(0)
    smaller, larger = stderrs.min(axis=1), stderrs.max(axis=1)
    sampled = is_limit | (both.ensemble == "corrected")  # That is the limit plus the gap.
    allowed = rounding + smaller * np.where(sampled, SAMPLED_STDERRS * 2**0.5, SAME_MEMBERS_STDERRS)
    agrees = (both.value - both.value_reference).abs() <= allowed
    agrees &= larger <= 2 * smaller + rounding
    return both.assign(allowed=allowed)[~agrees]


def run_default_config(keys: Keys, workdir: str) -> Any:
    """Runs the default config with those keys changed, up to and including its report."""
    import ntk_vs_finite
    from ntk_vs_finite import config

    settings = config.parse(ntk_vs_finite.get_config("gaussian"), keys)
    return ntk_vs_finite.run(config.to_dict(settings), workdir)


def check(cases: tuple[Case, ...], device: Device, runner: Runner = run_default_config) -> bool:
    """Runs each case on `device` and on the CPU, and prints a Markdown table of the timings.

    Args:
      cases: The runs to compare.
      device: The device under test.
      runner: Takes a case's keys and an empty folder, and returns the finished `Run`.

    Returns:
      Whether every case gave a table, and the same one on both devices.
    """
    lines, passed = [], True
    for case in cases:
        print(f"Running: {case.name}", flush=True)
        ours, cpu = (harness.cost(_run_on, d, runner, case.keys) for d in (device, CPU))
        wrong = disagreements(ours.result.table, cpu.result.table, case.tolerance)
        if len(wrong):
            print(wrong.head(20).to_string(index=False))
        rows = len(cpu.result.table)
        passed &= rows > 0 and wrong.empty
        verdict = f"**{len(wrong):,} of {rows:,} differ**" if len(wrong) else f"all {rows:,} agree"
        lines.append(f"| {case.name} | {ours.seconds:.0f} s | {cpu.seconds:.0f} s | {verdict} |")
    print(f"\n| case | {ours.result.device} | {cpu.result.device}, {os.cpu_count()} cores | rows |")
    print("|---|---|---|---|", *lines, sep="\n")
    return passed


def main() -> str | None:
    """Returns why the check failed, or None if it passed."""
    began = time.monotonic()
    platform = harness.cost(_default_platform).result
    if platform == "cpu":
        return (
            "JAX finds no accelerator here, so nothing was checked. Install JAX for your device "
            "into .venv, as BUILD.md describes, and see that JAX_PLATFORMS does not leave it out."
        )
    if not check(CASES, Device(platform)):
        return "The accelerator's tables differ from the CPU's."
    seconds = time.monotonic() - began
    print(f"\nThe tables agree. The check took {seconds:.0f} s.")
    return f"That is over its {TIME_LIMIT_SECONDS} s." if seconds > TIME_LIMIT_SECONDS else None


# The rest runs in child processes. The parent never starts JAX, which would hold the accelerator.


def _default_platform() -> tuple[float, str]:
    import jax

    return 0.0, jax.default_backend()


def _run_on(device: Device, runner: Runner, keys: Keys) -> tuple[float, Outcome]:
    """Returns the seconds that the run takes, compilation included, and its outcome."""
    import jax

    with _only(device) as chosen, tempfile.TemporaryDirectory() as workdir:
        seconds, run = harness.timed(lambda: runner(keys, workdir))
        table = run.results
        if os.path.exists(path := os.path.join(workdir, "forecast.csv")):
            forecast = pd.read_csv(path).rename(columns={"coefficient": "value"})
            table = pd.concat([table, forecast.assign(ensemble="forecast", quantity="coefficient")])
        name = f"{chosen.device_kind} ({jax.numpy.zeros(()).device})"
        return seconds, Outcome(table[[*_ROW_KEYS, "value", "stderr"]], name)


@contextlib.contextmanager
def _only(device: Device) -> Iterator[Any]:
    """Hides all other devices from a run, which would spread its members over them.

    The host stays within reach as the backend `cpu`, as it is beside any accelerator.
    """
    import jax

    if device.platform == "cpu":
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", device.number + 1)
    elif platforms := jax.config.values["jax_platforms"]:
        jax.config.update("jax_platforms", ",".join(dict.fromkeys([*platforms.split(","), "cpu"])))
    chosen, of_backend = jax.devices(device.platform)[device.number], jax.devices
    jax.config.update("jax_default_device", chosen)

    def visible(backend: str | None = None) -> list[Any]:
        return of_backend(backend) if backend else [chosen]

    with mock.patch.multiple(jax, devices=visible, local_devices=visible):
        yield chosen


if __name__ == "__main__":
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # Every timing includes its compilation.
    sys.exit(main())
