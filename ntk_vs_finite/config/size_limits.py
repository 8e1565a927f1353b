"""Upper limits on the sizes in a config, and a notice for sizes that are allowed but slow.

The limits lie far above real use. They turn a slip, such as three zeros too many, into an error
before any array is allocated or any program compiled. They are kept apart from the keys' readers
because they apply only to what a user asks for now: a stored run opens whatever its sizes.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ntk_vs_finite.config import values
from ntk_vs_finite.errors import UserError

MAX_STEPS = 20_000_000


@dataclasses.dataclass(frozen=True)
class SizeLimit:
    """An upper limit on one size that a config key sets.

    Attributes:
      key: The key's dotted name.
      what: The size in words, to stand before "is 12".
      measure: Gives the size from the key's value.
      maximum: The largest size that is accepted.
      slow_from: From this size on, a run says at its start that it will be slow. None for a size
        that does not keep a run silent for long.
    """

    key: str
    what: str
    measure: Callable[[Any], int]
    maximum: int
    slow_from: int | None = None


def _largest(value: Any) -> int:
    """Returns the largest integer in nested lists and dicts, or 0 if there is none."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return max(map(_largest, value), default=0)
    return value if isinstance(value, int) else 0


def _layer_count(layers: Any) -> int:
    """Counts layers, given as objects or as JSON, with those inside residual blocks."""
    if not isinstance(layers, tuple | list):
        return 0
    nested = (layer.get("layers") for layer in values.plain(layers) if isinstance(layer, Mapping))
    return len(layers) + sum(map(_layer_count, nested))


def _largest_layer_argument(layers: Any) -> int:
    return _largest(values.plain(layers))


LIMITS = (
    SizeLimit("taus", "the number of times", len, 1_000, slow_from=200),
    SizeLimit("data.train_size", "the number of points", int, 10_000_000, slow_from=200_000),
    SizeLimit("data.test_size", "the number of points", int, 10_000_000, slow_from=200_000),
    SizeLimit("data.image_shape", "the longest side", _largest, 1_000_000),
    SizeLimit("data.context", "the number of tokens", int, 2_048, slow_from=512),
    SizeLimit("model.depth", "the number of hidden layers", int, 1_000, slow_from=100),
    SizeLimit("model.weight_variances", "the number of variances", len, 1_000, slow_from=100),
    SizeLimit("model.layers", "the number of layers", _layer_count, 5_000, slow_from=200),
    SizeLimit(
        "model.layers",
        "the largest window, stride or number of heads",
        _largest_layer_argument,
        10_000,
        slow_from=100,
    ),
    SizeLimit("finite.widths", "the number of widths", len, 100),
    SizeLimit("finite.widths", "the largest width", _largest, 10_000_000),
    SizeLimit("finite.members", "the number of members", int, 10_000, slow_from=2_000),
    SizeLimit("finite.batch_size", "the number of points", int, 10_000_000),
    SizeLimit("finite.steps", "the number of measured steps", len, 10_000, slow_from=1_000),
    SizeLimit("finite.steps", "the last step", _largest, MAX_STEPS),
)


def check(config: Mapping[str, Any]) -> None:
    """Refuses any size that is above its limit.

    Args:
      config: Parsed values by dotted key. Keys may be left out.

    Raises:
      UserError: Naming the key, the size and the limit.
    """
    for limit, size in _sizes(config):
        if size > limit.maximum:
            shown = f"{size:,}" if size < 10**15 else "over 1e15"
            raise UserError(
                f"{limit.key}: {limit.what} is {shown}, which is more than the limit of "
                f"{limit.maximum:,}."
            )


def slow_notices(config: Mapping[str, Any]) -> list[str]:
    """Returns a sentence for each size that can keep a run busy for minutes between two messages.

    Args:
      config: Parsed values by dotted key. Keys may be left out.
    """
    return [
        f"{limit.key}: {limit.what} is {size:,}, so each stage of this run may take many minutes."
        for limit, size in _sizes(config)
        if limit.slow_from is not None and size >= limit.slow_from
    ]


def _sizes(config: Mapping[str, Any]) -> Iterator[tuple[SizeLimit, int]]:
    for limit in LIMITS:
        if (value := config.get(limit.key)) is not None:
            yield limit, limit.measure(value)
