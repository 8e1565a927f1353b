"""The iterative solver on Fashion-MNIST, whose folder the variable FASHION_MNIST names."""

import math
import os
import re
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.harness import Cost, cost, timed
from ntk_vs_finite import config, data

ROW_KEYS = ["ensemble", "tau", "split", "layer", "quantity"]
SHOWN = ["loss", "ensemble_loss", "accuracy", "ensemble_accuracy", "i_zx_lower", "i_zx_upper"]


class Worked(NamedTuple):
    """A result with its CPU seconds, which depend less on what else the machine is doing."""

    cpu: float
    result: Any


def keys(train: int, test: int, solver: str) -> dict[str, object]:
    """Returns the keys of a ReLU MLP of depth 2 with 10 outputs, at the 14 default times."""
    if "FASHION_MNIST" not in os.environ:
        sys.exit("Set FASHION_MNIST to the folder of that data set's four files.")
    return {
        "data.name": "fashion_mnist",
        "data.path": os.environ["FASHION_MNIST"],
        "data.task": "classification",
        "data.train_size": train,
        "data.test_size": test,
        "finite.widths": (),
        "infinite.solver": solver,
    }


def clocked(work: Callable[[], Any]) -> tuple[float, Worked]:
    """Returns the seconds that `work` takes, and its result with its CPU seconds."""
    before = sum(os.times()[:4])
    seconds, result = timed(work)
    return seconds, Worked(sum(os.times()[:4]) - before, result)


def spent(measured: Cost) -> str:
    """Returns the time and the memory of a `clocked` benchmark in words."""
    return (
        f"{measured.seconds:.0f} s ({measured.result.cpu:.0f} CPU s) in {measured.gigabytes:.1f} GB"
    )


def command(config_keys: dict[str, object], processes: int = 1) -> tuple[float, Worked]:
    """Times the whole command in so many processes, and returns its table and its log."""
    with tempfile.TemporaryDirectory() as folder, socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        job = [f"--coordinator=127.0.0.1:{free.getsockname()[1]}", f"--num_processes={processes}"]
        free.close()
        line = [sys.executable, "launch.py", "--config=from_file", f"--workdir={folder}"]
        line += [f"--config.{name}={value}" for name, value in config_keys.items()]
        lines = [[*line, *job, f"--process_id={i}"] for i in range(processes)]

        def run() -> tuple[pd.DataFrame, str]:
            others = [subprocess.Popen(other, stdout=subprocess.DEVNULL) for other in lines[1:]]
            pipe: dict[str, Any] = {
                "stdout": subprocess.PIPE,
                "stderr": subprocess.STDOUT,
                "text": True,
            }
            first, log = subprocess.Popen(lines[0] if others else line, **pipe), ""
            for text in first.stdout or ():
                print(text, end="", file=sys.stderr, flush=True)
                log += text
            if any(process.wait() for process in (first, *others)):
                raise RuntimeError("The command failed.")
            return pd.read_csv(f"{folder}/results.csv"), log

        return clocked(run)


def kernel_solver(config_keys: dict[str, object]) -> Any:
    """Returns the `KernelSolver` of the run with those keys."""
    from ntk_vs_finite.limits.kernel_solver import KernelSolver
    from ntk_vs_finite.plan import Plan

    plan = Plan.from_config(config.parse({}, config_keys), config.Rules())
    dataset = data.load(plan.settings.data).canonical()
    return KernelSolver(plan.limits.problem, dataset, plan.setup.weight_variances[0])


def means_and_table(name: str) -> tuple[float, Worked]:
    """Times the solver of that name, and returns its mean outputs and its rows of the table."""
    from ntk_vs_finite.analysis.tables.rows import RowBlock, tabulate
    from ntk_vs_finite.scoring.scorer import Scorer

    solver = kernel_solver(keys(3000, 1000, name))
    taus, scorer = solver.problem.settings.taus, Scorer(solver.data, solver.problem.setup.recipe, 0)

    def solve() -> tuple[np.ndarray, pd.DataFrame]:
        flowed, [posterior] = solver.under_flow.flow(taus).snapshots, solver.posterior().snapshots
        scored = scorer.score_limit(flowed, solver.gibbs() | solver.fisher_trace(solver.under_flow))
        named = zip(taus, scored, strict=True)
        blocks = [RowBlock("infinite", 1, None, None, tau, estimates) for tau, estimates in named]
        blocks += [RowBlock("nngp", 1, None, None, math.inf, *scorer.score_limit([posterior], {}))]
        means = [np.vstack([z.mean for z in at.outputs.values()]) for at in (*flowed, posterior)]
        return np.array(means), tabulate(blocks)[0]

    return clocked(solve)


def in_errors(ours: pd.DataFrame, exact: pd.DataFrame) -> str:
    """Says how far the sampled rows lie from the exact solver's.

    A row that is sampled more finely than the solver converges does not count.
    """
    both = ours.merge(exact, on=ROW_KEYS, suffixes=("", "_exact"))
    both = both[
        (both.stderr > 1e-7 + 1e-6 * both.value.abs())
        & ((both.tau == math.inf) | both.layer.isna())
    ]
    errors = (both.value - both.value_exact).abs() / np.hypot(
        both.stderr, both.stderr_exact.fillna(0)
    )
    worst = both.loc[errors.idxmax()]
    return (
        f"of {len(both)} sampled rows {(errors < 2).mean():.0%} lie within 2 standard errors and "
        f"{(errors < 3).mean():.0%} within 3; the furthest is {worst.quantity} ({worst.split}) at "
        f"τ = {worst.tau:g}, by {errors.max():.1f}: {worst.value:.5g} for {worst.value_exact:.5g}"
    )


