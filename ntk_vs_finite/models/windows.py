"""The windows that slide over an image, given as one integer or as `(height, width)`."""

import dataclasses
from typing import Any

from ntk_vs_finite.models.layer import Layer, Signal

Sides = int | tuple[int, int]


def pair(sides: Sides) -> tuple[int, int]:
    return (sides, sides) if isinstance(sides, int) else sides


def _valid(sides: object) -> bool:
    both = sides if isinstance(sides, tuple) else (sides, sides)
    return len(both) == 2 and all(isinstance(n, int) and n > 0 for n in both)


@dataclasses.dataclass(frozen=True)
class Windowed(Layer):
    """A layer that looks through a window of `size`, once every `stride` positions."""

    size: Sides
    stride: Sides

    spatial = True

    def __post_init__(self) -> None:
        for name in ("size", "stride"):
            if isinstance(sides := getattr(self, name), list):
                object.__setattr__(self, name, tuple(sides))

    def after(self, signal: Signal) -> Signal:
        if not (_valid(self.size) and _valid(self.stride)):
            raise ValueError(
                f"{self} needs one positive integer each for size and stride, or a pair of them "
                "as (height, width)."
            )
        signal.require_positions(self)
        return signal

    def to_json(self) -> dict[str, Any]:
        """Pairs are lists, so that it equals what is read back from a folder."""
        return {k: list(v) if isinstance(v, tuple) else v for k, v in super().to_json().items()}
