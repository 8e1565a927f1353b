"""Finds a module's variables among all the tensors that a checkpoint holds.

The same parameters may be saved bare, under `params`, or inside a `TrainState` beside an
optimiser's copies of them. So we look for the place below which every tensor of the module has its
name. A place is the start that those names share, such as `("state", "params")`.
"""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from ntk_vs_finite.importing.checkpoints.errors import Misfit
from ntk_vs_finite.importing.checkpoints.formats.base import (
    Name,
    SavedTensors,
    name_of_leaf,
    split_name,
)

Shapes = Mapping[Name, tuple[int, ...]]
Variables = dict[str, Any]  # A Flax module's variables by collection, such as `params`.

# Optax keeps trees in the form of the parameters under these keys.
_OPTIMIZER_KEYS = {"opt_state", "optimizer_state", "mu", "nu", "trace"}


@dataclasses.dataclass(frozen=True)
class TensorFinder:
    """Takes the variables of one module out of its checkpoints.

    Attributes:
      like: The module's variables by collection, of which only the shapes matter.
      module: The module in words, for a message.
      item: The user's word on where the parameters are, such as `ema_params` or `state/params`.
    """

    like: Variables
    module: str
    item: str | None = None

    def extract(self, saved: SavedTensors, path: os.PathLike) -> tuple[Variables, int | None]:
        """Reads the variables, in the types that they were saved in.

        Args:
          saved: The checkpoint's tensors.
          path: Its path, for a message.

        Returns:
          The variables, and the number of updates if a training state beside them has counted it.

        Raises:
          Misfit: If the checkpoint does not fit the module, or fits it in several places.
        """
        wanted = {name: _shapes(tree) for name, tree in self.like.items()}
        place = self._place_of_params(saved.shapes, path)
        places = {"params": place}
        for collection in wanted.keys() - {"params"}:
            places[collection] = _nearest_place(saved.shapes, wanted[collection], place, collection)
        for collection, start in places.items():
            for name, shape in wanted[collection].items():
                self._check_shape(path, start + name, saved.shapes.get(start + name), shape)
        names = {places[c] + name for c, shapes in wanted.items() for name in shapes}
        for name in sorted(saved.shapes.keys() - names):
            if name[: len(place)] == place and _is_parameter(name, place, saved.shapes[name]):
                self._check_shape(path, name, saved.shapes[name], None)

        counter = _step_counter(saved.shapes, place)
        arrays = saved.read(names | ({counter} if counter else set()))
        variables = {c: _filled(tree, places[c], arrays) for c, tree in self.like.items()}
        return variables, int(arrays[counter]) if counter else None

    def _place_of_params(self, saved: Shapes, path: os.PathLike) -> Name:
        """Returns the place that has all the parameters, or else the one that has the most."""
        wanted = _shapes(self.like["params"])
        counts = _count_by_place(saved, wanted)
        if not counts:
            name, shape = next(iter(wanted.items()))
            held = ", ".join(f"{_text(n)} {saved[n]}" for n in list(saved)[:4]) or "no tensor"
            raise Misfit(
                f"{path} does not fit {self.module}: it has none of the module's tensors, such as "
                f"{_text(name)} of shape {shape}. It holds {held}{', …' if len(saved) > 4 else ''}."
            )
        item = split_name([self.item or ""])
        item = item[1:] if item[:1] == ("default",) else item
        allowed = _named_by(item, [p for p in counts if not _OPTIMIZER_KEYS & {*p} - {*item}])
        if not allowed:
            raise Misfit(
                f"{path} has no parameters of {self.module} under item={self.item!r}. Their names "
                f"occur under {_listed(counts)}."
            )
        most = max(counts[place] for place in allowed)
        best = [place for place in allowed if counts[place] == most]
        if len(best) > 1 and most == len(wanted):
            raise Misfit(
                f"{path} holds the parameters of {self.module} more than once: under "
                f"{_listed(best)}. Say which to take, as in item={_text(best[-1])!r}."
            )
        return min(best, key=len)

    def _check_shape(
        self,
        path: os.PathLike,
        name: Name,
        saved: tuple[int, ...] | None,
        wanted: tuple[int, ...] | None,
    ) -> None:
        """Raises Misfit unless the shapes are equal. None stands for a tensor that is missing."""
        if saved != wanted:
            there, here = (
                "is missing" if s is None else f"has the shape {s}" for s in (saved, wanted)
            )
            raise Misfit(
                f"{path} does not fit {self.module}: the tensor {_text(name)} {there} in the "
                f"checkpoint, and {here} in the module."
            )


def _shapes(tree: object) -> dict[Name, tuple[int, ...]]:
    return {name_of_leaf(path): leaf.shape for path, leaf in jax.tree.leaves_with_path(tree)}


def _filled(like: object, place: Name, arrays: Mapping[Name, np.ndarray]) -> object:
    return jax.tree.map_with_path(lambda path, _: arrays[place + name_of_leaf(path)], like)


def _count_by_place(saved: Shapes, wanted: Shapes) -> dict[Name, int]:
    """Counts how many of the wanted names each place has."""
    counts: dict[Name, int] = {}
    for name in saved:
        for cut in range(len(name)):
            if name[cut:] in wanted:
                counts[name[:cut]] = counts.get(name[:cut], 0) + 1
    return counts


def _named_by(item: Name, places: list[Name]) -> list[Name]:
    """Returns the places that `item` names in full, or else those that it is a part of."""
    exact = [place for place in places if item and place in (item, (*item, "params"))]
    return exact or [
        place
        for place in places
        if any(place[i : i + len(item)] == item for i in range(len(place) + 1))
    ]


def _nearest_place(saved: Shapes, wanted: Shapes, params: Name, collection: str) -> Name:
    """Returns the place of another collection, such as `batch_stats`, that goes with `params`."""

    def nearness(place: Name) -> tuple[int, int, bool]:
        shared = sum(place[:n] == params[:n] for n in range(1, len(params) + 1))
        return counts[place], shared, place[-1:] == (collection,)

    counts = _count_by_place(saved, wanted)
    return max(counts, key=nearness, default=(*params[:-1], collection))


def _is_parameter(name: Name, place: Name, shape: tuple[int, ...]) -> bool:
    """Whether a tensor below the parameters' place is one of them, and no other kind of state."""
    keys = name[len(place) :]
    # NNX keeps random keys and sown layers among the parameters.
    if {"rngs", *_OPTIMIZER_KEYS} & {*keys} or ("hidden" in keys and keys[-1].isdigit()):
        return False
    # Bare parameters may stand beside a step counter, or an array of losses.
    return place[-1:] == ("params",) or (bool(shape) and len(name) > 1)


def _step_counter(saved: Shapes, place: Name) -> Name | None:
    """Returns the name of `TrainState.step`, or of its like, if the parameters have one nearby."""
    for cut in range(len(place), -1, -1):
        for state in (place[:cut], (*place[:cut], "optimizer")):
            if saved.get((*state, "step")) == ():
                return (*state, "step")
    return None


def _text(name: Name) -> str:
    return "/".join(name)


def _listed(places: Iterable[Name]) -> str:
    return " and ".join(_text(place) or "the top level" for place in sorted(places))
