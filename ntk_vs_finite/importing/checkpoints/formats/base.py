"""The interface of a checkpoint format."""

import abc
import re
from collections.abc import Collection, Iterable, Mapping

import jax
import numpy as np
from etils import epath

Name = tuple[str, ...]  # The path to a tensor in a nested checkpoint, such as ("Dense_0", "bias").

HEAD_BYTES = 256  # A file's format is recognised by at most this many of its first bytes.


def split_name(keys: Iterable[object]) -> Name:
    """Returns a tensor's name in the one form in which names are compared.

    Nested keys, and flat keys that are joined by `/` or `.` or written as `['a']['b']`, all give
    the same name. NNX stores each array under one more key, `value`, which is left out.
    """
    parts = [part for key in keys for part in re.split(r"""[/.\[\]'"]""", str(key)) if part]
    while len(parts) > 1 and parts[-1] in ("value", "raw_value"):
        parts.pop()
    return tuple(parts)


def name_of_leaf(path: jax.tree_util.KeyPath) -> Name:
    """Returns the name of the leaf at this path in a pytree."""
    return split_name(jax.tree_util.keystr((key,), simple=True) for key in path)


class SavedTensors(abc.ABC):
    """The tensors in one checkpoint.

    A checkpoint may hold far more than the parameters, such as the optimiser's state. So it first
    says what it holds, and then reads only what is asked for, if its format allows that.

    Attributes:
      shapes: The shape of each tensor, by name.
    """

    shapes: Mapping[Name, tuple[int, ...]]

    @abc.abstractmethod
    def read(self, names: Collection[Name]) -> dict[Name, np.ndarray]:
        """Returns these tensors in NumPy arrays, in the type that they were saved in."""


class LoadedTensors(SavedTensors):
    """The tensors of a file that has been read whole, given as a pytree of arrays."""

    def __init__(self, tree: object) -> None:
        leaves = jax.tree.leaves_with_path(tree)
        self._arrays = {name_of_leaf(path): np.asarray(leaf) for path, leaf in leaves}
        self.shapes = {name: array.shape for name, array in self._arrays.items()}

    def read(self, names: Collection[Name]) -> dict[Name, np.ndarray]:
        return {name: self._arrays[name] for name in names}


class Format(abc.ABC):
    """One way of storing a tree of tensors."""

    @abc.abstractmethod
    def recognizes(self, head: bytes | None) -> bool:
        """Returns whether a file that begins with `head` has this format. None means a folder."""

    @abc.abstractmethod
    def open(self, path: epath.Path) -> SavedTensors:
        """Returns the checkpoint's tensors. If it is damaged, any exception may be raised."""
