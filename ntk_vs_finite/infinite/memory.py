"""Whether the closed form fits in the host's memory."""

import math

from ntk_vs_finite import config, host
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.models import layers


def bytes_needed(train: int, test: int, positions: int) -> float:
    """The peak: the eigensolver's or the spectrum's arrays, or else a Gibbs layer's kernel."""
    return 8 * max(7 * train**2 + 6 * train * test, (positions + 4) * train**2) + 1e9


def check(model: config.ModelSettings, data: Dataset) -> None:
    first = model.hidden[0] if model.hidden else None
    pixels = data.train.x.shape[1:3] if isinstance(first, layers.Conv) else ()
    positions = math.prod(math.ceil(side / getattr(first, "stride", 1)) for side in pixels)
    train, test, free = len(data.train), len(data.test), host.free_memory()
    needed = bytes_needed(train, test, positions)
    if needed <= free:
        return
    fits = train
    while fits > 2 and bytes_needed(fits, min(test, fits), positions) > 0.9 * free:
        fits = int(fits * 0.95)
    fits = max(2, fits - fits % 10 ** (len(str(fits)) - 2) if fits > 9 else fits)
    raise UserError(
        f"The closed form on {train:,} training and {test:,} test points needs "
        f"{needed / 1e9:,.1f} GB of memory, and {free / 1e9:.1f} GB is free. "
        f"data.train_size={fits} with data.test_size={min(test, fits)} would fit."
    )
