import os

import pytest

os.environ["JAX_PLATFORMS"] = "cpu"  # JAX then looks for no accelerator and no cluster.
# The runs are tiny, so their time goes to compiling, and threads would only wait for each other.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
os.environ["OPENBLAS_NUM_THREADS"] = "1"
pytest.register_assert_rewrite("support")


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """One cache for all tests and the commands that they start, and not the user's own."""
    import jax

    folder = str(tmp_path_factory.mktemp("compiled"))
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
