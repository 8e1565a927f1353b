"""Shows a user's optimiser the parameters of an NNX module as a nested tree.

We hold them in one flat dict, under names such as `hidden/kernel`. A mask or a label that the user
wrote for their own loop expects `params["hidden"]["kernel"]`, and would silently match nothing.
"""

import functools
from operator import getitem
from typing import Any

import optax
from flax import traverse_util

from ntk_vs_finite.models.model import Params


def on_nested(optimizer: optax.GradientTransformation) -> optax.GradientTransformationExtraArgs:
    """Returns the same optimiser, which now sees each `/` in a tensor's name as a level."""
    inner = optax.with_extra_args_support(optimizer)

    def update(
        grads: Params, state: optax.OptState, params: Params | None = None, **extra: Any
    ) -> tuple[Params, optax.OptState]:
        def as_given(tree: Params) -> Params:
            if not _is_flat(grads):
                return tree
            return {name: functools.reduce(getitem, name.split("/"), tree) for name in grads}

        if "grad" in extra:
            extra["grad"] = _nested(extra["grad"])
        if value_fn := extra.get("value_fn"):
            extra["value_fn"] = lambda tree: value_fn(as_given(tree))
        updates, state = inner.update(_nested(grads), state, _nested(params), **extra)
        return as_given(updates), state

    return optax.GradientTransformationExtraArgs(lambda params: inner.init(_nested(params)), update)


def _is_flat(tree: Params) -> bool:
    return isinstance(tree, dict) and any("/" in str(name) for name in tree)


def _nested(tree: Params) -> Params:
    return traverse_util.unflatten_dict(tree, sep="/") if _is_flat(tree) else tree
