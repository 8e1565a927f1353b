"""The verdict on each tensor, from effects that follow known power laws."""

import math
import types

import numpy as np
import pandas as pd
import pytest
from support import training_setup

from benchmarks import coordinate_check, runs
from ntk_vs_finite.analysis.tables import effects, training
from ntk_vs_finite.analysis.verdicts.scaling import CoordinateCheck
from ntk_vs_finite.report.runs import scaling
from ntk_vs_finite.store import fields
from ntk_vs_finite.width_fits.trends import Exponent

WIDTHS = (32, 128, 512)
LAYERS = {"first": 1, "bias": 2, "second": 2, "out": 0, "out_bias": 0}
MUP = dict.fromkeys(LAYERS, 0)
NTK = MUP | {"first": -0.5, "bias": -0.5, "second": -0.5}
LECUN = {"first": -1.5, "bias": -1.5, "second": -0.5, "out": 0, "out_bias": -1}


def start(width, powers, without_gradient=(), through_read_out=0):
    """Eight members whose effects go as these powers of the width. None stands for no effect."""
    noise = 1 + 0.02 * np.random.default_rng(width).standard_normal((8, len(LAYERS), 1))
    moves = np.zeros((len(LAYERS), 3))
    for row, (name, layer) in zip(moves, LAYERS.items(), strict=True):
        if powers[name] is not None:
            row[layer or 3 :] = 1  # The later layers move too, by another law.
            row[0] = width ** (powers[name] + through_read_out)
            row[layer] = width ** powers[name]
    norms = [1e-7 if name in without_gradient else 1 for name in LAYERS]
    sizes = [1 if name == "out_bias" else width for name in LAYERS]
    return {
        "train": np.ones((8, 4, 1)),
        "effects": moves * noise,
        "gradient_norms": np.tile(norms, (8, 1)),
        "tensor_sizes": np.tile(sizes, (8, 1)),
        "tensor_names": fields.encode_names(list(LAYERS), 8).astype(float),
    }


def table(powers, check=(), **options):
    tensors = effects.fit({width: start(width, powers, **options) for width in WIDTHS})
    return CoordinateCheck(tensors, **dict(check)).table(1.0)


@pytest.mark.parametrize(("to_targets", "verdicts"), [(0, {}), (-0.5, {"out": "dies"})])
def test_a_last_tensor_is_sound_if_only_the_noise_in_its_effect_falls(to_targets, verdicts):
    starts = {width: start(width, MUP | {"out": -0.5}) for width in WIDTHS}
    for width, measured in starts.items():
        measured["effects_to_targets"] = start(width, dict.fromkeys(LAYERS, to_targets))["effects"][
            ..., 0
        ]
    assert not_sound(CoordinateCheck(effects.fit(starts)).table(1.0)) == verdicts


def not_sound(rows):
    return {row.tensor: row.verdict for row in rows.itertuples() if row.verdict != "sound"}


@pytest.mark.parametrize(
    ("powers", "pattern", "verdicts"),
    [
        (MUP, "features", {}),
        (NTK, "kernel", {}),
        (LECUN, "kernel", {"out_bias": "fades"}),
        (MUP | {"second": -1}, "features", {"second": "dies"}),
        (MUP | {"first": -1, "bias": -1}, "features", {"first": "dies", "bias": "dies"}),
        (MUP | {"out_bias": -0.5}, "features", {"out_bias": "dies"}),
        (MUP | {"second": None}, "features", {"second": "not updated"}),
        (NTK | {"bias": 0}, "kernel", {"bias": "grows"}),
        (NTK | {"out": -1}, "kernel", {"out": "dies"}),
    ],
)
def test_tensors_are_held_to_the_pattern_that_they_fit(powers, pattern, verdicts):
    rows = table(powers)
    assert (set(rows.pattern), not_sound(rows)) == ({pattern}, verdicts)


def test_a_parameterisation_sets_the_pattern_and_the_factor_restores_it():
    rows = table(NTK, {"intended": "features"}).set_index("tensor")
    assert rows.rate_exponent.dropna().to_dict() == {"first": 0.5, "bias": 0.5, "second": 0.5}
    assert rows.layer.fillna(0).to_dict() == LAYERS


def test_a_tensor_without_a_gradient_is_not_judged():
    rows = table(MUP | {"bias": 1}, without_gradient={"bias"})
    assert not_sound(rows) == {"bias": "no gradient"}


def test_a_read_out_that_starts_too_large_is_blamed_for_the_layers_below():
    assert not_sound(table(MUP, through_read_out=0.5)) == {"out": "amplifies"}


def test_the_read_outs_bias_may_fade_with_the_mean_error():
    rows = table(MUP | {"out_bias": -0.5}, {"mean_error": Exponent(-0.5, -0.6, -0.4)})
    assert not_sound(rows) == {"out_bias": "fades"}


def test_a_rate_that_has_yet_to_fall_with_the_curvature_is_no_fault():
    early = {name: power + 0.8 for name, power in LECUN.items()}
    assert not_sound(table(early, {"rate_follows_curvature": True})) == {"out_bias": "fades"}
    assert not_sound(table(early))["out"] == "grows"


def test_widths_without_effects_are_left_out():
    setup, scorer = training_setup({}), types.SimpleNamespace(output_grads=lambda z: z)
    old, rates = {16: {"train": np.ones((8, 4, 1))}}, dict.fromkeys((16, *WIDTHS), 0.1)

    def rows(widths):
        starts = old | {width: start(width, NTK) for width in widths}
        return training.scaling_rows(setup, 1.0, starts, rates, scorer)

    assert rows(()) is None
    assert set(rows(WIDTHS[:2]).verdict) == {"too few widths"}
    assert scaling.describe(rows(WIDTHS[:2]), 16) is None
    pd.testing.assert_frame_equal(rows(WIDTHS), table(NTK))


def test_an_overflow_is_named():
    starts = {width: start(width, MUP) for width in WIDTHS}
    starts[512]["effects"][0, 3, 0] = math.inf
    assert not_sound(CoordinateCheck(effects.fit(starts)).table(1.0)) == {"out": "overflows"}


def test_the_words_put_the_worst_first_with_its_factor():
    summary, faults = scaling.describe(table(MUP | {"first": -2, "second": 1, "out": 1.5}), 64)
    assert summary.startswith("for 3 of 5 parameter tensors the effect")
    assert "does not scale with width as in μP." in summary
    assert [(fault.split(":")[0], fault.split(". ")[-1]) for fault in faults] == [
        ("out grows", "Divide its learning rate by (width/64)^1.5."),
        ("second grows", "Divide its learning rate by width/64."),
        ("first dies", "Multiply its learning rate by (width/64)^2."),
    ]
    ours = scaling.describe(table(MUP | {"first": -2}), 64, rescaled=True)
    assert "try wider networks" in ours.summary and "learning rate" not in ours.faults[0]
    assert scaling.describe(table(MUP), 64) == (
        "each parameter tensor's effect, which is how far its own update moves the next layer, "
        "scales with width as in μP.",
        [],
    )


def test_a_mistake_in_a_hand_written_mup_is_found():
    case = coordinate_check.CASES["hidden rate divided by the width twice"]
    rows = runs.scaling_table(coordinate_check.keys(case, seed=0))
    assert coordinate_check.faults(rows) == (("second/kernel", "dies", 1),)
