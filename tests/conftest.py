"""Settings for the whole suite, which must be made before JAX is imported."""

import gc
import importlib.metadata
import os
from unittest import mock

import pytest

# The suite runs on the CPU unless asked otherwise, as in `JAX_PLATFORMS=cuda,cpu make test`.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Several processes share a GPU.
# The runs are tiny, so most of their time is compilation, and these flags turn its optimisation
# off. One test in `cli/test_command.py` runs without them, and compares the two tables.
_FLAGS = ["backend_optimization_level=0", "cpu_parallel_codegen_split_count=1"]
_FLAGS += ["gpu_autotune_level=0", "gpu_enable_triton_gemm=false"]
if importlib.metadata.version("jaxlib").startswith("0.10."):  # Later ones abort at this flag.
    _FLAGS.append("cpu_use_fusion_emitters=false")
os.environ["XLA_FLAGS"] = " ".join(f"--xla_{flag}" for flag in _FLAGS)
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"
gc.set_threshold(50_000, 20, 1000)  # A full collection walks every program that was ever traced.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each command would compile the package anew.
pytest.register_assert_rewrite("support")


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """Gives all tests, and the commands that they start, one cache of compiled programs.

    It is temporary, unless `JAX_COMPILATION_CACHE_DIR` names a folder to keep between test runs.
    """
    import jax

    base = tmp_path_factory.getbasetemp()  # Each of xdist's workers has its own, side by side.
    folder = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "compiled")
    folder = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", folder)
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)


@pytest.fixture(scope="session", autouse=True)
def renew_user_code():
    """Lets all tests share the programs of their modules, which never change.

    It yields the real function, for a test whose code does change.
    """
    from ntk_vs_finite.config import user_code

    renew = user_code.renew
    with mock.patch.object(user_code, "renew", lambda: None):
        yield renew


@pytest.fixture(scope="module")
def without_sharpness():
    """Leaves out the sharpness unless a run asks for it, which saves a third of its compilation."""
    from ntk_vs_finite.training.setup import TrainingSetup

    costly = TrainingSetup.costly_measurements

    def cheaper(setup, linearized):
        return costly(setup, linearized) - {"sharpness"} | setup.requested_measurements(linearized)

    with mock.patch.object(TrainingSetup, "costly_measurements", cheaper):
        yield


@pytest.fixture(scope="module")
def without_effects():
    """Leaves out the tensors' effects and `scaling.csv`, which saves a program for each width."""
    from ntk_vs_finite.finite.ensemble import Ensemble

    measure = Ensemble._measure

    def cheaper(ensemble, state, names):
        return {} if names == {"effects"} else measure(ensemble, state, names)

    with mock.patch.object(Ensemble, "_measure", cheaper):
        yield
