"""Checks arrays of token ids. The ids of a vocabulary of size `V` are 0, 1, …, `V − 1`."""

import numpy as np

from ntk_vs_finite.errors import UserError

MAX_VOCABULARY = 2**20  # The most ids that inputs may have.
# Next-token prediction stores an output for every token at every position, so it allows fewer.
MAX_PREDICTED_VOCABULARY = 2**13


def are_whole(x: np.ndarray) -> bool:
    """Returns whether an array holds only whole numbers, as integers or as floats."""
    return x.dtype.kind in "iu" or (x.dtype.kind == "f" and bool((x % 1 == 0).all()))


def checked_ids(x: np.ndarray, source: str) -> np.ndarray:
    """Returns token ids in the smallest integer type that holds them.

    Args:
      x: The ids, in an array of any shape that is not empty.
      source: Where they came from, for error messages.

    Raises:
      UserError: If one is not a whole number, is negative, or is beyond any vocabulary.
    """
    if not are_whole(x):
        raise UserError(
            f"{source} must hold token ids, which are whole numbers, but has other values "
            f"of type {x.dtype}."
        )
    for extreme in (x.min(), x.max()):
        if not 0 <= extreme < MAX_VOCABULARY:
            raise UserError(
                f"{source} has the token id {extreme:.0f}, which is outside the vocabulary: ids "
                f"must lie between 0 and {MAX_VOCABULARY - 1:,}. Number the tokens from 0, and "
                "give padding an id of its own."
            )
    return np.asarray(x, np.min_scalar_type(int(x.max())))


def numbered_vocabulary(size: int) -> tuple[str, ...]:
    """Returns the vocabulary of tokens that are known only by their ids."""
    return tuple(map(str, range(size)))


def check_predictable(size: int, source: str) -> None:
    """Raises UserError if a vocabulary of this size is too large for next-token prediction."""
    if size > MAX_PREDICTED_VOCABULARY:
        raise UserError(
            f"{source} has a vocabulary of {size:,} tokens, which is too large to measure: every "
            "network's output for every token is stored, and the limit is "
            f"{MAX_PREDICTED_VOCABULARY:,} tokens. Use characters or a smaller tokeniser, or give "
            "all rare tokens one id."
        )
