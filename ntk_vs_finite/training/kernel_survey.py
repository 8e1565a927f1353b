"""What a few untrained networks show of a model's kernel, as a run's folder stores it."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self


class KernelSurvey(NamedTuple):
    """Whether a run's kernel should and can be sampled, and what the draws then need to know.

    Tensors are numbered in the order of `jax.tree.leaves`.

    Attributes:
      analytic_is_off: Whether the analytic kernel is too far from that of the networks to be used.
      obstacle: Why the kernel cannot be sampled, as a clause, or None if it can.
      fingerprint: A digest of the networks' values, which changes when their code does. It is empty
        if no network was run.
      width: A small width that the model accepts. The draws' widths are multiples of it.
      powers: For each tensor, the power of the width by which its share of the NTK grows, or None
        if it has no gradient.
      read_out: The numbers of the tensors that make up the linear read-out.
      random_tensors: The names of the tensors whose share of the NTK stays random at any width.
      floor: The relative distance from the mean NTK at which they keep the widest networks.
    """

    analytic_is_off: bool = False
    obstacle: str | None = None
    fingerprint: str = ""
    width: int = 0
    powers: tuple[int | None, ...] = ()
    read_out: tuple[int, ...] = ()
    random_tensors: tuple[str, ...] = ()
    floor: float = 0.0

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        """Reads the result of `_asdict` after it was stored as JSON."""
        return cls._make(
            tuple(value) if isinstance(value := saved[name], list) else value
            for name in cls._fields
        )
