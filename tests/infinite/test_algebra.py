"""What a GPU would run, here on whichever device there is, against plain NumPy."""

import jax
import numpy as np
import pytest

from ntk_vs_finite.infinite import algebra

RNG = np.random.default_rng(0)
FACTOR = RNG.normal(size=(30, 40))
MATRIX = FACTOR @ FACTOR.T
DEVICE = algebra.DeviceAlgebra(jax.devices()[0])

either = pytest.mark.parametrize("dense", [algebra.HostAlgebra(), DEVICE], ids=["host", "device"])


@either
def test_products_and_determinants_are_in_float64(dense):
    np.testing.assert_allclose(dense.product(dense.put(FACTOR), FACTOR.T), MATRIX, atol=1e-12)
    expected = np.log(np.linalg.svd(FACTOR, compute_uv=False)).sum()
    assert dense.half_log_det(MATRIX.copy()) == pytest.approx(expected, rel=1e-12)


@either
def test_the_lower_triangle_alone_gives_the_eigenmodes(dense):
    values, vectors = dense.eigh(np.tril(MATRIX))
    assert (np.diff(values) > 0).all()
    np.testing.assert_allclose(vectors * values @ vectors.T, MATRIX, atol=1e-11)


def test_eigenvectors_are_the_same_whether_or_not_the_accelerator_had_room(monkeypatch):
    monkeypatch.setattr(algebra, "MIN_DEVICE_ROWS", len(MATRIX))
    values, vectors = np.linalg.eigh(MATRIX)
    other_signs = vectors * (-1) ** np.arange(len(MATRIX))
    monkeypatch.setattr(algebra.jnp.linalg, "eigh", lambda *_, **__: (values, other_signs))
    on_device, on_host = (dense.eigh(MATRIX.copy())[1] for dense in (DEVICE, algebra.HostAlgebra()))
    np.testing.assert_allclose(on_device, on_host, atol=1e-10)


def test_the_largest_matrix_is_the_last_whose_workspace_lapack_can_count():
    def workspace(rows):  # As LAPACK documents it for dsyevd with eigenvectors.
        return 1 + 6 * rows + 2 * rows**2

    assert workspace(algebra.MAX_EIGH_ROWS) < 2**31 <= workspace(algebra.MAX_EIGH_ROWS + 1)


@either
def test_quadratic_forms_are_those_taken_one_at_a_time(dense):
    rows, mix, basis = (RNG.normal(size=shape) for shape in [(7, 30), (5, 3), (3, 30)])
    expected = [[(u * row) @ MATRIX @ (u * row) for row in rows] for u in mix @ basis]
    found = dense.quadratic_forms(rows, dense.put(MATRIX), mix, basis)
    np.testing.assert_allclose(found, expected, rtol=1e-11)


@either
def test_a_matrix_that_is_not_positive_definite_is_an_error_and_no_nan(dense):
    with pytest.raises(np.linalg.LinAlgError):
        dense.half_log_det(np.diag([1.0, -1.0]))


@pytest.mark.parametrize(
    ("size", "kind"),
    [(100, algebra.HostAlgebra), (3000, algebra.DeviceAlgebra), (30_000, algebra.HostAlgebra)],
)
def test_an_accelerator_gets_what_is_worth_sending_and_fits(size, kind, monkeypatch):
    monkeypatch.setattr(algebra, "free_accelerators", lambda: {DEVICE.device: 16e9})
    assert type(algebra.suited_to(size)) is kind
