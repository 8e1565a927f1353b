"""The analytic half of neural-tangents.

`import neural_tangents` fails on current JAX in its empirical half, which also needs TensorFlow.
So its folder is registered as an empty package, and only what is sound is imported from it.
"""

import importlib
import importlib.util
import sys
import types
from collections.abc import Callable
from typing import Any

import jax

StaxLayer = tuple[Callable[..., Any], ...]  # `init_fn`, `apply_fn` and `kernel_fn`
Kernel = Any  # stax's class of that name.

_ALIAS = "_ntk_vs_finite_neural_tangents"


def load(name: str) -> types.ModuleType:
    """`neural_tangents.stax` or `neural_tangents.predict`."""
    if _ALIAS not in sys.modules:
        spec = importlib.util.find_spec("neural_tangents")
        if spec is None or spec.submodule_search_locations is None:
            raise ModuleNotFoundError("Run: pip install --no-deps neural-tangents==0.6.5")
        package = types.ModuleType(_ALIAS)
        package.__path__ = list(spec.submodule_search_locations)
        sys.modules[_ALIAS] = package
    return importlib.import_module(f"{_ALIAS}.{name}")


def weightless(
    function: Callable[[Any], jax.Array], kernel: Callable[[Any], Kernel], **requirements: object
) -> StaxLayer:
    """A layer without parameters, to stand inside `stax.serial`. It keeps its kernel's shapes."""

    def init(key: jax.Array, shapes: Any) -> tuple[tuple[int, ...], tuple[()]]:
        def like(shape: tuple[int, ...]) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(shape, "float32")

        inputs = [like(s) for s in shapes] if isinstance(shapes[0], tuple) else like(shapes)
        return jax.eval_shape(function, inputs).shape, ()

    required = load("stax").requires(**requirements)
    return init, lambda params, h, **_: function(h), required(lambda k, **_: kernel(k))
