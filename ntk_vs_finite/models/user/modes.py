"""Tells a user's module whether it is being trained, under the name that its author chose.

The rest of the package switches BatchNorm and Dropout through an argument named `train`. Flax code
also often calls that argument `training`, `is_training` or `deterministic`. If such an argument
kept its default, a network would train with its Dropout off.
"""

import dataclasses
import inspect
from typing import Any

import flax.linen as nn
import jax

# Each name, with the value that means training.
_IN_TRAINING = {"train": True, "training": True, "is_training": True, "deterministic": False}


def mode_arguments(module: Any, train: bool) -> dict[str, bool]:
    """Returns the keyword arguments that call a Linen or an NNX module in the given mode."""
    accepted = inspect.signature(module.__call__).parameters
    return {name: train == value for name, value in _IN_TRAINING.items() if name in accepted}


@dataclasses.dataclass(frozen=True)
class _Held:
    """Keeps Flax from adopting a module as a submodule, which would rename its tensors."""

    module: nn.Module


class WithTrainArgument(nn.Module):
    """Runs a Linen module in this one's own scope, and passes `train` on under its own names."""

    held: _Held

    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        module = self.held.module.copy(parent=self.scope, name=self.held.module.name)
        return module(x, **_unset_arguments(module, train))


def with_train_argument(module: nn.Module) -> nn.Module:
    """Returns a Linen module as one whose mode is set by `train` alone, if it has modes."""
    has_other_names = _unset_arguments(module, True).keys() - {"train"}
    return WithTrainArgument(_Held(module)) if has_other_names else module


def as_written(network: nn.Module) -> nn.Module:
    """Returns the module that `with_train_argument` was given."""
    return network.held.module if isinstance(network, WithTrainArgument) else network


def _unset_arguments(module: nn.Module, train: bool) -> dict[str, bool]:
    """Leaves out any that the module has fixed as an attribute, since Flax refuses to get both."""
    arguments = mode_arguments(module, train).items()
    return {name: value for name, value in arguments if getattr(module, name, None) is None}
