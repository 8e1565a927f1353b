"""Reads the folders that Orbax writes, with a `CheckpointManager` or with a checkpointer.

A checkpointer writes one tree into its folder. A manager writes a subfolder for each of several
named trees, which it calls items, and names a single one `default`.
"""

from collections.abc import Collection

import jax
import numpy as np
from etils import epath

from ntk_vs_finite.importing.checkpoints.errors import Unreadable
from ntk_vs_finite.importing.checkpoints.formats.base import (
    Format,
    Name,
    SavedTensors,
    name_of_leaf,
    split_name,
)
from ntk_vs_finite.store import checkpoints, files

_TREE_METADATA = "_METADATA"  # The file that marks the folder of a tree.


class Orbax(Format):
    """A folder of Orbax. Its arrays may have been sharded over any devices when it was saved."""

    def recognizes(self, head: bytes | None) -> bool:
        return head is None

    def open(self, path: epath.Path) -> SavedTensors:
        if not files.is_committed(path):
            raise Unreadable("is still being written, or its save did not finish")
        if (path / _TREE_METADATA).exists():
            return _OrbaxTensors({(): path})
        items = {
            split_name([item.name] if item.name != "default" else []): item
            for item in sorted(path.iterdir())
            if item.is_dir() and (item / _TREE_METADATA).exists()
        }
        if not items:
            raise Unreadable(
                "is a folder with no whole Orbax checkpoint in it. If the checkpoint is a file in "
                "that folder, add its name to the pattern"
            )
        return _OrbaxTensors(items)


class _OrbaxTensors(SavedTensors):
    """The tensors of several trees, given each tree's folder by the start of its tensors' names."""

    def __init__(self, items: dict[Name, epath.Path]) -> None:
        self._handler, self._items = checkpoints.local_handler(), items
        self._trees = {item: self._handler.metadata(path).tree for item, path in items.items()}
        self.shapes = {
            item + name_of_leaf(path): tuple(leaf.shape)
            for item, tree in self._trees.items()
            for path, leaf in jax.tree.leaves_with_path(tree)
            if getattr(leaf, "shape", None) is not None  # A tree may also hold strings.
        }

    def read(self, names: Collection[Name]) -> dict[Name, np.ndarray]:
        arrays: dict[Name, np.ndarray] = {}
        for item in self._items:
            arrays |= self._read_item(item, set(names))
        return arrays

    def _read_item(self, item: Name, names: set[Name]) -> dict[Name, np.ndarray]:
        import orbax.checkpoint as ocp  # It is slow to import.

        wanted = jax.tree.map_with_path(
            lambda path, _: 0 if item + name_of_leaf(path) in names else ocp.PLACEHOLDER,
            self._trees[item],
        )
        # Restoring into NumPy ignores the devices that the arrays were saved from.
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), wanted)
        arguments = ocp.args.PyTreeRestore(wanted, restore_args=as_numpy)
        restored = self._handler.restore(self._items[item], args=arguments)
        return {
            item + name_of_leaf(path): np.asarray(leaf)
            for path, leaf in jax.tree.leaves_with_path(restored)
            if leaf is not ocp.PLACEHOLDER
        }