def agreement() -> str:
    """Compares the two solvers' results on 3,000 + 1,000 images."""
    ours, exact = (cost(means_and_table, solver) for solver in ("iterative", "exact"))
    (means, table), (exact_means, exact_table) = ours.result.result, exact.result.result
    apart = np.abs(means - exact_means).max((1, 2))
    return (
        f"the means differ by at most {apart[:-1].max():.1e} at any τ and {apart[-1]:.1e} in nngp; "
        f"{in_errors(table, exact_table)}; {spent(ours)} against {spent(exact)}"
    )


def whole_set() -> str:
    """Runs all 60,000 + 10,000 images, with the solver left to `auto`."""
    measured = cost(command, keys(60_000, 10_000, "auto"))
    table = measured.result.result[0]
    shown = table.quantity.isin(SHOWN) & (table.split == "test") | (table.quantity == "path_length")
    shown |= table.quantity.str.startswith("gibbs") & (table.tau == table.tau.max())
    rows = table[shown][[*ROW_KEYS[1:], "value", "stderr"]]
    return f"{spent(measured)}\n{rows.to_string(index=False)}"


def tenth() -> str:
    """Runs the command of `whole_set` on a tenth of the images."""
    return spent(cost(command, keys(6000, 1000, "iterative")))


def against_exact() -> str:
    """Times the whole command under both solvers, on 10,000 + 1,000 images at four times."""
    both = (keys(10_000, 1000, s) | {"taus": "0.01,0.1,1,inf"} for s in ("iterative", "exact"))
    ours, exact = (cost(command, config_keys) for config_keys in both)
    return (
        f"{exact.seconds / ours.seconds:.1f}× faster, {exact.result.cpu / ours.result.cpu:.1f}× "
        f"in CPU time: {spent(ours)} against {spent(exact)}; "
        f"{in_errors(ours.result.result[0], exact.result.result[0])}"
    )


def our_last_mean() -> tuple[float, Worked]:
    """Times the iterative solver's test mean at τ = ∞."""
    solver = kernel_solver(keys(10_000, 2000, "iterative") | {"model.center": True})
    return clocked(lambda: solver.under_flow.predict(math.inf, "test").mean)


def choleskys_last_mean() -> tuple[float, Worked]:
    """Times the same mean by a Cholesky decomposition."""
    from scipy import linalg

    solver = kernel_solver(keys(10_000, 2000, "exact"))
    train, test = solver.data.train, solver.data.test

    def solve() -> np.ndarray:
        source, upper = solver.kernel().block_source(train.x, "ntk"), np.zeros((len(train),) * 2)
        for at, block in source.compute(train.x, train.x, source.layout(len(train))):
            upper[at.rows, at.columns] = block
        root = linalg.cho_factor(upper.T, lower=True, overwrite_a=True, check_finite=False)
        alpha = linalg.cho_solve(root, train.y, check_finite=False)
        return source.matrix(test.x, train.x) @ alpha

    return clocked(solve)


def against_cholesky() -> str:
    """Compares the two test means at τ = ∞ on 10,000 + 2,000 images, from the same kernel."""
    ours, theirs = cost(our_last_mean), cost(choleskys_last_mean)
    apart = np.abs(ours.result.result - theirs.result.result).max()
    return f"{spent(ours)} against {spent(theirs)}; they differ by {apart:.0e}"


def two_processes() -> str:
    """Compares one process with two, on 6,000 + 500 images at two times."""
    config_keys = keys(6000, 500, "iterative") | {"taus": "1,inf"}
    one, two = (cost(command, config_keys, processes) for processes in (1, 2))
    (alone, _), (shared, log) = one.result.result, two.result.result
    pd.testing.assert_frame_equal(alone[ROW_KEYS], shared[ROW_KEYS])
    size = alone.value.abs().groupby(alone.quantity).transform("max")
    return (
        f"the tables differ by {((alone.value - shared.value).abs() / size).max():.0e} of a "
        f"quantity's size; the processes hold {re.findall('hold (.* MB)', log)[0]} of the kernel; "
        f"{spent(two)} against {spent(one)}"
    )


def classifier() -> str:
    """Trains four members and their twins by cross-entropy, in batches of 64 of all the images."""
    config_keys = keys(60_000, 10_000, "auto") | {
        "finite.objective": "cross_entropy",
        "finite.batch_size": 64,
        "finite.steps": 50,
        "finite.widths": 256,
        "finite.members": 4,
        "finite.measure": (),
    }
    measured = cost(command, config_keys)
    table = measured.result.result[0].query(
        "split == 'test' and quantity in ('loss', 'output_rms')"
    )
    shown = table[["ensemble", "quantity", "value", "stderr"]]
    return f"{spent(measured)}\n{shown.to_string(index=False)}"
