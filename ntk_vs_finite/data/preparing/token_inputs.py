"""Keeps inputs as token ids, for classifying or regressing whole sequences.

An id is an index into an embedding table, so it must not be centred or scaled as a number is.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data.messages import quote_names
from ntk_vs_finite.data.raw import RawDataset
from ntk_vs_finite.data.tokens import ids
from ntk_vs_finite.errors import UserError

# Given the shape of one input, it says whether the network would use such integers as indices.
TakesTokens = Callable[[tuple[int, ...]], bool]

_FIRST_ROWS = 64  # Inputs without a whole-numbered column in this many rows are not token ids.


class TokenInputs(NamedTuple):
    """The ids of the training and the test inputs in int32, and the vocabulary that they span."""

    train: np.ndarray
    test: np.ndarray
    vocabulary: tuple[str, ...]


def encode(
    raw: RawDataset,
    train: np.ndarray,
    test: np.ndarray,
    settings: DataSettings,
    takes_tokens: TakesTokens | None,
) -> TokenInputs | None:
    """Returns the inputs as token ids, or None if they are ordinary numbers.

    Args:
      raw: The points, as their source read them.
      train, test: The inputs of the chosen rows of each split.
      settings: The `data` section of the config.
      takes_tokens: Decides where `data.tokens` is unset. Without it, that means no.

    Raises:
      UserError: If they should be token ids, and cannot be.
    """
    if raw.added_channel_axis:
        train, test = train[..., 0], test[..., 0]
    text_columns = [column.name for column in raw.train.inputs if column.categories]
    if settings.tokens is None:
        may_be_ids = not text_columns and (train[:_FIRST_ROWS] % 1 == 0).all(0).any()
        if not (may_be_ids and takes_tokens and takes_tokens(train.shape[1:])):
            return None
        if not (ids.are_whole(train) and ids.are_whole(test)):
            raise UserError(
                f"The network uses its inputs as token ids, but {raw.name} has inputs that are "
                "not whole numbers. If your module takes both, set data.tokens=False and "
                "data.standardize=False, so that the ids reach it unchanged."
            )
    elif not settings.tokens:
        return None
    if text_columns:
        raise UserError(
            f"data.tokens is set, but {quote_names(text_columns)} holds text. Give each token a "
            "whole number as its id."
        )
    train, test = (
        ids.checked_ids(x, split.origin.name).astype(np.int32)
        for x, split in ((train, raw.train), (test, raw.test_source))
    )
    return TokenInputs(train, test, ids.numbered_vocabulary(1 + max(train.max(), test.max())))
