"""Records the arrays that enter and leave the submodules of a user's module while it runs."""

import collections
import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.extend.core


@dataclasses.dataclass
class Call:
    """What a submodule took and returned in one call, recorded to find a module's hidden layers.

    Attributes:
      submodule: Identifies the submodule while it runs.
      key: The submodule's path in the module, and how many times it has now been called. That
        identifies this call in any pass through the same module, at any width.
      level: 1 for a call by the top module, 2 for a call by such a submodule, and so on.
      inputs: The leaves of its arguments.
      outputs: The leaves of its result.
      has_params: Whether the submodule, or any that it called, has parameters.
    """

    submodule: Hashable
    key: tuple[str, int]
    level: int
    inputs: list[Any]
    outputs: list[Any] = dataclasses.field(default_factory=list)
    has_params: bool = False


class CallLog:
    """The calls of submodules in one forward pass.

    Calls inside a JAX transformation that the module itself applies, such as a scan, are left out,
    because their arrays do not exist outside it.

    Attributes:
      calls: The calls, in the order in which they began.
      nnx_paths: The path of each NNX submodule by its `id`, since it does not know its own.
    """

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.nnx_paths: dict[int, str] = {}
        self._running: list[Call] = []
        self._counts: collections.Counter[Hashable] = collections.Counter()
        self._trace = jax.extend.core.get_opaque_trace_state()

    def record(
        self, submodule: Hashable, name: str, has_params: bool, inputs: Any, run: Callable[[], Any]
    ) -> Any:
        """Calls `run`, which applies a submodule to `inputs`, and returns its result.

        Args:
          submodule: Tells this submodule from the others. Calls of its own methods are not logged.
          name: Its path in the module.
          has_params: Whether it holds parameters.
          inputs: Its arguments, as any pytree.
          run: Makes the call.
        """
        if has_params:
            for caller in self._running:
                caller.has_params = True
        is_transformed = jax.extend.core.get_opaque_trace_state() != self._trace
        if is_transformed or (self._running and self._running[-1].submodule == submodule):
            return run()
        self._counts[name] += 1
        key, level = (name, self._counts[name]), len(self._running) + 1
        call = Call(submodule, key, level, jax.tree.leaves(inputs), has_params=has_params)
        self.calls.append(call)
        self._running.append(call)
        try:
            result = run()
        finally:
            self._running.pop()
        call.outputs = jax.tree.leaves(result)
        return result


# The log of the pass that is running. NNX has no interceptors, so its adapter writes to this.
ACTIVE_LOG: contextvars.ContextVar[CallLog | None] = contextvars.ContextVar("log", default=None)


@contextlib.contextmanager
def recording() -> Iterator[CallLog]:
    """Yields a log of the submodules, Linen or NNX, that are called inside the context.

    A `Sequential` is only a list, so its entries count as submodules of whatever calls it.
    """
    log = CallLog()

    def intercept(
        method: Callable[..., Any], args: tuple, kwargs: Mapping[str, Any], context: Any
    ) -> Any:
        module = context.module
        is_submodule = module.scope is not None and module.path
        if not is_submodule or isinstance(module, nn.Sequential) or context.method_name == "setup":
            return method(*args, **kwargs)
        has_params = bool(module.variables.get("params"))
        name = "/".join(module.path)
        return log.record(name, name, has_params, (args, kwargs), lambda: method(*args, **kwargs))

    token = ACTIVE_LOG.set(log)
    try:
        with nn.intercept_methods(intercept):
            yield log
    finally:
        ACTIVE_LOG.reset(token)
