"""Do the forecast, and the interval of the width needed, hold for networks that are that wide?"""

import tempfile

import numpy as np

import ntk_vs_finite
from benchmarks import runs
from ntk_vs_finite import config

_SMALL = {"data.train_size": 32, "data.test_size": 128, "model.depth": 1, "taus": 1.0}


def forecast() -> str:
    """Against the test `output_rms · √width` at width 1,024."""
    erf = {"model.activation": "erf", "model.weight_variances": 1, "data.train_size": 64}
    problems = {
        "the default run's": _SMALL | erf | {"model.depth": 2, "finite.members": 12},
        "ReLU on single_index": _SMALL | {"data.name": "single_index", "finite.members": 64},
        "ten classes of Fashion-MNIST": _SMALL | runs.fashion(64, 128) | {"finite.members": 8},
        "Erf at a small σw²": _SMALL
        | erf
        | {"model.weight_variances": 0.003, "finite.headroom": 64},
    }
    problems["Erf at a small σw²"] |= {"taus": 300, "finite.max_tau": 300, "model.bias_variance": 0}
    lines = []
    for name, keys in problems.items():
        with tempfile.TemporaryDirectory() as workdir:
            run = ntk_vs_finite.run(
                config.to_dict(config.parse({}, keys)), workdir, mode="forecast"
            )
            foretold = run.forecast.query("split == 'test'").iloc[-1]
        gap = runs.last(runs.of(runs.results(keys | {"finite.widths": 1024}), "gap"), "output_rms")
        lines.append(
            f"{name}: {foretold.coefficient:.3f} ± {foretold.stderr:.3f} for a measured "
            f"{32 * gap.value:.3f} ± {32 * gap.stderr:.3f}"
        )
    return "\n  ".join(lines)


def prediction() -> str:
    """From 16 members at widths 32 to 256, in each of 20 seeds of the networks."""
    lines = []
    for activation in ("relu", "erf"):
        keys = _SMALL | {"model.activation": activation}
        rows = [
            runs.last(runs.results(keys | {"seed": s}).verdicts, "output_rms") for s in range(20)
        ]
        needed, low, high = np.array([(r.width_needed, r.width_low, r.width_high) for r in rows]).T
        # The law is trusted only near a trained width, so one is trained where the seeds point.
        near = int(np.nanmedian(needed))
        wide = runs.results(keys | {"seed": 20, "finite.widths": near, "finite.members": 256})
        gap = runs.last(runs.of(wide, "gap"), "output_rms")
        truth = near * (gap.value / (wide.tolerance * wide.data.target_rms)) ** 2
        lines.append(
            f"{activation}: trained at {near}, the truth is {truth:.0f} ± "
            f"{2 * truth * gap.stderr / gap.value:.0f}; {np.sum((low <= truth) & (truth <= high))} "
            f"of {len(rows)} intervals hold it; median span {np.nanmedian(high / low):.2f}"
        )
    return "\n  ".join(lines)
