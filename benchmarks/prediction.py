"""Checks the forecast, and the interval of the width needed, on networks that are that wide."""

import tempfile
from typing import Any

import numpy as np

import ntk_vs_finite
from benchmarks import runs
from ntk_vs_finite import config

_SMALL = {"data.train_size": 32, "data.test_size": 128, "model.depth": 1, "taus": 1.0}


def forecast() -> str:
    """Compares the forecast's coefficient with the test `output_rms · √width` at width 1,024."""
    erf = {"model.activation": "erf", "model.weight_variances": 1, "data.train_size": 64}
    x = np.random.default_rng(0).normal(size=(2, 64, 16))
    y = np.tanh(x[..., :3] + x[..., 3:6])
    three_targets = {"train": (x[0], y[0]), "test": (x[1], y[1])}
    images = _SMALL | runs.fashion(64, 128) | {"finite.members": 8}
    sharpening = {"model.weight_variances": 0.003, "model.bias_variance": 0}
    sharpening |= {"taus": 300, "finite.max_tau": 300, "finite.headroom": 64}
    return "\n  ".join(
        [
            _compare_forecast(
                "Erf, depth 2", _SMALL | erf | {"model.depth": 2, "finite.members": 12}
            ),
            _compare_forecast("ReLU", _SMALL | {"data.name": "single_index", "finite.members": 64}),
            _compare_forecast(
                "Erf, three targets", _SMALL | erf | {"data.test_size": 64}, **three_targets
            ),
            _compare_forecast("ReLU, ten classes", images),
            _compare_forecast("Erf at a small σw²", _SMALL | erf | sharpening, widths=(64, 1024)),
        ]
    )


def _compare_forecast(
    name: str, keys: runs.Keys, widths: tuple[int, ...] = (1024,), **arrays: Any
) -> str:
    """Returns one line with the forecast coefficient and the one measured at each width."""
    with tempfile.TemporaryDirectory() as workdir:
        run_config = config.to_dict(config.parse({}, keys))
        run = ntk_vs_finite.run(run_config, workdir, mode="forecast", **arrays)
        predicted = run.forecast.query("split == 'test'").iloc[-1]
    gaps = runs.ensemble_rows(runs.results({**keys, "finite.widths": widths}, **arrays), "gap")
    measured = (
        f"{gap.width**0.5 * gap.value:.3f} ± {gap.width**0.5 * gap.stderr:.3f} at {gap.width}"
        for gap in gaps.query("quantity == 'output_rms' and split == 'test'").itertuples()
    )
    return f"{name}: {predicted.coefficient:.3f} ± {predicted.stderr:.3f} for {', '.join(measured)}"


def prediction() -> str:
    """Counts how often, in 20 seeds, the interval of the width needed covers the true width.

    Each interval comes from 16 members at widths 32 to 256.
    """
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
        gap = runs.last(runs.ensemble_rows(wide, "gap"), "output_rms")
        truth = (
            near * (gap.value / (wide.run.settings.report.tolerance * wide.data.target_rms)) ** 2
        )
        lines.append(
            f"{activation}: trained at {near}, the truth is {truth:.0f} ± "
            f"{2 * truth * gap.stderr / gap.value:.0f}; {np.sum((low <= truth) & (truth <= high))} "
            f"of {len(rows)} intervals hold it; median span {np.nanmedian(high / low):.2f}"
        )
    return "\n  ".join(lines)
