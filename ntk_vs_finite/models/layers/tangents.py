"""Access to the analytic half of the neural-tangents library.

`import neural_tangents` fails on current JAX, in the half that computes empirical kernels, which
also needs TensorFlow. So the library's folder is registered here as an empty package under another
name, and only the submodules that work are imported from it.
"""

import importlib
import importlib.util
import sys
import types
from collections.abc import Callable
from typing import Any

import jax

# A layer of stax: the triple `(init_fn, apply_fn, kernel_fn)`.
StaxLayer = tuple[Callable[..., Any], ...]
# stax's `Kernel`. Its fields `nngp` and `ntk` hold the kernels between two batches of points, and
# `cov1` and `cov2` hold the NNGP kernel of each batch's points with themselves.
StaxKernel = Any

_ALIAS = "_ntk_vs_finite_neural_tangents"


def load(name: str) -> types.ModuleType:
    """Imports and returns the submodule `name` of neural-tangents: `"stax"` or `"predict"`."""
    if _ALIAS not in sys.modules:
        spec = importlib.util.find_spec("neural_tangents")
        if spec is None or spec.submodule_search_locations is None:
            raise ModuleNotFoundError("Run: pip install --no-deps neural-tangents==0.6.5")
        package = types.ModuleType(_ALIAS)
        package.__path__ = list(spec.submodule_search_locations)
        sys.modules[_ALIAS] = package
    return importlib.import_module(f"{_ALIAS}.{name}")


def parameter_free_layer(
    function: Callable[[Any], jax.Array],
    kernel: Callable[[Any], StaxKernel],
    **requirements: object,
) -> StaxLayer:
    """Builds a stax layer that has no parameters, for use inside `stax.serial`.

    Args:
      function: Maps a batch, or a sequence of batches after `stax.parallel`, to one batch.
      kernel: Maps the kernel of each such input to that of the output. The shapes of the points
        that the kernel records are not updated, so they must stay the same.
      **requirements: What the layer needs of its input kernel, as `stax.requires` takes it.
    """

    def init_fn(key: jax.Array, shapes: Any) -> tuple[tuple[int, ...], tuple[()]]:
        def abstract(shape: tuple[int, ...]) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(shape, "float32")

        several = isinstance(shapes[0], tuple)
        inputs = [abstract(shape) for shape in shapes] if several else abstract(shapes)
        return jax.eval_shape(function, inputs).shape, ()

    kernel_fn = load("stax").requires(**requirements)(lambda k, **_: kernel(k))
    return init_fn, lambda params, h, **_: function(h), kernel_fn
