"""Block Lanczos on explicit matrices, against SciPy's exponential and its direct solver."""

import math

import numpy as np
import pytest
from scipy import linalg

from ntk_vs_finite.infinite.solvers.lanczos.block_lanczos import BlockLanczos
from ntk_vs_finite.infinite.solvers.spectral import mode_progress

RNG = np.random.default_rng(0)
VECTORS = np.linalg.qr(RNG.normal(size=(400, 400)))[0]
START = RNG.normal(size=(400, 5))
TAUS = (0.01, 1.0, math.inf)


def solved(values, start=START, most=400):
    matrix = VECTORS * values @ VECTORS.T
    solver = BlockLanczos(lambda vectors, _: matrix @ vectors, start, most)
    return matrix, solver, *solver.converge(lambda v: mode_progress.under_flow(v, 0.0, TAUS))


def test_one_set_of_passes_gives_every_time():
    matrix, solver, ritz, progress = solved(0.1 + 300 / np.arange(1, 401) ** 2)
    assert solver.size < 200
    moved, alpha = ritz.filtered(progress), ritz.filtered(progress / ritz.values)
    for i, tau in enumerate(TAUS[:2]):
        left = linalg.expm(-tau * matrix) @ START[:, :4]
        np.testing.assert_allclose(moved[:, i], START[:, :4] - left, atol=1e-4)
    np.testing.assert_allclose(alpha[:, 2], linalg.solve(matrix, START[:, :4]), atol=3e-3)
    assert solver.largest_eigenvalue() == pytest.approx(300.1, rel=1e-11)


def test_repeated_and_zero_vectors_and_null_modes_do_no_harm():
    start = np.column_stack([START[:, 0], START[:, 0], np.zeros(400), START[:, 1]])
    matrix, _, ritz, progress = solved(np.r_[np.arange(1.0, 8), np.zeros(393)], start)
    expected = np.linalg.pinv(matrix, 1e-10) @ start[:, :3]
    np.testing.assert_allclose(ritz.filtered(progress / ritz.values)[:, 2], expected, atol=1e-9)


def test_smooth_targets_do_not_hide_that_small_modes_are_unknown():
    values = np.geomspace(10, 1e-9, 400)
    smooth = VECTORS @ (values * RNG.normal(size=400))
    *_, progress = solved(values, np.column_stack([smooth, START[:, 0]]), most=120)
    assert len(progress) == 2
    *_, fooled = solved(values, np.column_stack([smooth, np.zeros(400)]), most=120)
    assert len(fooled) == 3


def test_times_that_rounding_would_decide_are_not_given():
    *_, progress = solved(np.r_[np.arange(1.0, 8), np.full(393, -1e-7)])
    assert len(progress) == 2
