"""The closed form against neural-tangents' `gradient_descent_mse_ensemble`."""

import subprocess
import sys
import tempfile
from typing import Any

import numpy as np

from benchmarks.harness import cost, timed
from ntk_vs_finite import config, data


def gaussian(train: int, test: int) -> data.Dataset:
    """Returns the generated Gaussian data set at those sizes."""
    return data.load(config.DataSettings(train_size=train, test_size=test))


def our_moments(points: int, times: int) -> tuple[float, Any]:
    """Times our test means and variances, with so many points in each split and so many τ."""
    from ntk_vs_finite.infinite import kernels
    from ntk_vs_finite.infinite.solvers.spectral import closed_form, mode_progress, spectrum
    from ntk_vs_finite.models.layered import Layered

    dataset, taus = gaussian(points, points), np.logspace(-2, 10, times)
    model = Layered.from_config(config.ModelSettings(bias_variance=0.01))

    def solve() -> np.ndarray:
        modes = spectrum.decompose(kernels.AnalyticKernel(model, 1.5), dataset)
        progress = mode_progress.under_flow(modes.values, 0.0, list(taus))
        moments = closed_form.moments(modes, modes.test, progress)
        return np.array([[z.mean[:, 0] for z in moments], [z.variance for z in moments]])

    return timed(solve, repeats=3, warm_up=True)


def their_moments(points: int, times: int) -> tuple[float, Any]:
    """Times neural-tangents on the problem of `our_moments`, without its compilation."""
    import jax

    from ntk_vs_finite.models.layers import tangents

    jax.config.update("jax_enable_x64", True)
    dataset, taus = gaussian(points, points), np.logspace(-2, 10, times)
    stax = tangents.load("stax")
    dense = stax.Dense(1, 1.5**0.5, 0.1)
    _, _, kernel_fn = stax.serial(dense, stax.Relu(), dense, stax.Relu(), dense)

    def solve(x: Any, y: Any, x_test: Any, t: Any) -> Any:
        predict = tangents.load("predict").gradient_descent_mse_ensemble(kernel_fn, x, y)
        mean, covariance = predict(t=t, x_test=x_test, get="ntk", compute_cov=True)
        return mean[..., 0], covariance

    arguments = (dataset.train.x, dataset.train.y, dataset.test.x, taus * points)
    compiled = jax.jit(solve).lower(*arguments).compile()
    seconds, (mean, covariance) = timed(lambda: jax.block_until_ready(compiled(*arguments)))
    return seconds, np.array([mean, np.einsum("tii->ti", covariance)])


def command(*flags: str) -> tuple[float, Any]:
    """Times the whole command, from the start of Python to the report."""
    with tempfile.TemporaryDirectory() as workdir:
        line = [sys.executable, "launch.py", "--config=gaussian", f"--workdir={workdir}", *flags]
        return timed(lambda: subprocess.run(line, check=True, capture_output=True).returncode)


def closed_form_flags(train: int, test: int, times: int) -> list[str]:
    """Returns the flags of a run that has no finite networks."""
    return [
        "--config.finite.widths=()",
        "--config.model.activation=relu",
        "--config.model.weight_variances=1.5",
        f"--config.data.train_size={train}",
        f"--config.data.test_size={test}",
        f"--config.taus={','.join(map(str, np.logspace(-2, 10, times)))}",
    ]


def sweep() -> str:
    """Compares the two libraries on 1,000 + 1,000 points at 100 times."""
    ours, theirs = cost(our_moments, 1000, 100), cost(their_moments, 1000, 100)
    difference = np.abs(ours.result - theirs.result).max()
    return (
        f"{theirs.seconds / ours.seconds:.1f}× faster in {ours.gigabytes / theirs.gigabytes:.2f} "
        f"of the memory: {ours} against {theirs}; they differ by {difference:.0e}"
    )


def whole_run() -> str:
    """Compares our whole command with their moments alone, on 2,000 + 2,000 points."""
    flags = closed_form_flags(2000, 2000, 50)
    cost(command, *flags)  # Fills the compilation cache: the peer's compilation is not timed.
    ours, theirs = cost(command, *flags), cost(their_moments, 2000, 50)
    return f"{theirs.seconds / ours.seconds:.1f}× faster: {ours} against {theirs}"


def large() -> str:
    """Times the whole command on 10,000 + 2,000 points."""
    return str(cost(command, *closed_form_flags(10_000, 2000, 13)))


def scaling() -> str:
    """Times the default run at two widths, and then with ten times as much of one thing."""
    taus = [f"{tau:.4g}" for tau in np.logspace(-2, 1, 70)] + [
        f"{tau:.4g}" for tau in np.logspace(1.1, 4, 50)
    ]
    widths = "--config.finite.widths=32,64"
    cost(command, widths)  # Fills the compilation cache.
    base = cost(command, widths)
    larger = {
        "points": ("--config.data.train_size=640", "--config.data.test_size=1280"),
        "members": ("--config.finite.members=320",),
        "times": (f"--config.taus={','.join(taus)}",),
    }
    lines = [f"base {base}"]
    for name, flags in larger.items():
        more = cost(command, widths, *flags)
        lines.append(
            f"10× {name}: {more.seconds / base.seconds:.1f}× the time, "
            f"{more.gigabytes / base.gigabytes:.1f}× the memory"
        )
    return "; ".join(lines)
